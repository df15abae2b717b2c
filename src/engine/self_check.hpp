#pragma once

#include "backend/gpu/compiler.hpp"

namespace tilewise {

/// One small layer with its gradients, beside the reference interpreter.
struct SelfCheck {
  /// As in "3-D convolution in bf16".
  std::string name;
  /// The worst of its tensors' errors, each relative to the tensor's largest entry.
  double error;
  double tolerance;

  bool has_passed() const { return error <= tolerance; }
  std::string describe() const;
};

std::vector<SelfCheck> check_cpu();
/// In each precision, by launches and as a CUDA graph. The cache remembers whether all have passed.
std::vector<SelfCheck> check_gpu(gpu::Driver& driver, gpu::Compiler& compiler, Notices& notices);

/// Runs `check_gpu`, unless this GPU has passed with the same driver, libraries and release of
/// Tilewise. Throws if it fails.
void require_self_check(gpu::Driver& driver, gpu::Compiler& compiler, Notices& notices);

}  // namespace tilewise
