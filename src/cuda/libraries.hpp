#pragma once

#include "cuda/context.hpp"

namespace tilewise::cuda {

// The context must be current for these calls. What they return makes it current itself.

class Products {
 public:
  explicit Products(std::shared_ptr<Context> context);
  gpu::Launch plan(const gpu::Product& product) const;

 private:
  std::shared_ptr<Context> context_;
  /// A dedicated workspace lets cuBLAS calls be captured in a CUDA graph.
  Memory workspace_;
  Owned<cublasHandle_t> handle_;
};

class Convolutions {
 public:
  explicit Convolutions(std::shared_ptr<Context> context);
  std::vector<gpu::ConvolutionPlan> plan(const gpu::Convolution& convolution, int most) const;

 private:
  std::shared_ptr<Context> context_;
  Owned<cudnnHandle_t> handle_;
};

std::string make_group_key();
std::unique_ptr<gpu::Group> join_group(std::shared_ptr<Context> context, const std::string& key,
                                       int members, int place, std::function<void()> poll);

std::unique_ptr<gpu::Driver> open_card(int index, const gpu::Allocator& allocator);

}  // namespace tilewise::cuda
