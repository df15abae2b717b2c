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

/// Work on one stream runs in order, asynchronously to the host.
enum class Stream : std::uint8_t { compute, input, messages };

/// Every generated kernel runs in blocks of this many threads.
inline constexpr int block_threads = 256;

/// The size of the unique ID that ranks use to join a group.
inline constexpr int key_bytes = 128;

/// Where float arithmetic may run on tensor cores, which read 10 bits of each factor's fraction.
struct Tf32 {
  bool in_convolutions = false;
  bool in_products = false;

  bool operator==(const Tf32&) const = default;
};

/// Enqueues work on the compute stream, given the addresses of its tensors.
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
    /// The leading dimension and the batch stride, in entries.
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
  /// The index of the tensor that is computed.
  int result;
  DType dtype;
  /// With the channels on axis 1.
  std::array<Shape, 3> shapes;
  Shape strides;
  Shape dilations;
  Shape low_pads;
  Shape high_pads;
  /// If true, adds to the result instead of overwriting it.
  bool accumulates;
  bool allows_tf32;
  /// Allows Winograd and FFT algorithms.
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

/// A point in a stream's work. An event that has never been marked counts as complete.
class Event : public Interface {
 public:
  virtual void mark(Stream stream) = 0;
  /// Later work on `stream` waits for the latest mark.
  virtual void hold(Stream stream) = 0;
  /// Blocks the host until the latest mark completes.
  virtual void wait() = 0;
};

/// GPUs that communicate on their `messages` streams. Peers are numbered within the group.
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
  /// Identifies the physical GPU: equal exactly for ranks that share it.
  std::string identity;
};

/// One GPU, for the thread that opened it. The driver must outlive everything that it creates.
class Driver : public Interface {
 public:
  virtual Card card() const = 0;
  virtual Index free_bytes() const = 0;
  /// Returns null if out of memory.
  virtual Memory allocate(Index bytes) = 0;
  /// Page-locked host memory, for asynchronous copies. Returns null if out of memory.
  virtual Memory allocate_pinned(Index bytes) = 0;

  /// Either address may be on the host or the GPU.
  virtual void copy(Stream stream, std::byte* target, const std::byte* source, Index bytes) = 0;
  virtual void fill(std::byte* target, std::byte value, Index bytes) = 0;
  /// Waits for the compute stream.
  virtual void finish() = 0;
  virtual std::unique_ptr<Event> event() = 0;

  virtual std::vector<Launch> load(const std::string& module, std::span<const Entry> entries) = 0;
  virtual Launch product(const Product& product) = 0;
  /// Returns nullopt if the library has no deterministic algorithm within the given limits.
  virtual std::optional<Launch> convolution(const Convolution& convolution) = 0;

  /// Captures, without running it, the work that `start` enqueues on the compute stream and on
  /// streams that the compute stream waits for. The returned function replays the captured graph.
  virtual std::function<void()> record(const std::function<void()>& start) = 0;

  /// One member creates the key, and then all members call `join` with it collectively.
  virtual std::string group_key() = 0;
  virtual std::unique_ptr<Group> join(const std::string& key, int members, int place) = 0;

  /// A synchronous copy on the compute stream.
  void copy_now(std::byte* target, const std::byte* source, Index bytes) {
    copy(Stream::compute, target, source, bytes);
    finish();
  }
};

/// A vendor's compiler and libraries.
class Toolkit : public Interface {
 public:
  /// The compiler's version and options. Equal strings give equal modules.
  virtual std::string compiler() const = 0;
  /// Needs no GPU, and is thread-safe.
  virtual std::string compile(const std::string& source, int architecture) const = 0;
  /// Assigns a host's GPUs to its ranks round-robin. Throws if the host has no GPU.
  virtual std::unique_ptr<Driver> open(int place_on_host) const = 0;
};

}  // namespace tilewise::gpu
