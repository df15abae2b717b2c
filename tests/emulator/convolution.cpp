#include "emulator/convolution.hpp"

#include <algorithm>

namespace tilewise::emulator {
namespace {

constexpr int x = 0;
constexpr int w = 1;
constexpr int y = 2;

}  // namespace

bool Convolution::is_consistent() const {
  for (int i = 0; i < count_of(steps); ++i) {
    const Index slack =
        shapes[x][2 + i] + low_pads[i] + high_pads[i] - dilations[i] * (shapes[w][2 + i] - 1) - 1;
    if (slack < 0 || shapes[y][2 + i] != slack / steps[i] + 1) return false;
  }
  return shapes[x][0] == shapes[y][0] && shapes[w][0] == shapes[y][1] &&
         shapes[x][1] % shapes[w][1] == 0;
}

void Convolution::run(const std::array<void*, 3>& addresses, bool is_tf32) const {
  std::array<std::byte*, 3> tensors{};
  std::array<std::vector<double>, 3> values;
  for (const int role : {x, w, y}) {
    require(strides[role][1] == 1, "a convolution's channels are not innermost");
    tensors[role] = reveal(addresses[role], entries(shapes[role]) * size_of(dtype));
    values[role].resize(entries(shapes[role]));
    for (Index i = 0; i < std::ssize(values[role]) && (role != result || beta != 0); ++i) {
      const double value = read(tensors[role], dtype, i);
      values[role][i] = role == result ? beta * value : (is_tf32 ? as_tf32(value) : value);
    }
  }
  const Index channels = shapes[w][1];
  const Index group_filters = shapes[w][0] / (shapes[x][1] / channels);
  // Like cuDNN's own errata, this fault needs a volume, a narrow type and many channels.
  const bool skips_a_tap = has_fault("wrong_engine") && steps.size() == 3 && dtype == DType::bf16 &&
                           channels >= 32 && result == x;
  const bool gives_zeros = has_fault("zero_gradients") && result == w;
  Shape outputs = shapes[y];
  outputs[1] = 1;
  for_each_position(outputs, [&](const Position& output) {
    for_each_position(joined({1, 1}, drop_front(shapes[w], 2)), [&](const Position& tap) {
      if (gives_zeros || (skips_a_tap && dot(tap, strides[w]) == 0)) return;
      Index input = output[0] * strides[x][0];
      for (int i = 0; i < count_of(steps); ++i) {
        const Index at = output[2 + i] * steps[i] - low_pads[i] + tap[2 + i] * dilations[i];
        if (at < 0 || at >= shapes[x][2 + i]) return;
        input += at * strides[x][2 + i];
      }
      double* out = &values[y][dot(output, strides[y])];
      double* filter = &values[w][dot(tap, strides[w])];
      for (Index f = 0; f < shapes[w][0]; ++f, ++out, filter += strides[w][0]) {
        double* image = &values[x][input + f / group_filters * channels];
        for (Index c = 0; c < channels && result == x; ++c) image[c] += filter[c] * *out;
        for (Index c = 0; c < channels && result == w; ++c) filter[c] += image[c] * *out;
        for (Index c = 0; c < channels && result == y; ++c) *out += image[c] * filter[c];
      }
    });
  });
  for (Index i = 0; i < std::ssize(values[result]); ++i)
    write(tensors[result], dtype, i, values[result][i]);
}

}  // namespace tilewise::emulator
