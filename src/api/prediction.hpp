#pragma once

#include "api/setting.hpp"
#include "api/store.hpp"
#include "cli/predictor.hpp"

namespace tilewise {

/// A layer of an experiment, which stays compiled for as long as its samples keep their shape.
class Prediction {
 public:
  Prediction(const Request& request, std::string layer, World& world);

  /// Whether it was made from the like, data aside.
  bool is_for(const Request& request, const std::string& layer) const;
  /// The store must be as it was in any call before.
  Tensor run(const Request& request, const Store& store);

 private:
  int take_threads() const;
  void compile(Data data, const Store& store);

  std::string text_;
  std::vector<std::string> flags_;
  std::string layer_;
  Setting setting_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<Devices> devices_;
  std::unique_ptr<Predictor> predictor_;
};

}  // namespace tilewise
