#pragma once

#include <map>

#include "compiler/program.hpp"

namespace tilewise {

/// Compiles the steps of the tiles of one graph, which must outlive it. Steps that differ only in
/// where their tile lies share a kernel.
class KernelCache {
 public:
  explicit KernelCache(const Backend& backend) : backend_(backend) {}

  /// The number of the step's kernel.
  int add(const steps::Compute& step);

  std::vector<std::shared_ptr<Kernel>> kernels;

 private:
  const Backend& backend_;
  std::map<std::string, int> known_;
  /// Keys hold their addresses.
  std::set<std::shared_ptr<const Op>> ops_;
};

}  // namespace tilewise
