#pragma once

#include "cuda/status.hpp"
#include "device/driver.hpp"

namespace tilewise::cuda {

/// The libraries work on one stream, which must outlive them and their launches.
class Products {
 public:
  explicit Products(cudaStream_t stream);
  gpu::Launch plan(const gpu::Product& product) const;

 private:
  /// Its own workspace lets cuBLAS be recorded.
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
