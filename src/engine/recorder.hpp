#pragma once

#include "engine/builder.hpp"

namespace tilewise {

/// Builds a graph by calling `builders()` by name, and records the calls. A graph cannot be stored,
/// since its gradient rules are closures and its shapes are fixed, but its calls can.
class GraphRecorder {
 public:
  using Sizes = std::map<std::string, Index>;

  explicit GraphRecorder(const Mesh& mesh = {}) : graph_(mesh) {}
  /// Replays the text of `dump`, with other values for some of its symbolic sizes.
  GraphRecorder(std::string_view stored, const Sizes& sizes, const Mesh& mesh = {});

  void define_size(const std::string& name, Index value);
  /// Returns the numbers of its results. `arguments` is JSON. A call that throws changes nothing.
  std::vector<int> call(const std::string& builder, std::string_view arguments);

  const Type& type(int tensor) const { return tensors_.at(tensor).type(); }
  /// As JSON, in the format that docs/graphs.md describes.
  std::string dump() const;
  const Graph& graph() const { return graph_; }
  Graph finish() && { return std::move(graph_); }

 private:
  std::vector<int> record(const std::string& builder, const nlohmann::json& arguments);

  Graph graph_;
  Values tensors_;
  Sizes sizes_;
  nlohmann::json calls_ = nlohmann::json::array();
};

}  // namespace tilewise
