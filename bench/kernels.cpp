// Times single kernels on all cores, each beside a plain copy of the same bytes.
#include <omp.h>

#include <chrono>
#include <cstring>

#include "backend/cpu/cpu_backend.hpp"
#include "backend/cpu/parallel.hpp"
#include "base/error.hpp"
#include "comm/in_process.hpp"
#include "ops/contract.hpp"
#include "ops/map.hpp"
#include "ops/parameter.hpp"
#include "ops/tessellate.hpp"
#include "ops/transpose.hpp"
#include "runtime/runtime.hpp"

namespace tilewise {
namespace {

double best_seconds(const std::function<void()>& work) {
  double best = std::numeric_limits<double>::infinity();
  for (int attempt = 0; attempt < 12; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    work();
    best = std::min(
        best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

class Bench {
 public:
  explicit Bench(Communicator& self) : self_(self), backend_(make_cpu_backend(threads_)) {}

  /// `build` maps a float tensor of the given shape to the result.
  void bandwidth(std::string_view name, const Shape& shape,
                 const std::function<Value(Value)>& build) {
    Graph graph;
    const Value y = build(variable(graph, "x", {DType::f32, shape}, 0.5));
    const Index moved = (entries(shape) + entries(y.shape())) * size_of(DType::f32);
    const double seconds = time(graph, y);
    fmt::print("{:<44} {:6.1f} GB/s    {:3.0f}% of memcpy\n", name,
               static_cast<double>(moved) / seconds / 1e9, 100 * copy_seconds(moved / 2) / seconds);
  }

  void product(std::string_view name, DType dtype, const Shape& a, const Axes& a_labels,
               const Shape& b, const Axes& b_labels) {
    Graph graph;
    const Value y = contract(variable(graph, "a", {dtype, a}, 0.5), a_labels,
                             variable(graph, "b", {dtype, b}, 0.5), b_labels, {0, 1, 2});
    const auto operations = static_cast<double>(2 * entries(y.shape()) * a.back());
    fmt::print("{:<44} {:6.1f} GFLOP/s\n", name, operations / time(graph, y) / 1e9);
  }

 private:
  double time(Graph& graph, Value y) {
    graph.output(y);
    Runtime runtime(*backend_, self_);
    Plan plan(runtime, graph);
    return best_seconds([&] { plan.run(nullptr); });
  }

  double copy_seconds(Index bytes) const {
    const Memory source = backend_->allocate(bytes);
    const Memory target = backend_->allocate(bytes);
    std::memset(source.get(), 1, bytes);
    return best_seconds([&] {
      cpu::on_threads(threads_, [&](int thread) {
        const Interval part = even_piece(bytes, threads_, thread);
        std::memcpy(target.get() + part.begin, source.get() + part.begin, part.size());
      });
    });
  }

  int threads_ = omp_get_max_threads();
  Communicator& self_;
  std::unique_ptr<Backend> backend_;
};

void run_all(Communicator& self) {
  Bench bench(self);
  const std::vector<std::pair<Shape, Axes>> permutations = {
      {{4096, 4096}, {1, 0}},
      {{5000, 3001}, {1, 0}},
      {{64, 512, 512}, {1, 2, 0}},
      {{64, 256, 16, 64}, {0, 2, 1, 3}},
      {{30, 28, 26, 24, 32}, {4, 2, 0, 3, 1}}};
  for (const auto& [shape, axes] : permutations) {
    bench.bandwidth(fmt::format("permute {} by {}", format_shape(shape), fmt::join(axes, "")),
                    shape, [&](Value x) { return transpose(x, axes); });
  }
  bench.bandwidth("tessellate 64x100x100 to 64x512x512", {64, 100, 100},
                  [](Value x) { return tessellate(x, {64, 512, 512}); });
  bench.bandwidth("its gradient", {64, 512, 512}, [](Value dy) {
    return dy.graph().add(std::make_shared<Tessellate>(true), {dy}, {dy.dtype(), {64, 100, 100}});
  });
  bench.bandwidth("chain of Scale, AddConstant, Abs, Sqrt", {1 << 24},
                  [](Value x) { return map("Sqrt", {map("Abs", {x * 2 + 1})}); });
  bench.bandwidth("Gelu", {1 << 24}, [](Value x) { return map("Gelu", {x}); });
  for (const DType dtype : {DType::f32, DType::f64}) {
    bench.product(fmt::format("matmul 8x512x512, {}", name_of(dtype)), dtype, {8, 512, 512},
                  {0, 1, 3}, {8, 512, 512}, {0, 3, 2});
    bench.product(fmt::format("channel-wise 8x256x1024 to 1024, {}", name_of(dtype)), dtype,
                  {8, 256, 1024}, {0, 1, 3}, {1024, 1024}, {2, 3});
  }
}

}  // namespace
}  // namespace tilewise

int main() { tilewise::run_in_process(1, tilewise::run_all); }
