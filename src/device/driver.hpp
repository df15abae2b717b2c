#pragma once

#include <functional>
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

/// Kernels and libraries may access a tensor's first entries this many bytes at a time.
inline constexpr int tensor_alignment = 16;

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

/// One way in which the library can run a convolution.
struct ConvolutionPlan {
  Launch launch;
  /// cuDNN's number for it, within its pass.
  int engine;
};

/// The engine that takes any convolution, and uses no fast algorithm.
inline constexpr int generic_engine = 0;

/// The handle of another library's stream on the same GPU. 0 is the default stream.
using ForeignStream = std::uintptr_t;

/// Memory from another library's caching allocator. Earlier work on `stream` may still use it.
struct Block {
  Memory memory;
  ForeignStream stream;
};
/// It throws if the GPU with that index is out of memory.
using Allocator = std::function<Block(int gpu, Index bytes)>;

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
  Index bytes;
};

/// One GPU, for one thread at a time. No call changes the thread's current device.
///
/// While a group exists, a wait throws if the group fails, or after TILEWISE_GPU_TIMEOUT seconds.
/// No group can be used after that.
class Driver : public Interface {
 public:
  virtual Card card() const = 0;
  virtual Index free_bytes() const = 0;
  /// Returns null if out of memory.
  virtual Memory allocate(Index bytes) = 0;
  /// Page-locked host memory, for asynchronous copies. Returns null if out of memory.
  virtual Memory allocate_pinned(Index bytes) = 0;

  /// Either address may be on the host or any GPU. Pageable memory is read before this returns.
  virtual void copy(Stream stream, std::byte* target, const std::byte* source, Index bytes) = 0;
  /// The same on the compute stream, for rows of `bytes` bytes that start a pitch apart.
  virtual void copy_rows(std::byte* target, Index target_pitch, const std::byte* source,
                         Index source_pitch, Index bytes, Index rows) = 0;
  virtual void fill(std::byte* target, std::byte value, Index bytes) = 0;
  /// Waits for the compute stream.
  virtual void finish() = 0;
  virtual std::unique_ptr<Event> event() = 0;
  /// Later work on the compute stream waits for the work that `stream` has now.
  virtual void follow(ForeignStream stream) = 0;
  /// The reverse.
  virtual void lead(ForeignStream stream) = 0;

  virtual std::vector<Launch> load(const std::string& module, std::span<const Entry> entries) = 0;
  virtual Launch product(const Product& product) = 0;
  /// Up to `most` deterministic plans within the given limits, in the order of the library's
  /// heuristics.
  virtual std::vector<ConvolutionPlan> convolution(const Convolution& convolution, int most) = 0;

  /// Captures, without running it, the work that `start` enqueues on the compute stream and on
  /// streams that the compute stream waits for. The returned function replays the captured graph.
  virtual std::function<void()> record(const std::function<void()>& start) = 0;

  /// One member creates the key, and then all members call `join` with it collectively. Long waits
  /// call `poll`, which throws if another member has failed.
  virtual std::string group_key() = 0;
  virtual std::unique_ptr<Group> join(const std::string& key, int members, int place,
                                      std::function<void()> poll) = 0;

  /// A synchronous copy on the compute stream.
  void copy_now(std::byte* target, const std::byte* source, Index bytes) {
    copy(Stream::compute, target, source, bytes);
    finish();
  }
};

using tilewise::name_of;

enum class Library : std::uint8_t { driver, nvrtc, cublas, cudnn, nccl };

constexpr std::string_view name_of(Library library) {
  return std::array{"Driver", "NVRTC", "cuBLAS", "cuDNN", "NCCL"}[static_cast<int>(library)];
}

struct Binary {
  std::string code;
  /// The number of its kernels that keep some registers in memory.
  int spilling_kernels = 0;
};

/// A vendor's compiler and libraries. Each is loaded at its first use, which throws `InputError` if
/// the host lacks it.
class Toolkit : public Interface {
 public:
  /// With the file that it was loaded from.
  virtual std::string version(Library library) const = 0;
  /// The compiler's version and options. Equal strings give equal modules.
  virtual std::string compiler() const = 0;
  /// Needs no GPU, and is thread-safe.
  virtual Binary compile(const std::string& source, int architecture) const = 0;
  /// Throws if the host has none.
  virtual int gpus() const = 0;
  /// Assigns a host's GPUs to its ranks round-robin. Without an allocator, it uses CUDA's.
  virtual std::unique_ptr<Driver> open(int place_on_host, const Allocator& allocator) const = 0;
};

}  // namespace tilewise::gpu
