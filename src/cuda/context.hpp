#pragma once

#include <bit>
#include <chrono>
#include <list>
#include <optional>

#include "cuda/status.hpp"

namespace tilewise::cuda {

/// One GPU's primary context, which the runtime and so PyTorch use too, with Tilewise's streams.
/// Every handle on the GPU keeps it alive.
class Context : public std::enable_shared_from_this<Context> {
 public:
  /// Makes the context the calling thread's, and afterwards restores the one that it had.
  class Current {
   public:
    explicit Current(const Context& context);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();
  };

  /// An NCCL communicator, or a CUDA graph that may have its calls. Null after an abort.
  struct Communicator {
    ncclComm_t handle;
    std::function<void()> poll;
  };
  struct Graph {
    CUgraphExec handle;
  };

  Context(int index, gpu::Allocator allocator);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  CUdevice device() const { return device_; }
  /// As in 90 for sm_90.
  int architecture() const { return architecture_; }
  CUstream stream(gpu::Stream which = gpu::Stream::compute) const {
    return streams_[static_cast<int>(which)].get();
  }

  // The context must be current for all that follows.

  /// Its deleter makes the context current, and waits until no queued work can use the handle.
  template <class Handle, class Destroy> Owned<Handle> own(Handle handle, Destroy destroy) {
    return cuda::own(handle,
                     [self = shared_from_this(), destroy = std::move(destroy)](Handle owned) {
                       const Current current(*self);
                       self->drain();
                       return destroy(owned);
                     });
  }
  std::shared_ptr<Communicator> adopt(ncclComm_t handle, std::function<void()> poll);
  std::shared_ptr<Graph> adopt(CUgraphExec handle);

  /// Returns null if CUDA is out of memory.
  Memory allocate(Index bytes);
  /// Later work on `later` waits for the work that `earlier` has now.
  void order(CUstream earlier, CUstream later) const;

  void wait(CUstream stream);
  void wait(CUevent event);
  /// Throws if the communicators have been aborted.
  void require_connected() const;

 private:
  /// NCCL's kernels never end after a fault of the network, so this polls and does not block.
  void poll_until(const std::function<CUresult()>& query);
  void check_communicators(std::chrono::duration<double> waited) const;
  void abort_communicators(const std::string& cause);
  /// Waits for all streams, and throws nothing.
  void drain() noexcept;

  int index_;
  gpu::Allocator allocator_;
  std::chrono::duration<double> timeout_;
  CUdevice device_ = 0;
  int architecture_ = 0;
  Owned<CUcontext> handle_;
  std::array<Owned<CUstream>, 3> streams_;
  Owned<CUevent> ordering_;
  std::list<Communicator> communicators_;
  std::list<Graph> graphs_;
  std::optional<std::string> abort_cause_;
};

inline CUdeviceptr as_pointer(const std::byte* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

inline CUstream as_stream(gpu::ForeignStream stream) { return std::bit_cast<CUstream>(stream); }

}  // namespace tilewise::cuda
