#include "backend/gpu/lowering.hpp"
#include "backend/gpu/sweep.hpp"
#include "ops/conv.hpp"

namespace tilewise::gpu {
namespace {

/// A filter's gradient is summed in up to so many parts, each of at least so many positions.
constexpr Index most_parts = 256;
constexpr Index least_part = 1024;

/// The entries of the image that the windows cover, by sample, position, tap and channel. Nothing
/// if windows overlap or reach into the padding.
std::optional<View> patches_of(const View& image, const Box& outputs, const Windows& windows) {
  Box covered = image.layout.box;
  const Strides& strides = image.layout.strides;
  Shape shape = {covered[0].size()};
  Strides steps = {strides[0]};
  for (int axis = first_spatial_axis; const Window& window : windows) {
    covered[axis] = window.reach(outputs[axis]);
    if (window.span() != window.size || window.size > window.stride) return std::nullopt;
    shape.push_back(outputs[axis].size());
    steps.push_back(strides[axis++] * window.stride);
  }
  if (volume(outputs) == 0 || !contains(image.layout.box, covered)) return std::nullopt;
  View patches = image.part(covered);
  patches.layout.box = whole_box(joined(joined(shape, window_sizes(windows)), {covered[1].size()}));
  patches.layout.strides =
      joined(joined(steps, drop_front(strides, first_spatial_axis)), {strides[1]});
  return patches;
}

/// One product would leave a small result to a few blocks, and add all its terms in float.
void sum_in_parts(Product product, const std::array<View, 2>& factors, const View& result,
                  const Settings& settings, Recipe& recipe) {
  const Index size = product.rows * product.columns;
  Index parts = std::clamp<Index>(
      std::min(product.depth / least_part, 16 * settings.busy_threads / size), 1, most_parts);
  while (product.depth % parts != 0) --parts;
  product.depth /= parts;
  product.batch = parts;
  for (Product::Matrix& each : product.matrices) each.batch_stride = each.leading * product.depth;
  const DType wide = widened(product.matrices[0].dtype);
  product.matrices[2] = {wide, false, product.rows, size};
  const Layout layout = Layout::dense(wide, whole_box({parts, size}), {0, 1});
  const View terms{recipe.reserve(layout.bytes()), layout};
  recipe.actions.push_back({product, {factors[0].address, factors[1].address, terms.address}});
  Sweep sweep(wide, settings);
  const std::string part = sweep.reduce(parts);
  const std::string entry = sweep.keep(size);
  sweep.write({result, {{entry, 1}}}, sweep.read(entry_of(terms, {part, entry})), Sweep::Fold::sum);
  sweep.append_to(recipe);
}

}  // namespace

std::optional<Recipe> lower_conv_to_product(const Call& call, const Settings& settings) {
  const auto& conv = op_of<Conv>(call);
  std::array<View, 3> views = conv.by_role(View::of(call, 0), View::of(call, 1), View::of(call, 2));
  const View image = views[Conv::x];
  const std::optional<View> patches = patches_of(image, views[Conv::y].layout.box, conv.windows);
  if (conv.groups > 1 || !patches) return std::nullopt;
  const DType dtype = call.operands[0].dtype;
  const bool has_tensor_cores =
      is_narrow(dtype) || (dtype == DType::f32 && settings.tf32.in_convolutions);
  const AxisOrder order = row_major_order(patches->layout.rank());
  // On tensor cores, cuDNN is quick without the permute.
  if (has_tensor_cores && !patches->layout.is_dense(order)) return std::nullopt;

  Recipe recipe;
  if (conv.computes == Conv::x && volume(patches->layout.box) < volume(image.layout.box))
    fill_with_zeros(image, settings, recipe);
  views[Conv::x] = *patches;
  const std::array<View, 3> own = views;
  std::array<bool, 3> is_copied{};
  for (const Conv::Role role : {Conv::x, Conv::w, Conv::y}) {
    const Layout& layout = own[role].layout;
    const AxisOrder wanted = role == Conv::x ? order : channels_last_order(layout.rank());
    is_copied[role] = !layout.is_dense(wanted) || widened(dtype) != widened(layout.dtype) ||
                      (is_narrow(layout.dtype) && layout.dtype != dtype);
    if (!is_copied[role]) continue;
    const Layout dense =
        Layout::dense(role == conv.computes ? widened(dtype) : dtype, layout.box, wanted);
    views[role] = {recipe.reserve(dense.bytes()), dense};
    if (role != conv.computes) copy(own[role], views[role], settings, recipe);
  }

  // As column-major matrices, these have a column for each position or filter.
  const Index filters = views[Conv::y].layout.box[1].size();
  const Index positions = volume(views[Conv::y].layout.box) / filters;
  const Index taps = volume(patches->layout.box) / positions;
  const auto matrix = [&](Conv::Role role, bool is_transposed = false) {
    return Product::Matrix{views[role].layout.dtype, is_transposed,
                           role == Conv::y ? filters : taps, 0};
  };
  const auto [x, w, y] =
      std::array{views[Conv::x].address, views[Conv::w].address, views[Conv::y].address};
  const bool tf32 = settings.tf32.in_convolutions;
  if (conv.computes == Conv::y) {
    recipe.actions.push_back({Product{filters,
                                      positions,
                                      taps,
                                      1,
                                      {matrix(Conv::w, true), matrix(Conv::x), matrix(Conv::y)},
                                      tf32},
                              {w, x, y}});
  } else if (conv.computes == Conv::x) {
    recipe.actions.push_back({Product{taps,
                                      positions,
                                      filters,
                                      1,
                                      {matrix(Conv::w), matrix(Conv::y), matrix(Conv::x)},
                                      tf32},
                              {w, y, x}});
  } else {
    sum_in_parts({taps, filters, positions, 1, {matrix(Conv::x), matrix(Conv::y, true)}, tf32},
                 {views[Conv::x], views[Conv::y]}, views[Conv::w], settings, recipe);
  }
  if (is_copied[conv.computes]) copy(views[conv.computes], own[conv.computes], settings, recipe);
  return recipe;
}

}  // namespace tilewise::gpu
