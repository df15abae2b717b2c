#pragma once

#include "engine/builder.hpp"

namespace tilewise {

/// Builds a graph by calling `builders()` by name, and records the calls. A graph cannot be stored,
/// since its gradient rules are closures and its shapes are fixed, but its calls can.
class GraphRecorder {
 public:
  using Sizes = std::map<std::string, Index>;

  /// What becomes of a size that the stored calls do not declare.
  enum class UnknownSizes : std::uint8_t { refuse, allow };

  explicit GraphRecorder(const Mesh& mesh = {}) : graph_(mesh) {}
  /// Replays the text of `dump`, with other values for some of its symbolic sizes.
  GraphRecorder(std::string_view stored, const Sizes& sizes, const Mesh& mesh = {},
                UnknownSizes unknown = UnknownSizes::refuse, Device device = Device::cpu);

  void define_size(const std::string& name, Index value);
  /// Returns the numbers of its results. `arguments` is JSON. A call that throws changes nothing.
  std::vector<int> call(const std::string& builder, std::string_view arguments);

  const Type& type(int tensor) const { return tensors_.at(tensor).type(); }
  /// As JSON, in the format that docs/reference/graphs.md describes.
  std::string dump() const;
  const nlohmann::json& calls() const { return calls_; }
  const Sizes& sizes() const { return sizes_; }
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
