#pragma once

#include <filesystem>
#include <map>

#include "base/context.hpp"
#include "device/driver.hpp"

namespace tilewise::gpu {

/// Chooses among cuDNN's first few plans for a convolution by timing them. The plan decides the
/// rounding, so all ranks take the same one, and later runs find it on disk.
class Tuner {
 public:
  /// Returns all ranks' texts, joined in rank order.
  using AllGather = std::function<std::string(const std::string&)>;

  /// `machine` names the GPU's model and cuDNN's version. It keeps both references.
  Tuner(Driver& driver, Notices& notices, std::string machine, AllGather all_gather)
      : driver_(driver),
        notices_(notices),
        machine_(std::move(machine)),
        all_gather_(std::move(all_gather)) {}

  /// All ranks call this together, each with its own convolutions. Each of those must have a plan.
  std::vector<ConvolutionPlan> choose(std::span<const Convolution* const> convolutions);

 private:
  std::string key_of(const Convolution& convolution) const;
  int fastest(const Convolution& convolution);
  void keep(const std::string& key, int place);

  Driver& driver_;
  Notices& notices_;
  std::string machine_;
  AllGather all_gather_;
  /// The places among the plans that the ranks have agreed on, by key.
  std::map<std::string, int> agreed_;
};

}  // namespace tilewise::gpu
