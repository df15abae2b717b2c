#include "ops/conv.hpp"

#include <algorithm>

#include "backend/gpu/lowering.hpp"
#include "ops/windowed.hpp"

namespace tilewise::gpu {
namespace {

using enum Conv::Role;
using Views = std::array<View, 3>;

/// The workspace that cuDNN's preferred algorithms need. In float and double they copy the image
/// and the output, and in narrow types only tensors whose channels do not fill vectors.
Index workspace_for(const Views& views) {
  Index bytes = (Index{1} << 20) + 16 * views[w].layout.bytes();
  for (const Conv::Role role : {x, y}) {
    const Layout& layout = views[role].layout;
    const Index channels = layout.box[1].size();
    const Index padded = layout.bytes() / channels * round_up(channels, 16 / size_of(layout.dtype));
    if (!is_narrow(layout.dtype) || padded > layout.bytes()) bytes += padded + padded / 8;
    bytes += std::min(layout.bytes(), Index{16} << 20);
  }
  return bytes;
}

/// One spatial axis of the image, as passed to the library.
struct Padding {
  Interval inputs;
  Index low;
  Index high;
};

/// `inputs` is the tile's own range if the library can apply the padding. Otherwise `inputs`
/// includes some explicit padding.
Padding padding_of(const Window& window, Interval inputs, Interval outputs, bool must_be_equal) {
  const Interval reach = window.reach(outputs);
  const Index low = inputs.begin - reach.begin;
  const Index high = reach.end - inputs.end;
  if (inputs.empty() || low < 0 || high <= -window.stride || std::max(low, high) >= window.span())
    return {reach, 0, 0};
  // Padding that the stride skips changes nothing.
  if (high <= low && low < high + window.stride) return {inputs, low, low};
  if (!must_be_equal) return {inputs, low, std::max<Index>(high, 0)};
  const Index least = std::max<Index>(std::min(low, high), 0);
  return {{reach.begin + least, reach.end - least}, least, least};
}

/// Lowers a convolution to library calls, in pieces that fit the library's 32-bit indices.
class Planner {
 public:
  Planner(const Call& call, const Settings& settings, bool pads_equally)
      : conv_(op_of<Conv>(call)),
        whole_(conv_.by_role(View::of(call, 0), View::of(call, 1), View::of(call, 2))),
        dtype_(call.operands[0].dtype),
        settings_(settings),
        pads_equally_(pads_equally) {}

  /// Returns nullopt if even one row of one sample is too large.
  std::optional<Recipe> plan() {
    const Shape outputs = whole_[y].layout.shape();
    Index samples = outputs[0];
    Index rows = outputs[first_spatial_axis];
    if (entries(outputs) == 0) return std::nullopt;
    while (!fits(samples, rows)) {
      if (samples == 1 && rows == 1) return std::nullopt;
      Index& halved = samples > 1 ? samples : rows;
      halved = ceil_div(halved, 2);
    }
    const bool cuts_rows = rows < outputs[first_spatial_axis];
    if (cuts_rows && conv_.computes == x) fill_with_zeros(whole_[x], settings_, recipe_);
    const Position corner = corner_of(whole_[y].layout.box);
    for (Index sample = 0; sample < outputs[0]; sample += samples) {
      for (Index row = 0; row < outputs[first_spatial_axis]; row += rows) {
        const bool adds = conv_.computes == w ? sample + row > 0 : conv_.computes == x && cuts_rows;
        add_piece(
            piece({corner[0] + sample, corner[0] + sample + samples},
                  {corner[first_spatial_axis] + row, corner[first_spatial_axis] + row + rows}),
            adds);
      }
    }
    return recipe_;
  }

  bool has_unequal_pads() const { return has_unequal_pads_; }

 private:
  bool fits(Index samples, Index rows) const {
    Shape outputs = whole_[y].layout.shape();
    outputs[0] = samples;
    outputs[first_spatial_axis] = rows;
    double inputs = static_cast<double>(samples * whole_[x].layout.box[1].size());
    for (int i = 0; i < count_of(conv_.windows); ++i) {
      const Window& window = conv_.windows[i];
      inputs *=
          static_cast<double>(outputs[first_spatial_axis + i] * window.stride + window.span());
    }
    return inputs < static_cast<double>(settings_.large_entries) &&
           std::max(entries(outputs), volume(whole_[w].layout.box)) < settings_.large_entries;
  }

  Views piece(Interval samples, Interval rows) const {
    Box image = whole_[x].layout.box;
    Box output = whole_[y].layout.box;
    image[0] = output[0] = intersect(samples, output[0]);
    if (rows != output[first_spatial_axis]) {
      output[first_spatial_axis] = intersect(rows, output[first_spatial_axis]);
      image[first_spatial_axis] =
          intersect(conv_.windows[0].reach(output[first_spatial_axis]), image[first_spatial_axis]);
    }
    return {whole_[x].part(image), whole_[w], whole_[y].part(output)};
  }

  /// Returns the box of the image that is passed to the library.
  Box describe_windows(const Views& views, Convolution& library) {
    Box image = views[x].layout.box;
    for (int i = 0; i < count_of(conv_.windows); ++i) {
      const Window& window = conv_.windows[i];
      const int axis = first_spatial_axis + i;
      const auto [inputs, low, high] =
          padding_of(window, image[axis], views[y].layout.box[axis], pads_equally_);
      image[axis] = inputs;
      library.strides.push_back(window.stride);
      library.dilations.push_back(window.dilation);
      library.low_pads.push_back(low);
      library.high_pads.push_back(high);
      has_unequal_pads_ |= low != high;
    }
    return image;
  }

  /// A tensor whose layout the library does not accept is copied. Pieces share the workspace.
  void add_piece(const Views& views, bool adds) {
    Convolution library{.result = conv_.computes,
                        .dtype = dtype_,
                        .allows_tf32 = settings_.tf32.in_convolutions,
                        .allows_transforms = settings_.allows_transforms};
    const Box image = describe_windows(views, library);
    Recipe own;
    Views seen = views;
    std::array<bool, 3> is_copied{};
    for (const Conv::Role role : {x, w, y}) {
      const Layout& layout = views[role].layout;
      const AxisOrder order = channels_last_order(layout.rank());
      const Layout wanted = Layout::dense(dtype_, role == x ? image : layout.box, order);
      is_copied[role] = wanted.box != layout.box || layout.dtype != dtype_ ||
                        !layout.is_dense(order) || views[role].misalignment % 16 != 0;
      if (is_copied[role]) seen[role] = {own.reserve(wanted.bytes()), wanted};
      if (is_copied[role] && role != conv_.computes)
        copy_overlap(views[role], seen[role], false, settings_, own);
      library.shapes[role] = wanted.shape();
    }
    if (conv_.windows.size() == 1) add_unit_axis(library);
    library.accumulates = adds && !is_copied[conv_.computes];
    library.workspace_bytes = workspace_for(seen);
    const Address scratch = own.reserve(library.workspace_bytes);
    own.actions.push_back({library, {seen[x].address, seen[w].address, seen[y].address, scratch}});
    if (is_copied[conv_.computes] && volume(views[conv_.computes].layout.box) > 0)
      copy_overlap(seen[conv_.computes], views[conv_.computes], adds, settings_, own);
    recipe_.actions = joined(std::move(recipe_.actions), own.actions);
    recipe_.workspace_bytes = std::max(recipe_.workspace_bytes, own.workspace_bytes);
  }

  static void add_unit_axis(Convolution& library) {
    for (Shape& shape : library.shapes) shape.insert(shape.begin() + first_spatial_axis, 1);
    for (Shape* list : {&library.strides, &library.dilations}) list->insert(list->begin(), 1);
    for (Shape* list : {&library.low_pads, &library.high_pads}) list->insert(list->begin(), 0);
  }

  const Conv& conv_;
  Views whole_;
  DType dtype_;
  Settings settings_;
  bool pads_equally_;
  bool has_unequal_pads_ = false;
  Recipe recipe_;
};

}  // namespace

Recipes lower_conv(const Call& call, const Settings& settings) {
  if (std::optional<Recipe> product = lower_conv_to_product(call, settings)) return {*product};
  Recipes recipes;
  // Sharding gives edge tiles asymmetric padding, which few of the library's kernels support.
  for (const bool pads_equally : {false, true}) {
    Planner planner(call, settings, pads_equally);
    if (std::optional<Recipe> recipe = planner.plan()) recipes.push_back(std::move(*recipe));
    if (!planner.has_unequal_pads()) break;
  }
  recipes.push_back(lower_direct_conv(call, settings));
  return recipes;
}

}  // namespace tilewise::gpu
