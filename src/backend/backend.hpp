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

/// The axis orders that a back end wants around a node. They follow from whole shapes alone, so all
/// ranks agree on them.
struct Formats {
  std::vector<AxisOrder> operands;
  std::vector<AxisOrder> results;
  /// The tensors that the kernel takes without gaps only, counting operands and then results.
  Axes dense;

  bool is_dense(int tensor) const { return std::ranges::count(dense, tensor) > 0; }
};

/// What a back end chooses a node's formats by.
struct FormatQuery {
  const Op& op;
  const NodeTypes& types;
  /// The orders that the operands have now.
  const std::vector<AxisOrder>& operands;
  /// The order that the first result's readers would like, or empty.
  const AxisOrder& liked;
};

/// Where the first entry of each of a call's boxes is.
struct Addresses {
  std::vector<std::byte*> operands;
  std::vector<std::byte*> results;
  std::byte* workspace = nullptr;

  template <class T> const T* operand(int i = 0) const {
    return reinterpret_cast<const T*>(operands[i]);
  }
  template <class T> T* result(int i = 0) const { return reinterpret_cast<T*>(results[i]); }
};

/// A call, ready to run again and again. It writes every entry of its results. On a GPU, `run` only
/// starts the work.
class Kernel {
 public:
  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

  virtual Index workspace_bytes() const { return 0; }
  virtual void run(const Addresses& at) = 0;
  /// For a chain: numbers in proportion to the time of each link in the last run.
  virtual std::span<const double> link_seconds() const { return {}; }
};

/// What decides whether a chain pays. Sizes are for each thread, which on a GPU is a block, and
/// costs are in operations of a matrix product.
struct Caches {
  int threads = 1;
  Index near_bytes = Index{512} << 10;
  Index far_bytes = Index{4} << 20;
  /// To read or write a byte in either cache, or in memory.
  std::array<double, 3> byte_costs = {0.5, 1.5, 5};
  /// To call a kernel, and to wait for all threads.
  double call_cost = 2e4;
  double barrier_cost = 2e5;
  Index most_slabs = 4096;
};

/// A kind of device.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual Formats formats(const FormatQuery& query) const = 0;
  virtual std::unique_ptr<Kernel> compile(const Call& call) const = 0;
  /// How long a call's arithmetic takes, in operations of a matrix product.
  virtual double work(const Call& call) const = 0;

  virtual Caches caches() const = 0;
  virtual bool can_run(const Chain& chain) const = 0;
  virtual std::unique_ptr<Kernel> compile(const Chain& chain) const = 0;

  /// Does what is left before some of its kernels can run. That may be slow, and need the device.
  virtual void load(std::span<Kernel* const> /*kernels*/) const {}

  virtual Memory allocate(Index bytes) const = 0;
};

/// One is needed for each device that a graph names.
using Backends = PerDevice<const Backend*>;

}  // namespace tilewise
