#include "cuda/libraries.hpp"

namespace tilewise::cuda {
namespace {

using gpu::Stream;

class Streams {
 public:
  Streams() {
    int lowest = 0;
    int highest = 0;
    check(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    for (const Stream which : {Stream::compute, Stream::input, Stream::messages}) {
      cudaStream_t stream = nullptr;
      // Other ranks wait for messages, so messages must not queue behind a kernel's blocks.
      check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking,
                                         which == Stream::messages ? highest : lowest));
      streams_[static_cast<int>(which)] = own(stream, cudaStreamDestroy);
    }
  }

  cudaStream_t operator[](Stream which) const { return streams_[static_cast<int>(which)].get(); }

 private:
  std::array<Owned<cudaStream_t>, 3> streams_;
};

class CudaEvent final : public gpu::Event {
 public:
  explicit CudaEvent(const Streams& streams) : streams_(streams) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    event_ = own(event, cudaEventDestroy);
  }

  void mark(Stream stream) override { check(cudaEventRecord(event_.get(), streams_[stream])); }
  void hold(Stream stream) override {
    check(cudaStreamWaitEvent(streams_[stream], event_.get(), 0));
  }
  void wait() override { check(cudaEventSynchronize(event_.get())); }

 private:
  const Streams& streams_;
  Owned<cudaEvent_t> event_;
};

/// Synchronizes first, since queued work may still use the handle.
template <class Handle> auto when_idle(cudaError_t (*destroy)(Handle)) {
  return [destroy](Handle handle) {
    check(cudaDeviceSynchronize());
    return destroy(handle);
  };
}

Memory as_memory(cudaError_t status, void* address, cudaError_t (*release)(void*)) {
  if (status == cudaErrorMemoryAllocation) {
    // Clear the error, or the libraries would report it again.
    static_cast<void>(cudaGetLastError());
    return nullptr;
  }
  check(status);
  return std::static_pointer_cast<std::byte>(own(address, when_idle(release)));
}

class CudaCard final : public gpu::Driver {
 public:
  /// `card` must be the thread's current CUDA device.
  explicit CudaCard(gpu::Card card) : card_(std::move(card)) {}

  gpu::Card card() const override { return card_; }

  Index free_bytes() const override {
    std::size_t available = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&available, &total));
    return static_cast<Index>(available);
  }

  Memory allocate(Index bytes) override {
    void* address = nullptr;
    const cudaError_t status = cudaMalloc(&address, bytes);
    return as_memory(status, address, cudaFree);
  }

  Memory allocate_pinned(Index bytes) override {
    void* address = nullptr;
    const cudaError_t status = cudaMallocHost(&address, bytes);
    return as_memory(status, address, cudaFreeHost);
  }

  void copy(Stream stream, std::byte* target, const std::byte* source, Index bytes) override {
    check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, streams_[stream]));
  }

  void fill(std::byte* target, std::byte value, Index bytes) override {
    if (bytes > 0) check(cudaMemsetAsync(target, static_cast<int>(value), bytes, compute()));
  }

  void finish() override { check(cudaStreamSynchronize(compute())); }
  std::unique_ptr<gpu::Event> event() override { return std::make_unique<CudaEvent>(streams_); }

  std::vector<gpu::Launch> load(const std::string& module,
                                std::span<const gpu::Entry> entries) override {
    cudaLibrary_t library = nullptr;
    check(cudaLibraryLoadData(&library, module.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    const Owned<cudaLibrary_t> owner = own(library, when_idle(cudaLibraryUnload));
    std::vector<gpu::Launch> launches;
    for (const gpu::Entry& entry : entries) {
      cudaKernel_t kernel = nullptr;
      check(cudaLibraryGetKernel(&kernel, library, entry.name.c_str()));
      launches.emplace_back([owner, kernel, grid = dim3(entry.blocks),
                             stream = compute()](std::span<std::byte* const> at) {
        void* parameter = static_cast<void*>(const_cast<std::byte**>(at.data()));
        check(cudaLaunchKernel(kernel, grid, dim3(gpu::block_threads), &parameter, 0, stream));
      });
    }
    return launches;
  }

  gpu::Launch product(const gpu::Product& product) override {
    if (!products_) products_.emplace(compute());
    return products_->plan(product);
  }

  std::optional<gpu::Launch> convolution(const gpu::Convolution& convolution) override {
    if (!convolutions_) convolutions_.emplace(compute());
    return convolutions_->plan(convolution);
  }

  std::function<void()> record(const std::function<void()>& start) override {
    // Thread-local mode, since NCCL's threads keep calling CUDA during the capture.
    check(cudaStreamBeginCapture(compute(), cudaStreamCaptureModeThreadLocal));
    cudaGraph_t graph = nullptr;
    try {
      start();
    } catch (...) {
      // Only ends the capture. The first failure is the one to report.
      static_cast<void>(cudaStreamEndCapture(compute(), &graph));
      throw;
    }
    check(cudaStreamEndCapture(compute(), &graph));
    const Owned<cudaGraph_t> captured = own(graph, cudaGraphDestroy);
    cudaGraphExec_t ready = nullptr;
    check(cudaGraphInstantiate(&ready, graph, cudaGraphInstantiateFlagUseNodePriority));
    return [replay = own(ready, when_idle(cudaGraphExecDestroy)), stream = compute()] {
      check(cudaGraphLaunch(replay.get(), stream));
    };
  }

  std::string group_key() override { return make_group_key(); }

  std::unique_ptr<gpu::Group> join(const std::string& key, int members, int place) override {
    return join_group(key, members, place, streams_[Stream::messages]);
  }

 private:
  cudaStream_t compute() const { return streams_[Stream::compute]; }

  gpu::Card card_;
  Streams streams_;
  /// Created lazily: each takes time and memory to start, and many models need only one.
  std::optional<Products> products_;
  std::optional<Convolutions> convolutions_;
};

}  // namespace

std::unique_ptr<gpu::Driver> open_card(int index) {
  const cudaError_t status = cudaSetDevice(index);
  if (status == cudaErrorDevicesUnavailable) {
    reject(
        "GPU {} is taken by another process, and does not allow sharing. Start one rank for each "
        "GPU.",
        index);
  }
  check(status);
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index));
  return std::make_unique<CudaCard>(
      gpu::Card{properties.name,
                10 * properties.major + properties.minor,
                {properties.uuid.bytes, sizeof properties.uuid.bytes}});
}

}  // namespace tilewise::cuda
