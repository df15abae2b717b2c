#pragma once

#include "cuda/status.hpp"
#include "device/driver.hpp"

namespace tilewise::cuda {

/// Each library uses one stream, which must outlive the library and its launches.
class Products {
 public:
  explicit Products(cudaStream_t stream);
  gpu::Launch plan(const gpu::Product& product) const;

 private:
  /// A dedicated workspace lets cuBLAS calls be captured in a CUDA graph.
  Owned<void*> workspace_;
  Owned<cublasHandle_t> handle_;
};

class Convolutions {
 public:
  explicit Convolutions(cudaStream_t stream);
  std::optional<gpu::Launch> plan(const gpu::Convolution& convolution) const;

 private:
  Owned<cudnnHandle_t> handle_;
};

std::string make_group_key();
std::unique_ptr<gpu::Group> join_group(const std::string& key, int members, int place,
                                       cudaStream_t stream);

std::unique_ptr<gpu::Driver> open_card(int index);

}  // namespace tilewise::cuda
