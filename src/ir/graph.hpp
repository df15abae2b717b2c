#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/device.hpp"
#include "base/dtype.hpp"
#include "base/shape.hpp"
#include "geometry/mesh.hpp"

namespace tilewise {

class Graph;
class Op;

using ValueId = int;
inline constexpr ValueId no_value = -1;

struct Type {
  DType dtype = DType::f32;
  Shape shape;

  bool operator==(const Type&) const = default;
};

/// A handle to a tensor in a graph, which follows the graph when that is moved. A default one
/// stands for "none".
class Value {
 public:
  Value() = default;
  Value(Graph& graph, ValueId id);

  explicit operator bool() const { return graph_ != nullptr; }
  Graph& graph() const { return **graph_; }
  ValueId id() const { return id_; }

  const Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  Index extent(int axis) const { return shape()[axis]; }
  int rank() const { return count_of(shape()); }

  // For a batch, whose axis 0 counts samples.
  Shape sample_shape() const { return drop_front(shape()); }
  Index sample_size() const { return entries(sample_shape()); }
  Axes feature_axes() const { return axis_range(1, rank()); }

 private:
  Graph* const* graph_ = nullptr;
  ValueId id_ = no_value;
};

using Values = std::vector<Value>;

/// A sharding hint. It never changes a result.
struct Hint {
  /// The value is a batch of samples, which the mesh's axis names apply to.
  bool is_batch = false;
  /// Otherwise, a value of the same shape whose sharding it should follow.
  ValueId like = no_value;
  /// The axis that counts the output features of an earlier layer with weights, if one does.
  int features = Split::uncut;

  bool empty() const { return !is_batch && like == no_value; }
};

/// The layer that a node came from, and where and how it runs.
struct Origin {
  std::string name;
  Mesh mesh;
  Device device = Device::cpu;
  /// The type in which its products read floats, and so in which their tensors are stored.
  DType storage = DType::f32;
  /// The layer's first output.
  ValueId output = no_value;
  /// If positive, the region of activation checkpointing that it is part of. The backward pass
  /// recomputes the values that only the region reads.
  int checkpoint = 0;
  /// It computes a loss that stays the same for any number of copies of a mini-batch.
  bool is_mean = false;
};

enum class Phase : std::uint8_t { forward, backward, update };

struct Node {
  std::shared_ptr<const Op> op;
  std::vector<ValueId> operands;
  std::vector<ValueId> results;
  int origin = 0;
  Phase phase = Phase::forward;
  /// Values that it computes on the way, and does not store.
  std::vector<ValueId> absorbed;
};

/// A value that replaces a variable's contents at the end of a run.
struct Update {
  ValueId variable;
  ValueId value;
};

/// A pause in a run, between the forward nodes and the others. All updates come before it.
struct Yield {
  /// The number of leading outputs that are complete at the pause.
  int outputs = 0;
  /// The inputs that arrive after the pause. All others are read before it.
  std::set<std::string> late_inputs;
};

/// The input from which shardings propagate. Ranks are still fed whichever boxes they read.
struct ShardedInput {
  std::string name;
  Split split;
};

/// A computation on whole tensors. It defines the answer: ranks and devices change only rounding.
/// Passes rewrite `nodes`, and values keep their ids.
class Graph {
 public:
  /// `mesh` serves the nodes that belong to no layer.
  explicit Graph(const Mesh& mesh = {}) : origins{{"", mesh}} {}
  /// Existing `Value`s, and the gradient rules that hold them, still refer to the original.
  Graph(const Graph& other);
  Graph(Graph&& other) noexcept;
  Graph& operator=(const Graph&) = delete;
  ~Graph() = default;

  /// Appends a node with one result.
  Value add(std::shared_ptr<const Op> op, const Values& operands, Type type);
  /// Appends a node with several results. Only the first has a gradient.
  Values add_with_results(std::shared_ptr<const Op> op, const Values& operands,
                          std::vector<Type> types);
  /// The node that computes a value, as long as no pass has rewritten `nodes`.
  const Node& producer(ValueId value) const;
  /// A new value with the type and the sharding hint of `original`.
  ValueId add_twin(ValueId original);
  /// Nodes added from here on belong to `origin`.
  void begin_origin(Origin origin);

  void output(Value value) { outputs.push_back(value.id()); }
  void update(Value variable, Value value) { updates.push_back({variable.id(), value.id()}); }

  /// The values that must be complete at the yield. Empty if there is no yield.
  std::vector<ValueId> due_at_yield() const;
  /// The index of the first node after the yield.
  int yield_position() const;

  int value_count() const { return count_of(hints); }
  int ranks() const { return origins[0].mesh.ranks(); }
  const Type& type(ValueId value) const { return *types_[value]; }
  const Shape& shape(ValueId value) const { return type(value).shape; }
  const Mesh& mesh(const Node& node) const { return origins[node.origin].mesh; }
  Device device(const Node& node) const { return origins[node.origin].device; }
  /// Where the nodes that are added now will run.
  Device current_device() const { return origins[current_origin].device; }

  /// In an order in which they can run.
  std::vector<Node> nodes;
  std::vector<Hint> hints;
  std::vector<Origin> origins;
  int current_origin = 0;
  Phase current_phase = Phase::forward;
  std::vector<ValueId> outputs;
  /// Every rank gets all of each output. Otherwise each entry is on one rank, where it was made.
  bool gathers_outputs = true;
  /// The caller's inputs and outputs are in a GPU's memory, so none is staged on the host.
  bool has_tensors_on_gpu = false;
  /// By output number: the outputs of which each rank gets just its shard.
  std::map<int, Split> output_shardings;
  std::vector<Update> updates;
  std::optional<Yield> yield;
  /// If set, cuts follow its entries. Otherwise the mesh's axes name tensors' axes by position.
  std::optional<ShardedInput> sharded_input;

 private:
  /// On the heap, so that references to shapes outlive the addition of nodes.
  std::vector<std::shared_ptr<const Type>> types_;
  /// What values point to.
  std::unique_ptr<Graph*> address_ = std::make_unique<Graph*>(this);

  friend class Value;
};

inline Value::Value(Graph& graph, ValueId id) : graph_(graph.address_.get()), id_(id) {}
inline const Type& Value::type() const { return graph().type(id_); }

}  // namespace tilewise
