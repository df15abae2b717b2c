// Times single kernels on all cores, each in turns with a plain copy of as many bytes or with
// multiply-adds in registers. Arguments pick among permute, stream and product. gpu-permute does
// the first on a GPU, with TILEWISE_BENCH_MIB MiB in each tensor.
#include <omp.h>

#include <chrono>
#include <cmath>
#include <cstring>
#include <map>
#include <random>

#include "backend/cpu/cpu_backend.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/gpu/gpu_backend.hpp"
#include "base/error.hpp"
#include "comm/in_process.hpp"
#include "device/toolkit.hpp"
#include "engine/function.hpp"
#include "fma_peak.hpp"
#include "ops/composite.hpp"
#include "ops/contract.hpp"
#include "ops/map.hpp"
#include "ops/parameter.hpp"
#include "ops/tessellate.hpp"
#include "ops/transpose.hpp"
#include "transforms/gradients.hpp"

namespace tilewise {
namespace {

using Work = std::function<void()>;

/// The best time of each. They take turns, so that noise meets both.
std::array<double, 2> best_seconds(const std::array<Work, 2>& rivals) {
  std::array<double, 2> best = {HUGE_VAL, HUGE_VAL};
  for (int attempt = 0; attempt < 24; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    rivals[attempt % 2]();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best[attempt % 2] = std::min(best[attempt % 2], seconds.count());
  }
  return best;
}

/// Returns the first's share of the second's bandwidth, which is a plain copy's.
double compare(std::string_view name, Index bytes, const std::array<Work, 2>& rivals) {
  const auto [ours, plain] = best_seconds(rivals);
  fmt::print("{:<60} {:6.1f} GB/s    {:3.0f}% of memcpy\n", name,
             static_cast<double>(bytes) / ours / 1e9, 100 * plain / ours);
  return plain / ours;
}

Value tensor(Graph& graph, const std::string& name, const Shape& shape) {
  return variable(graph, name, {DType::f32, shape}, 0.5);
}

/// The gradient of `x`, given a stored one of `y`. What it needs of the forward pass counts too.
Value gradient_of(Value x, Value y) {
  const Value dy = tensor(y.graph(), "dy", y.shape());
  return gradients(with_gradient(y, {y}, [=](Value) { return Values{dy}; }), {x})[0];
}

class Bench {
 public:
  explicit Bench(Communicator& self) : self_(self), backend_(make_cpu_backend(threads_)) {}

  /// Returns the share of `memcpy`'s bandwidth. The bytes are those of `y` and of what it reads.
  double bandwidth(std::string_view name, Value y) {
    Runtime runtime({backend_.get()}, self_);
    Function function = function_for(runtime, y);
    const Index moved = runtime.variables.bytes() + entries(y.shape()) * size_of(y.dtype());
    const Memory source = backend_->allocate(moved / 2);
    const Memory target = backend_->allocate(moved / 2);
    std::memset(source.get(), 1, moved / 2);
    const auto copy = [&](int thread) {
      const Interval part = even_piece(moved / 2, threads_, thread);
      std::memcpy(target.get() + part.begin, source.get() + part.begin, part.size());
    };
    return compare(name, moved,
                   {[&] { function.run(nullptr); }, [&] { cpu::on_threads(threads_, copy); }});
  }

  void arithmetic(std::string_view name, Value y, double operations) {
    Runtime runtime({backend_.get()}, self_);
    Function function = function_for(runtime, y);
    const double most = threads_ * run_multiply_adds();
    const auto [ours, peak] =
        best_seconds({[&] { function.run(nullptr); },
                      [&] { cpu::on_threads(threads_, [](int) { run_multiply_adds(); }); }});
    fmt::print("{:<60} {:6.1f} GFLOP/s {:3.0f}% of a peak of {:.0f}\n", name,
               operations / ours / 1e9, 100 * operations / ours / (most / peak), most / peak / 1e9);
  }

  Communicator& self() const { return self_; }

  static Function function_for(Runtime& runtime, Value y) {
    y.graph().output(y);
    Function function(runtime, Graph(y.graph()));
    function.allocate();
    return function;
  }

 private:
  int threads_ = omp_get_max_threads();
  Communicator& self_;
  std::unique_ptr<Backend> backend_;
};

/// Five seeded shapes of about so many entries for each rank, each in a random order that is not
/// its own.
void time_permutations(double size,
                       const std::function<double(std::string_view, Value)>& bandwidth) {
  std::mt19937_64 dice(1);  // NOLINT(bugprone-random-generator-seed): runs must compare.
  std::vector<double> shares;
  for (int rank = 2; rank <= 6; ++rank) {
    for (int attempt = 0; attempt < 5; ++attempt) {
      Shape shape;
      for (int left = rank; left > 0; --left) {
        const double even = std::pow(size / static_cast<double>(entries(shape)), 1.0 / left);
        const double skew = left == 1 || attempt == 0 ? 1 : std::exp2(dice() % 201 / 100.0 - 1);
        shape.push_back(std::lround(even * skew));
      }
      Axes axes = axis_range(0, rank);
      while (std::ranges::is_sorted(axes)) std::ranges::shuffle(axes, dice);
      Graph graph;
      shares.push_back(
          bandwidth(fmt::format("permute {} by {}", format_shape(shape), fmt::join(axes, "")),
                    transpose(tensor(graph, "x", shape), axes)));
    }
  }
  std::ranges::sort(shares);
  fmt::print("permutes: least {:.0f}%, median {:.0f}%, most {:.0f}% of memcpy\n",
             100 * shares.front(), 100 * shares[shares.size() / 2], 100 * shares.back());
}

void permutations(Bench& bench) {
  time_permutations(0x1p24, std::bind_front(&Bench::bandwidth, &bench));
}

void gpu_permutations(Bench& bench) {
  Notices notices;
  const auto driver = gpu::load_toolkit().open(0, {});
  gpu::Compiler compiler(gpu::load_toolkit(), driver->card().architecture, notices);
  const auto backend = gpu::make_backend({}, *driver, compiler, notices);
  const auto host = make_cpu_backend(1);
  const Gpu card{*driver, bench.self()};
  // The default is ten times a large card's cache.
  const char* mebibytes = std::getenv("TILEWISE_BENCH_MIB");
  time_permutations((mebibytes == nullptr ? 512 : std::stod(mebibytes)) * 0x1p18,
                    [&](std::string_view name, Value y) {
                      y.graph().origins[0].device = Device::gpu;
                      Runtime runtime({host.get(), backend.get()}, bench.self(), &card);
                      Function function = Bench::function_for(runtime, y);
                      const Index bytes = runtime.variables.bytes();
                      const Memory copies = backend->allocate(2 * round_up(bytes, 256));
                      const auto ours = [&] {
                        function.run(nullptr);
                        driver->finish();
                      };
                      return compare(name, 2 * bytes, {ours, [&] {
                                                         driver->copy_now(
                                                             copies.get() + round_up(bytes, 256),
                                                             copies.get(), bytes);
                                                       }});
                    });
}

void streams(Bench& bench) {
  const Shape large = {64, 512, 512};
  const auto tiled = [&](Value x) { return tessellate(x, large); };
  const struct {
    const char* name;
    Shape shape;
    std::function<Value(Value)> build;
  } cases[] = {
      {"tessellate 64x100x100 to 64x512x512", {64, 100, 100}, tiled},
      {"tessellate 5x7x3 to 64x512x512", {5, 7, 3}, tiled},
      {"tessellate 32x256x512 to 64x512x512", {32, 256, 512}, tiled},
      {"Scale, AddConstant, Abs, Sqrt", large,
       [](Value x) { return map("Sqrt", {map("Abs", {x * 2 + 1})}); }},
      {"Scale, AddConstant, LeakyRelu, Square", large,
       [](Value x) { return square(map("LeakyRelu", {x * 2 + 1, 0.3})); }},
      {"Scale, Sigmoid, Square", large, [](Value x) { return square(map("Sigmoid", {x * 2})); }},
      {"Gelu", large, [](Value x) { return map("Gelu", {x}); }},
  };
  for (const auto& [name, shape, build] : cases) {
    for (const bool is_backward : {false, true}) {
      Graph graph;
      const Value x = tensor(graph, "x", shape);
      const Value y = build(x);
      bench.bandwidth(fmt::format("{}, {}", name, is_backward ? "backward" : "forward"),
                      is_backward ? gradient_of(x, y) : y);
    }
  }
}

void products(Bench& bench) {
  const struct {
    const char* name;
    Shape extents;
    Contract::Labels labels;
  } cases[] = {
      {"matmul 4 of 1024x1024", {4, 1024, 1024, 1024}, {{{0, 1, 3}, {0, 3, 2}, {0, 1, 2}}}},
      {"matmul 2048x2048", {1, 2048, 2048, 2048}, {{{0, 1, 3}, {0, 3, 2}, {0, 1, 2}}}},
      {"channel-wise 8x256x1024 to 1024", {8, 256, 1024, 1024}, {{{0, 1, 3}, {2, 3}, {0, 1, 2}}}},
  };
  constexpr std::array passes = {"first gradient", "second gradient", "forward"};
  for (const auto& [name, extents, labels] : cases) {
    for (const int result : {2, 0, 1}) {
      const Axes& a = labels[result == 0 ? 2 : 0];
      const Axes& b = labels[result == 1 ? 2 : 1];
      Graph graph;
      bench.arithmetic(fmt::format("{}, {}", name, passes[result]),
                       contract(tensor(graph, "a", select(extents, a)), a,
                                tensor(graph, "b", select(extents, b)), b, labels[result]),
                       2 * static_cast<double>(entries(extents)));
    }
  }
}

}  // namespace
}  // namespace tilewise

int main(int argc, char** argv) {
  using namespace tilewise;
  const std::map<std::string, void (*)(Bench&)> jobs = {{"permute", permutations},
                                                        {"gpu-permute", gpu_permutations},
                                                        {"product", products},
                                                        {"stream", streams}};
  std::vector<std::string> names(argv + 1, argv + argc);
  if (names.empty()) names = {"permute", "stream", "product"};
  for (const std::string& name : names) {
    if (!jobs.contains(name)) {
      fmt::print(stderr,
                 "error: there is no job '{}'. Use permute, stream, product or gpu-permute.\n",
                 name);
      return 2;
    }
  }
  try {
    run_in_process(1, [&](Communicator& self) {
      Bench bench(self);
      for (const std::string& name : names) jobs.at(name)(bench);
    });
  } catch (const InputError& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 2;
  }
}
