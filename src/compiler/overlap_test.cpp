#include "compiler/overlap.hpp"

#include "support/network.hpp"

namespace tilewise::testing {
namespace {

/// The kernels that run between the start of a message and the wait for it.
int overlapped_kernels(const Program& program) {
  int count = 0;
  for (int i = 0; i < count_of(program.steps); ++i) {
    const auto* wait = std::get_if<steps::Wait>(&program.steps[i].action);
    if (wait != nullptr &&
        std::holds_alternative<steps::Exchange>(program.steps[wait->start].action))
      count += i - wait->start - 1;
  }
  return count;
}

TEST_CASE("a convolution's interior runs while its halos travel") {
  // clang-format off
  const struct { const char* why; Index samples; Index rows; const char* settings; int kernels; } cases[] = {
      {"forward and backward", 1,  81, "kernel_size: 3 padding: 1", 2},
      {"no padding",           1,  90, "kernel_size: 5", 2},
      {"a stride",             1, 162, "kernel_size: 3 stride: 2 padding: 1", 1},
      {"a halo past the boundary", 1, 81, "kernel_size: 3 dilation: 6 padding: 6", 0},
      {"few rows",             1,  30, "kernel_size: 3 padding: 1", 0},
      {"halos with gaps",      2,  81, "kernel_size: 3 padding: 1", 0},
  };
  // clang-format on
  for (const auto& c : cases) {
    INFO(std::string(c.why));
    Network net;
    const std::string y = net.add(
        {net.add({net.input({2, c.rows, 60})}, "convolution { out_channels: 2 kernel_size: 1 }")},
        fmt::format("convolution {{ out_channels: 2 has_bias {{}} {} }}", c.settings));
    net.add({y}, "convolution { out_channels: 2 kernel_size: 1 }");
    Graph graph = net.graph(c.samples, 3, Mesh{.height = 3});
    output_with_gradients(last_output(graph));
    CHECK(overlapped_kernels(program_of(graph, 1)) == c.kernels);
    for (const Convolutions algorithm : {Convolutions::exact, Convolutions::winograd})
      check_against_reference(graph, DType::f32, {.convolutions = algorithm});
  }
}

}  // namespace
}  // namespace tilewise::testing
