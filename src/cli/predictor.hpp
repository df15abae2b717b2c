#pragma once

#include "cli/invocation.hpp"
#include "train/learner.hpp"

namespace tilewise {

/// A model with a target, compiled for test samples of one shape. Its weights start at zero.
class Predictor {
 public:
  Predictor(const Invocation& call, Model model, const Devices& devices, int threads, Data data);

  /// Takes other samples, if it is compiled for them.
  bool take(Data& data);
  /// Hands over this rank's tile of each mini-batch, with its box among all samples. It then lets
  /// go of the samples.
  void run(const std::function<void(const Volume&, const Box&)>& take_tile);

  Learner& learner() { return learner_; }

 private:
  Data data_;
  std::vector<GraphRequest> workload_;
  Model model_;
  Runtime runtime_;
  Learner learner_;
};

}  // namespace tilewise
