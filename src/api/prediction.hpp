#pragma once

#include "api/call_context.hpp"
#include "api/host_variables.hpp"
#include "commands/predictor.hpp"

namespace tilewise {

/// A layer of an experiment, which stays compiled for as long as its samples keep their shape.
class Prediction {
 public:
  Prediction(const Request& request, std::string layer, World& world,
             std::unique_ptr<Engine>& engine);

  /// Whether it was made for the same request, data aside.
  bool is_for(const Request& request, const std::string& layer) const;
  /// The variables must be as they were in any earlier call.
  Tensor run(const Request& request, HostVariables& store);

 private:
  int take_threads() const;
  void compile(Data data, HostVariables& store);

  std::string text_;
  std::vector<std::string> flags_;
  std::string layer_;
  CallContext context_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<Predictor> predictor_;
};

}  // namespace tilewise
