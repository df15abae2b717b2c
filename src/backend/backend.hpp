#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "backend/chain.hpp"
#include "ir/op.hpp"

namespace tilewise {

/// Every buffer starts at a multiple of this many bytes.
inline constexpr Index memory_alignment = 64;

/// The axis orders that a back end requires for a node's tensors. They depend only on global
/// shapes, so all ranks agree on them.
struct Formats {
  std::vector<AxisOrder> operands;
  std::vector<AxisOrder> results;
  /// The tensors that must be contiguous, numbered operands first and then results.
  Axes dense;

  bool is_dense(int tensor) const { return std::ranges::count(dense, tensor) > 0; }
};

/// The inputs to a back end's choice of a node's formats.
struct FormatQuery {
  const Op& op;
  const NodeTypes& types;
  /// The operands' current orders.
  const std::vector<AxisOrder>& operands;
  /// The order that the first result's consumers prefer, or empty.
  const AxisOrder& liked;
};

/// The address of the first entry of each of a call's boxes.
struct Addresses {
  std::vector<std::byte*> operands;
  std::vector<std::byte*> results;
  std::byte* workspace = nullptr;

  template <class T> const T* operand(int i = 0) const {
    return reinterpret_cast<const T*>(operands[i]);
  }
  template <class T> T* result(int i = 0) const { return reinterpret_cast<T*>(results[i]); }
};

/// A compiled call that can run repeatedly. It writes every entry of its results. On a GPU, `run`
/// only enqueues the work.
class Kernel {
 public:
  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

  virtual Index workspace_bytes() const { return 0; }
  virtual void run(const Addresses& at) = 0;
  /// On a CPU: the number of its tasks, over the most that one thread takes.
  virtual double busy_threads() const { return 1; }
  /// On a GPU: the kernels and library calls that a run enqueues, and the bytes of operands that
  /// they read more than once.
  virtual Index launches() const { return 1; }
  virtual Index reread_bytes() const { return 0; }
  /// For a chain: the relative time of each link in the last run.
  virtual std::span<const double> link_seconds() const { return {}; }
};

/// The cost model that decides whether to chain kernels. Sizes are per thread, or per block on a
/// GPU, and costs are in matmul FLOPs.
struct Caches {
  int threads = 1;
  Index near_bytes = Index{512} << 10;
  Index far_bytes = Index{4} << 20;
  /// The cost of accessing a byte in the near cache, the far cache and main memory.
  std::array<double, 3> byte_costs = {0.5, 1.5, 5};
  /// The cost of a kernel call, and of a barrier across all threads.
  double call_cost = 2e4;
  double barrier_cost = 2e5;
  Index most_slabs = 4096;
};

/// Compiles kernels and allocates memory for one kind of device.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual Formats formats(const FormatQuery& query) const = 0;
  virtual std::unique_ptr<Kernel> compile(const Call& call) const = 0;
  /// The cost of a call's arithmetic, in matmul FLOPs.
  virtual double work(const Call& call) const = 0;

  virtual Caches caches() const = 0;
  virtual bool can_run(const Chain& chain) const = 0;
  virtual std::unique_ptr<Kernel> compile(const Chain& chain) const = 0;

  /// Finishes preparing the kernels before their first run. May be slow, and may need the device.
  virtual void load(std::span<Kernel* const> /*kernels*/) const {}

  virtual Memory allocate(Index bytes) const = 0;
};

/// Each device that a graph uses needs a back end.
using Backends = PerDevice<const Backend*>;

}  // namespace tilewise
