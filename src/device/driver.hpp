#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "base/device.hpp"
#include "base/dtype.hpp"
#include "base/reduction.hpp"
#include "base/shape.hpp"

namespace tilewise::gpu {

/// Work on one stream runs in order, and later than the call that asks for it.
enum class Stream : std::uint8_t { compute, input, messages };

/// Every generated kernel runs in blocks of this many threads.
inline constexpr int block_threads = 256;

/// The size of the key that ranks join a group with.
inline constexpr int key_bytes = 128;

/// Starts work on the compute stream, given the addresses of its tensors.
using Launch = std::function<void(std::span<std::byte* const>)>;

/// A kernel in a compiled module. Its one parameter is an array of addresses.
struct Entry {
  std::string name;
  Index blocks;
};

/// `c = a b` for each of a batch of column-major matrices. Its addresses are those of a, b and c.
struct Product {
  struct Matrix {
    DType dtype;
    bool is_transposed;
    /// The entries from one stored column to the next, and from one matrix to the next.
    Index leading;
    Index batch_stride;
  };

  Index rows;
  Index columns;
  Index depth;
  Index batch;
  std::array<Matrix, 3> matrices;
  bool allows_tf32;
};

/// One of a convolution's three passes, over 2 or 3 spatial axes. Its addresses are those of the
/// image, the filter, the output and a workspace. The tensors are dense, with channels last, and
/// start at multiples of 16 bytes.
struct Convolution {
  /// The tensor that is computed.
  int result;
  DType dtype;
  /// With the channels on axis 1.
  std::array<Shape, 3> shapes;
  Shape strides;
  Shape dilations;
  Shape low_pads;
  Shape high_pads;
  /// It adds to the result, and does not replace it.
  bool accumulates;
  bool allows_tf32;
  /// Winograd's algorithm and FFTs.
  bool allows_transforms;
  Index workspace_bytes;
};

class Interface {
 public:
  Interface() = default;
  Interface(const Interface&) = delete;
  Interface& operator=(const Interface&) = delete;
  virtual ~Interface() = default;
};

/// A point in a stream's work. One that has never been marked has been reached.
class Event : public Interface {
 public:
  virtual void mark(Stream stream) = 0;
  /// Later work on `stream` waits for the latest mark.
  virtual void hold(Stream stream) = 0;
  /// The host waits for it.
  virtual void wait() = 0;
};

/// Some ranks' GPUs, which pass messages on their streams for them. Peers count within the group.
class Group : public Interface {
 public:
  struct Letter {
    int peer;
    std::span<std::byte> bytes;
  };

  virtual void exchange(std::span<const Letter> sends, std::span<const Letter> receives) = 0;
  virtual void all_reduce(std::span<std::byte> bytes, DType dtype, Reduction reduction) = 0;
};

struct Card {
  std::string name;
  /// As in 90 for sm_90.
  int architecture;
  /// The same for all ranks that use this card, and for no others.
  std::string identity;
};

/// One GPU, for the thread that opened it. It must outlive everything that it makes.
class Driver : public Interface {
 public:
  virtual Card card() const = 0;
  virtual Index free_bytes() const = 0;
  /// Null if there is no room.
  virtual Memory allocate(Index bytes) = 0;
  /// Host memory that copies need not wait for. Null if there is no room.
  virtual Memory allocate_pinned(Index bytes) = 0;

  /// Either address may be the host's or the GPU's.
  virtual void copy(Stream stream, std::byte* target, const std::byte* source, Index bytes) = 0;
  virtual void fill(std::byte* target, std::byte value, Index bytes) = 0;
  /// Waits for the compute stream.
  virtual void finish() = 0;
  virtual std::unique_ptr<Event> event() = 0;

  virtual std::vector<Launch> load(const std::string& module, std::span<const Entry> entries) = 0;
  virtual Launch product(const Product& product) = 0;
  /// None if the library has no deterministic algorithm for it within the limits.
  virtual std::optional<Launch> convolution(const Convolution& convolution) = 0;

  /// Notes the work that `start` puts on the compute stream, and on streams that it waits for, and
  /// runs none of it. The result starts all of it at once, any number of times.
  virtual std::function<void()> record(const std::function<void()>& start) = 0;

  /// One member makes the key, and then all join with it together.
  virtual std::string group_key() = 0;
  virtual std::unique_ptr<Group> join(const std::string& key, int members, int place) = 0;

  /// A copy on the compute stream that is complete when it returns.
  void copy_now(std::byte* target, const std::byte* source, Index bytes) {
    copy(Stream::compute, target, source, bytes);
    finish();
  }
};

/// A vendor's compiler and libraries.
class Toolkit : public Interface {
 public:
  /// The compiler's version and settings. Equal ones give equal modules.
  virtual std::string compiler() const = 0;
  /// It needs no GPU, and several threads may call it at once.
  virtual std::string compile(const std::string& source, int architecture) const = 0;
  /// Ranks on one host take its GPUs in turn. It rejects a host that has none.
  virtual std::unique_ptr<Driver> open(int place_on_host) const = 0;
};

}  // namespace tilewise::gpu
