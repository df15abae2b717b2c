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

/// What the variance-scaling initializers need to know about a layer's first weights.
struct Fans {
  Index in;
  Index out;
};

/// The next of a layer's weights.
struct WeightsSlot {
  /// Weights that the file does not name are called `<layer>_<suffix>`.
  std::string suffix;
  Shape shape;
  /// Weights that the file does not name start at this, or are He-normal if they have `fans`.
  double fill = 0;
  std::optional<Fans> fans;
  /// For a matrix, how many of the axes count its rows. Files list a matrix column by column, and
  /// everything else in row-major order.
  int row_axes = 0;
  /// False for statistics, which the layer updates itself.
  bool is_learned = true;
  /// In place of `row_axes`: it is a matrix whose columns axis 0 counts.
  bool is_by_columns = false;
  /// In place of `fill` and `fans`.
  std::optional<proto::Initializer> initializer;
  /// It starts at 0, whatever the initializer says.
  std::optional<Index> zero_column;
  /// The weights take plain steps at this rate, and have no optimizer.
  std::optional<double> sparse_rate;
};

/// How a layer applies learned weights, as far as K-FAC needs to know.
struct WeightsUse {
  /// Both are as `LayerScope::weights` gave them. The bias may be none.
  Value factor;
  Value bias;
  /// The rows of the matrix, in all its groups.
  Index outputs = 0;
  Index groups = 1;
  bool is_transposed = false;
  /// `errors` gets the gradient of this.
  Value result;
  /// Each gives samples x positions x features. A normalization has no `inputs`, and its errors are
  /// each sample's share of the gradients of its scale and then its bias.
  std::function<Value()> inputs;
  std::function<Value(Value gradient)> errors;
};

/// What a layer sees of the model while it lowers itself to primitives: no rank and no device.
/// Values are batches, whose axis 0 counts samples. A layer complains with `reject`.
class LayerScope {
 public:
  LayerScope() = default;
  LayerScope(const LayerScope&) = delete;
  LayerScope& operator=(const LayerScope&) = delete;
  virtual ~LayerScope() = default;

  /// In the layer's type.
  virtual Value weights(const WeightsSlot& slot) = 0;
  /// The next slot, which an earlier layer has shaped: its rows' axes, and then its columns.
  virtual Value shaped_weights() = 0;
  virtual void note_use(WeightsUse use) = 0;
  /// Passes over a slot that the settings leave unused.
  virtual void skip_weights(std::string_view reason) = 0;
  /// Sets statistics that `weights` gave, at the end of a training step.
  virtual void update(Value statistics, Value next) = 0;
  /// A field of the data reader.
  virtual Value data(const std::string& field) = 0;
  /// Numbers shaped like `like`, which are new in each call and each step.
  virtual Value random(Value like, Variate variate) = 0;
  /// A scalar double: the place in the whole mini-batch of this batch's first sample.
  virtual Value first_sample() = 0;
  /// A samples x groups matrix of 1 and 0, for groups of `size` neighbouring shares of the batch.
  /// It is none if there is one group.
  virtual Value sample_groups(Value x, Index size) = 0;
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
  /// All inputs, in the layer's type. They have no imaginary part unless that is complex.
  std::vector<Complex> complex_inputs();
  /// A complex tensor loses its imaginary part in a real type, with a notice.
  Complex cast(Complex z, NumberType wanted);
  /// Random numbers for each sample.
  Value noise(const Shape& sample, Variate variate);
  /// A parent that is listed twice counts twice, unless only counting it once gives `count`.
  void require_inputs(std::size_t count);
  /// One or more inputs.
  const Values& some_inputs() const;
  /// One or more inputs of one shape.
  const Values& matching_inputs() const;
  /// As in "'conv1' (6x28x28)".
  std::string show_input(int index = 0) const;
  void require_rank(int least, int most, std::string_view meaning) const;
  /// The batch axis for a setting that numbers the first input's sample axes from 0.
  int axis(Index setting, std::string_view field) const;
  /// The same, where negative numbers count from the end.
  int signed_axis(Index setting, std::string_view field) const;

  /// The hint layer's sample shape if there is one, else `dims`, else the first input's.
  template <class Dims> Shape output_shape(const Dims& dims, std::string_view field) const {
    return checked_shape(hint ? *hint : Shape(dims.begin(), dims.end()), field);
  }
  Type batch_of(const Shape& sample) const { return {dtype, joined({batch}, sample)}; }

  Graph* graph = nullptr;
  /// In the layer's type.
  Values all_inputs;
  /// For `Numbers::complex`: of each input whose parent is complex, and else none.
  Values imaginary_inputs;
  std::string name;
  Names input_names;
  int children = 0;
  std::optional<Shape> hint;
  /// The hint layer itself, and the real parts of what it reads.
  const proto::Layer* hint_spec = nullptr;
  Values hint_inputs;
  NumberType type;
  /// That of its arithmetic.
  DType dtype = DType::f32;
  Index batch = 1;
  /// It is larger than `batch` where the mini-batch runs in parts.
  Index whole_batch = 1;
  /// The sub-grid of each child, or 0 for one that runs on all ranks.
  std::vector<int> child_grids;
  /// The file asks for the sum in a matrix product to be split.
  bool cuts_contraction = false;
  bool is_training = false;
  bool is_frozen = false;

 private:
  Shape checked_shape(Shape shape, std::string_view field) const;
};

/// What a layer's definition does for a complex `datatype`. Most are written for real numbers, and
/// are applied to each part.
enum class Numbers : std::uint8_t {
  /// It has no meaning there. A layer without parents gives real numbers.
  real,
  /// In all its inputs together.
  linear,
  /// Other inputs are real.
  linear_in_first,
  /// Its inputs are real.
  linear_in_weights,
  /// Its first weights multiply its input, and any others add.
  bilinear,
  /// The definition sees both parts.
  complex,
  /// The same, and its type is complex even where `datatype` is real.
  always_complex,
};

/// A line of the registry.
struct LayerKind {
  const google::protobuf::Descriptor* settings;
  std::string_view summary;
  Numbers numbers;
  /// One value for all children, or one for each.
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

/// Each sample as a vector.
inline Value flattened(Value x) { return reshape_samples(x, {x.sample_size()}); }
/// Each gives one entry for each sample.
inline Value sample_sum(Value x) { return reshape_samples(sum(x, x.feature_axes()), {1}); }
inline Value sample_mean(Value x) { return reshape_samples(mean(x, x.feature_axes()), {1}); }

using LayerKinds = std::vector<LayerKind>;

}  // namespace tilewise
