#include "ops/pool.hpp"

#include <array>

#include "base/error.hpp"
#include "ops/checks.hpp"

namespace tilewise {

std::string Pool::describe() const {
  constexpr std::array names = {"max", "average", "average_inside"};
  return fmt::format("{}[{} {}]", adjoint ? "pool_grad" : "pool", names[static_cast<int>(mode)],
                     format_windows(windows));
}

Signature Pool::signature(const NodeTypes& types) const {
  const Shape& loops = adjoint ? types.operand() : types.result();
  const Accesses output = entrywise(loops, loops);
  Accesses image = output;
  for (int i = 0; i < count_of(windows); ++i) image[first_spatial_axis + i].window = windows[i];
  Signature signature{loops, {adjoint ? output : image}, {adjoint ? image : output}};
  if (adjoint && mode == PoolMode::max) signature.operands.push_back(image);
  signature.work = static_cast<double>(entries(window_sizes(windows))) * entrywise_work;
  return signature;
}

Values Pool::gradients(const Backward& node) const {
  if (adjoint) return Op::gradients(node);
  const Value x = node.operands[0];
  return {x.graph().add(std::make_shared<Pool>(mode, windows, true),
                        mode == PoolMode::max ? Values{node.dy, x} : Values{node.dy}, x.type())};
}

void Pool::evaluate(const NodeTypes& types, std::span<const Array> operands,
                    std::span<Array> results) const {
  const Shape& image = adjoint ? types.result() : types.operand();
  for_each_position(signature(types).loops, [&](const Position& output) {
    std::vector<Position> taps;
    for_each_tap(windows, image, output,
                 [&](const Position&, const Position& source) { taps.push_back(source); });
    if (mode == PoolMode::max) {
      taps = {std::ranges::max(taps, {}, [&](const Position& at) { return operands.back()[at]; })};
    }
    const auto divisor = static_cast<double>(
        mode == PoolMode::average ? entries(window_sizes(windows)) : std::ssize(taps));
    for (const Position& tap : taps) {
      results[0][adjoint ? tap : output] += operands[0][adjoint ? output : tap] / divisor;
    }
  });
}

Value pool(Value x, PoolMode mode, const Windows& windows) {
  check_floating(x, "pooling");
  for (const Window& window : windows) {
    if (window.dilation != 1 || window.pad >= window.size)
      reject("a pooling window needs a dilation of 1, and less padding than its size.");
  }
  return x.graph().add(std::make_shared<Pool>(mode, windows, false), {x},
                       {x.dtype(), windowed_shape(x.shape(), windows)});
}

}  // namespace tilewise
