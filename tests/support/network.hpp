#pragma once

#include "lbann/model/model.hpp"
#include "support/harness.hpp"

namespace tilewise::testing {

/// A model written as a list of layers, in the experiment format's text.
class Network {
 public:
  explicit Network(DType dtype = DType::f32) : dtype_(dtype) {}

  /// Each returns the new layer's name.
  std::string input(const Shape& sample);
  std::string add(const std::vector<std::string>& parents, const std::string& body);
  /// For the layers and weights that are added from now on.
  void turn_complex() { is_complex_ = true; }
  /// Weights that layers can share by name.
  void declare_weights(const std::string& name, const std::string& settings = "");

  /// Of one sample of the last layer.
  Shape output_shape() const;

  /// The training graph, whose last output is the last layer. With a `split` it has that mesh, and
  /// otherwise the layers' own strategies.
  Graph graph(Index samples, int ranks, const std::optional<Mesh>& split,
              bool is_training = true) const;

  Graph graph(Index samples, const Placement& placement, bool is_training = true) const;
  /// A step of SGD with momentum on the sum of the last layer's squares.
  Graph training_step(Index samples, const Placement& placement) const;

  const std::string& text() const { return text_; }

 private:
  std::string datatype() const;
  Graph build(const std::string& text, const Placement& placement,
              const GraphRequest& request) const;

  DType dtype_;
  bool is_complex_ = false;
  std::string text_;
  int layers_ = 0;
  std::map<std::string, Shape> fields_;
};

inline Value last_output(Graph& graph) { return {graph, graph.outputs.back()}; }

}  // namespace tilewise::testing
