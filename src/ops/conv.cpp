#include "ops/conv.hpp"

#include "base/error.hpp"
#include "ops/checks.hpp"

namespace tilewise {
namespace {

/// `items` without the result's item.
template <class T> std::vector<T> operands_of(Conv::Role result, const std::array<T, 3>& items) {
  std::vector<T> operands(items.begin(), items.end());
  operands.erase(operands.begin() + result);
  return operands;
}

Shape output_shape(const Shape& image, const Shape& filter, const Windows& windows, Index groups) {
  Shape shape = windowed_shape(image, windows);
  const bool fits = filter.size() == image.size() && groups > 0 && image[1] % groups == 0 &&
                    image[1] / groups == filter[1] && filter[0] % groups == 0 &&
                    drop_front(filter, first_spatial_axis) == window_sizes(windows);
  if (!fits)
    reject("a filter of shape {} in {} group(s) does not match an image of shape {}.", filter,
           groups, image);
  shape[1] = filter[0];
  return shape;
}

}  // namespace

std::string Conv::describe() const {
  constexpr std::array names = {"conv_grad_input", "conv_grad_filter", "conv"};
  return fmt::format("{}[{} groups {}]", names[computes], format_windows(windows), groups);
}

Signature Conv::signature(const NodeTypes& types) const {
  const auto shapes = by_role(types.operand(0), types.operand(1), types.result());
  // The loops are the output's axes, plus one over the image's channels. With groups, the filter
  // loop runs over groups instead, and there is no channel loop to shard.
  Shape loops = shapes[y];
  const int channels = count_of(loops);
  std::array<Accesses, 3> accesses = {entrywise(loops, loops), Accesses(loops.size()),
                                      entrywise(loops, loops)};
  for (int i = 0; i < count_of(windows); ++i) {
    const int axis = first_spatial_axis + i;
    // At stride 1, the input gradient reads a halo of `y`, so each rank computes only its own tile.
    if (computes == x && windows[i].stride == 1) {
      loops[axis] = shapes[x][axis];
      accesses[y][axis].window = windows[i].mirrored();
    } else {
      accesses[x][axis].window = windows[i];
    }
  }
  if (groups == 1) {
    loops.push_back(shapes[x][1]);
    accesses[x][1] = accesses[w][1] = Access::along(channels);
    accesses[w][0] = Access::along(1);
  } else {
    loops[1] = groups;
    accesses[x][1] = Access::blocks(1, shapes[x][1] / groups);
    accesses[y][1] = accesses[w][0] = Access::blocks(1, shapes[y][1] / groups);
  }
  PerMeshAxis named = batch_axes(channels);
  std::ranges::replace(named, 1, accesses[input][1].loop);
  named[filter_axis] = accesses[input == x ? y : x][1].loop;
  const Index products = entries(shapes[w]) / (groups == 1 ? shapes[w][0] * shapes[w][1] : groups);
  return {.loops = loops,
          .operands = operands_of(computes, accesses),
          .results = {accesses[computes]},
          .named = named,
          .work = 2 * static_cast<double>(products)};
}

Values Conv::gradients(const Backward& node) const {
  const auto values = by_role(node.operands[0], node.operands[1], node.dy);
  // The filter gradient comes first, so its all-reduce can start and the input can be freed early.
  std::array<Value, 3> gradients;
  for (const Role role : {w, x, y}) {
    if (role == computes) continue;
    gradients[role] = node.y.graph().add(std::make_shared<Conv>(role, input, windows, groups),
                                         operands_of(role, values), values[role].type());
  }
  return operands_of(computes, gradients);
}

void Conv::evaluate(const NodeTypes&, std::span<const Array> operands,
                    std::span<Array> results) const {
  const auto arrays = by_role<const Array*>(operands.data(), &operands[1], results.data());
  const Index group_channels = arrays[w]->shape[1];
  const Index group_filters = arrays[w]->shape[0] / groups;
  for_each_position(arrays[y]->shape, [&](const Position& output) {
    const Index filter = output[1];
    for_each_tap(windows, arrays[x]->shape, output, [&](const Position& tap, const Position& from) {
      std::array<Position, 3> at = {from, joined({filter, 0}, tap), output};
      for (Index channel = 0; channel < group_channels; ++channel) {
        at[x][1] = filter / group_filters * group_channels + channel;
        at[w][1] = channel;
        double product = 1;
        for (const Role role : {x, w, y}) {
          if (role != computes) product *= (*arrays[role])[at[role]];
        }
        results[0][at[computes]] += product;
      }
    });
  });
}

Value conv(Value x, Value w, const Windows& windows, Index groups) {
  check_floating(x, "a convolution");
  check_same_dtype(x, w, "a convolution");
  return x.graph().add(std::make_shared<Conv>(Conv::y, Conv::x, windows, groups), {x, w},
                       {x.dtype(), output_shape(x.shape(), w.shape(), windows, groups)});
}

Value conv_transpose(Value y, Value w, const Shape& image, const Windows& windows, Index groups) {
  check_floating(y, "a convolution");
  check_same_dtype(y, w, "a convolution");
  check_shape(image);
  if (const Shape needed = output_shape(image, w.shape(), windows, groups); needed != y.shape())
    reject("a result of shape {} needs an operand of shape {}, not {}.", image, needed, y.shape());
  return y.graph().add(std::make_shared<Conv>(Conv::x, Conv::y, windows, groups), {w, y},
                       {y.dtype(), image});
}

}  // namespace tilewise
