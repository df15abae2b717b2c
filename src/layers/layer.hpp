#pragma once

#include <array>
#include <functional>
#include <optional>
#include <ranges>

#include <fmt/ranges.h>

#include "ops/generate.hpp"
#include "ops/map.hpp"
#include "ops/reduce.hpp"
#include "ops/reshape.hpp"
#include "proto/layers.pb.h"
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
  /// Passes over a slot that the settings leave unused.
  virtual void skip_weights(std::string_view reason) = 0;
  /// Sets statistics that `weights` gave, at the end of a training step.
  virtual void update(Value statistics, Value next) = 0;
  /// A field of the data reader.
  virtual Value data(const std::string& field) = 0;
  /// Numbers shaped like `like`, which are new in each step.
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
  Names input_names;
  int children = 0;
  std::optional<Shape> hint;
  DType dtype = DType::f32;
  Index batch = 1;
  /// It is larger than `batch` where the mini-batch runs in parts.
  Index whole_batch = 1;
  /// The sub-grid of each child, or 0 for one that runs on all ranks.
  std::vector<int> child_grids;
  /// The file asks for the sum in a matrix product to be split.
  bool cuts_contraction = false;
  bool is_training = false;

 private:
  Shape checked_shape(Shape shape, std::string_view field) const;
};

/// A line of the registry.
struct LayerKind {
  const google::protobuf::Descriptor* settings;
  std::string_view summary;
  /// One value for all children, or one for each.
  std::function<Values(LayerScope&, const ProtoMessage&)> lower;

  template <class Result, class Settings>
  LayerKind(Result (*definition)(LayerScope&, const Settings&), std::string_view one_liner)
      : settings(Settings::descriptor()),
        summary(one_liner),
        lower([definition](LayerScope& layer, const ProtoMessage& message) {
          return Values{definition(layer, static_cast<const Settings&>(message))};
        }) {}
};

using LayerKinds = std::vector<LayerKind>;

}  // namespace tilewise
