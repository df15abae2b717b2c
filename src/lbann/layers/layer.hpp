#pragma once

#include <array>
#include <functional>
#include <optional>
#include <ranges>

#include <fmt/ranges.h>

#include "ops/complex.hpp"
#include "ops/generate.hpp"
#include "ops/map.hpp"
#include "ops/reduce.hpp"
#include "ops/reshape.hpp"
#include "proto/layers.pb.h"
#include "proto/weights.pb.h"
#include "schema/messages.hpp"

namespace tilewise {

class GraphReplay;

/// What the variance-scaling initializers need to know about a layer's first weights.
struct Fans {
  Index in;
  Index out;
};

/// Describes the next weights tensor that a layer requests.
struct WeightsSlot {
  /// Weights that the experiment does not name are called `<layer>_<suffix>`.
  std::string suffix;
  Shape shape;
  /// Unnamed weights are initialized to this value, or are He-normal if `fans` is set.
  double fill = 0;
  std::optional<Fans> fans;
  /// For a matrix, the number of leading axes that index its rows. Files list a matrix in
  /// column-major order, and everything else in row-major order.
  int row_axes = 0;
  /// False for statistics, which the layer updates itself.
  bool is_learned = true;
  /// An alternative to `row_axes`: a matrix whose columns are indexed by axis 0.
  bool is_by_columns = false;
  /// Overrides `fill` and `fans`.
  std::optional<proto::Initializer> initializer;
  /// A column that is initialized to 0, regardless of the initializer.
  std::optional<Index> zero_column;
  /// If set, the weights are updated by plain SGD at this learning rate, with no optimizer.
  std::optional<double> sparse_rate;
};

/// What K-FAC needs to know about how a layer applies its learned weights.
struct WeightsUse {
  /// Both are values returned by `LayerScope::weights`. `bias` may be null.
  Value factor;
  Value bias;
  /// The number of rows of the matrix, over all groups.
  Index outputs = 0;
  Index groups = 1;
  bool is_transposed = false;
  /// The value whose gradient is passed to `errors`.
  Value result;
  /// Both return samples x positions x features. A normalization has no `inputs`, and its `errors`
  /// are the per-sample gradients of its scale, followed by those of its bias.
  std::function<Value()> inputs;
  std::function<Value(Value gradient)> errors;
};

/// The interface through which a layer lowers itself to primitives. It exposes no rank or device.
/// Axis 0 of each value is the batch axis. A layer reports invalid input with `reject`.
class LayerScope {
 public:
  LayerScope() = default;
  LayerScope(const LayerScope&) = delete;
  LayerScope& operator=(const LayerScope&) = delete;
  virtual ~LayerScope() = default;

  /// Returns the next weights, in the layer's type.
  virtual Value weights(const WeightsSlot& slot) = 0;
  /// Returns the next weights in the shape that an earlier layer set: row axes, then columns.
  virtual Value shaped_weights() = 0;
  virtual void note_use(WeightsUse use) = 0;
  /// Skips a slot that the settings leave unused.
  virtual void skip_weights(std::string_view reason) = 0;
  /// Assigns `next` to statistics returned by `weights`, at the end of a training step.
  virtual void update(Value statistics, Value next) = 0;
  /// A field of the data reader.
  virtual Value data(const std::string& field) = 0;
  /// Random numbers shaped like `like`, which differ in each call and each step.
  virtual Value random(Value like, Variate variate) = 0;
  /// A scalar double: the index of this micro-batch's first sample in the whole mini-batch.
  virtual Value first_sample() = 0;
  /// A samples x groups 0/1 membership matrix, for groups of `size` adjacent data-parallel shards.
  /// Null if there is only one group.
  virtual Value sample_groups(Value x, Index size) = 0;
  /// Where the layers of a stored graph share its replay, by the name of the first.
  virtual std::shared_ptr<GraphReplay>& replay(const std::string& name) = 0;
  virtual Notices& notices() = 0;
  /// Adds a line to the layer's description.
  virtual void describe(std::string line) = 0;

  template <std::size_t Count> std::array<Value, Count> inputs() {
    require_inputs(Count);
    std::array<Value, Count> some;
    std::copy_n(all_inputs.begin(), Count, some.begin());
    return some;
  }
  Value input() { return inputs<1>()[0]; }
  /// All inputs, in the layer's type. They have imaginary parts only if that type is complex.
  std::vector<Complex> complex_inputs();
  /// Casting complex to real drops the imaginary part and adds a notice.
  Complex cast(Complex z, NumberType wanted);
  /// Random numbers for each sample.
  Value noise(const Shape& sample, Variate variate);
  /// Throws unless there are `count` inputs. Repeated parents are merged if that leaves `count`.
  void require_inputs(std::size_t count);
  /// One or more inputs.
  const Values& some_inputs() const;
  /// One or more inputs of one shape.
  const Values& matching_inputs() const;
  /// As in "'conv1' (6x28x28)".
  std::string show_input(int index = 0) const;
  void require_rank(int least, int most, std::string_view meaning) const;
  /// Converts a setting that numbers the first input's sample axes from 0 to an axis of the batch.
  int axis(Index setting, std::string_view field) const;
  /// Like `axis`, but negative numbers count from the end.
  int signed_axis(Index setting, std::string_view field) const;

  /// The hint layer's sample shape if there is one, else `dims`, else the first input's.
  template <class Dims> Shape output_shape(const Dims& dims, std::string_view field) const {
    return checked_shape(hint ? *hint : Shape(dims.begin(), dims.end()), field);
  }
  Type batch_of(const Shape& sample) const { return {dtype, joined({batch}, sample)}; }

  Graph* graph = nullptr;
  /// In the layer's type.
  Values all_inputs;
  /// For `Numbers::complex`: each input's imaginary part, or null if its parent is real.
  Values imaginary_inputs;
  std::string name;
  Names input_names;
  int children = 0;
  std::optional<Shape> hint;
  /// The hint layer, and the real parts of its inputs.
  const proto::Layer* hint_spec = nullptr;
  Values hint_inputs;
  NumberType type;
  /// The compute type.
  DType dtype = DType::f32;
  Index batch = 1;
  /// The mini-batch size. It exceeds `batch` under gradient accumulation.
  Index whole_batch = 1;
  /// The sub-grid of each child, or 0 for one that runs on all ranks.
  std::vector<int> child_grids;
  /// True if the experiment asks to shard the contraction axis of a matrix product.
  bool cuts_contraction = false;
  bool is_training = false;
  bool is_frozen = false;

 private:
  Shape checked_shape(Shape shape, std::string_view field) const;
};

/// How a layer's definition extends to a complex `datatype`. Most definitions are written for real
/// numbers, and are applied to the real and imaginary parts separately.
enum class Numbers : std::uint8_t {
  /// Not defined for complex numbers. A layer without parents produces real numbers.
  real,
  /// Linear in all inputs jointly.
  linear,
  /// Linear in the first input. The other inputs are real.
  linear_in_first,
  /// Linear in the weights. The inputs are real.
  linear_in_weights,
  /// The first weights multiply the input, and any other weights are added.
  bilinear,
  /// The definition handles both parts itself.
  complex,
  /// Like `complex`, and the layer's type is complex even if `datatype` is real.
  always_complex,
};

/// An entry of the layer registry.
struct LayerKind {
  const google::protobuf::Descriptor* settings;
  std::string_view summary;
  Numbers numbers;
  /// Returns one value for all children, or one per child.
  std::function<std::vector<Complex>(LayerScope&, const ProtoMessage&)> lower;

  template <class Result, class Settings>
  LayerKind(Result (*definition)(LayerScope&, const Settings&), std::string_view one_liner,
            Numbers domain = Numbers::real)
      : settings(Settings::descriptor()),
        summary(one_liner),
        numbers(domain),
        lower([definition](LayerScope& layer, const ProtoMessage& message) {
          return as_outputs(definition(layer, static_cast<const Settings&>(message)));
        }) {}

 private:
  static std::vector<Complex> as_outputs(Complex z) { return {z}; }
  static std::vector<Complex> as_outputs(Value x) { return {Complex{x}}; }
  static std::vector<Complex> as_outputs(const Values& values);
};

/// Flattens each sample to a vector.
inline Value flattened(Value x) { return reshape_samples(x, {x.sample_size()}); }
/// Both reduce each sample to one entry.
inline Value sample_sum(Value x) { return reshape_samples(sum(x, x.feature_axes()), {1}); }
inline Value sample_mean(Value x) { return reshape_samples(mean(x, x.feature_axes()), {1}); }

using LayerKinds = std::vector<LayerKind>;

}  // namespace tilewise
