#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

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

/// One rank's share of a node. No result's box is empty.
struct Call {
  std::shared_ptr<const Op> op;
  /// Of the whole tensors.
  NodeTypes types;
  std::vector<Layout> operands;
  std::vector<Layout> results;
  /// The iterations of the signature's loops that this rank runs.
  Box loops;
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

/// A call, ready to run again and again. It writes every entry of its results.
class Kernel {
 public:
  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

  virtual Index workspace_bytes() const { return 0; }
  virtual void run(const Addresses& at) = 0;
};

/// Memory on a back end's device.
using Memory = std::shared_ptr<std::byte>;

/// A kind of device.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  /// `operands` are the orders that the operands have now. `liked` is the order that the first
  /// result's readers would like, or empty.
  virtual Formats formats(const Op& op, const NodeTypes& types,
                          const std::vector<AxisOrder>& operands, const AxisOrder& liked) const = 0;
  virtual std::unique_ptr<Kernel> compile(const Call& call) const = 0;
  /// How long a call's arithmetic takes, in operations of a matrix product.
  virtual double work(const Call& call) const = 0;

  virtual Memory allocate(Index bytes) const = 0;
};

}  // namespace tilewise
