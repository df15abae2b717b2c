#include "cuda/libraries.hpp"

namespace tilewise::cuda {
namespace {

using gpu::Stream;
using Current = Context::Current;

/// CU_DEVICE_ATTRIBUTE_MAX_PITCH, on all GPUs.
constexpr Index greatest_pitch = (Index{1} << 31) - 1;

bool is_pageable(const std::byte* address) {
  // Unlike the call for one attribute, this gives 0 for memory that the driver does not know.
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned type = 0;
  void* result = &type;
  check(TW_DRIVER(cuPointerGetAttributes)(1, &attribute, &result, as_pointer(address)));
  return type == 0;
}

class CudaEvent final : public gpu::Event {
 public:
  explicit CudaEvent(std::shared_ptr<Context> context) : context_(std::move(context)) {
    const Current current(*context_);
    CUevent event = nullptr;
    check(TW_DRIVER(cuEventCreate)(&event, CU_EVENT_DISABLE_TIMING));
    event_ = context_->own(event, TW_DRIVER(cuEventDestroy));
  }

  void mark(Stream stream) override {
    const Current current(*context_);
    check(TW_DRIVER(cuEventRecord)(event_.get(), context_->stream(stream)));
  }
  void hold(Stream stream) override {
    const Current current(*context_);
    check(TW_DRIVER(cuStreamWaitEvent)(context_->stream(stream), event_.get(), 0));
  }
  void wait() override {
    const Current current(*context_);
    context_->wait(event_.get());
  }

 private:
  std::shared_ptr<Context> context_;
  Owned<CUevent> event_;
};

class CudaCard final : public gpu::Driver {
 public:
  explicit CudaCard(std::shared_ptr<Context> context) : context_(std::move(context)) {}

  gpu::Card card() const override {
    std::array<char, 256> name{};
    CUuuid identity{};
    std::size_t bytes = 0;
    check(TW_DRIVER(cuDeviceGetName)(name.data(), name.size(), context_->device()));
    check(TW_DRIVER(cuDeviceGetUuid_v2)(&identity, context_->device()));
    check(TW_DRIVER(cuDeviceTotalMem)(&bytes, context_->device()));
    return {
        name.data(), context_->architecture(),
        fmt::format("{:02x}", fmt::join(std::bit_cast<std::array<std::uint8_t, 16>>(identity), "")),
        static_cast<Index>(bytes)};
  }

  Index free_bytes() const override {
    const Current current(*context_);
    std::size_t available = 0;
    std::size_t total = 0;
    check(TW_DRIVER(cuMemGetInfo)(&available, &total));
    return static_cast<Index>(available);
  }

  Memory allocate(Index bytes) override {
    const Current current(*context_);
    return context_->allocate(bytes);
  }

  Memory allocate_pinned(Index bytes) override {
    const Current current(*context_);
    void* address = nullptr;
    const CUresult status = TW_DRIVER(cuMemAllocHost)(&address, bytes);
    if (status == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    check(status);
    return context_->own(static_cast<std::byte*>(address), TW_DRIVER(cuMemFreeHost));
  }

  void copy(Stream stream, std::byte* target, const std::byte* source, Index bytes) override {
    if (bytes == 0) return;
    const Current current(*context_);
    // The driver would block in such a copy, where nothing sees that NCCL has failed.
    if (is_pageable(target) || is_pageable(source)) context_->wait(context_->stream(stream));
    check(TW_DRIVER(cuMemcpyAsync)(as_pointer(target), as_pointer(source), bytes,
                                   context_->stream(stream)));
  }

  void copy_rows(std::byte* target, Index target_pitch, const std::byte* source, Index source_pitch,
                 Index bytes, Index rows) override {
    if (rows == 1 || std::max(target_pitch, source_pitch) > greatest_pitch) {
      for (Index i = 0; i < rows; ++i)
        copy(Stream::compute, target + i * target_pitch, source + i * source_pitch, bytes);
      return;
    }
    // The 2-D call may refuse pitches that the driver has not chosen.
    CUDA_MEMCPY3D box{.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                      .dstMemoryType = CU_MEMORYTYPE_UNIFIED};
    box.srcDevice = as_pointer(source);
    box.dstDevice = as_pointer(target);
    box.srcPitch = source_pitch;
    box.dstPitch = target_pitch;
    box.WidthInBytes = bytes;
    box.srcHeight = box.dstHeight = box.Height = rows;
    box.Depth = 1;
    const Current current(*context_);
    check(TW_DRIVER(cuMemcpy3DAsync)(&box, context_->stream()));
  }

  void fill(std::byte* target, std::byte value, Index bytes) override {
    if (bytes == 0) return;
    const Current current(*context_);
    check(TW_DRIVER(cuMemsetD8Async)(as_pointer(target), static_cast<unsigned char>(value), bytes,
                                     context_->stream()));
  }

  void finish() override {
    const Current current(*context_);
    context_->wait(context_->stream());
  }

  std::unique_ptr<gpu::Event> event() override { return std::make_unique<CudaEvent>(context_); }

  void follow(gpu::ForeignStream stream) override {
    const Current current(*context_);
    context_->order(as_stream(stream), context_->stream());
  }

  void lead(gpu::ForeignStream stream) override {
    const Current current(*context_);
    context_->order(context_->stream(), as_stream(stream));
  }

  std::vector<gpu::Launch> load(const std::string& binary,
                                std::span<const gpu::Entry> entries) override {
    const Current current(*context_);
    CUmodule module = nullptr;
    check(TW_DRIVER(cuModuleLoadData)(&module, binary.data()));
    const Owned<CUmodule> owner = context_->own(module, TW_DRIVER(cuModuleUnload));
    std::vector<gpu::Launch> launches;
    for (const gpu::Entry& entry : entries) {
      CUfunction kernel = nullptr;
      check(TW_DRIVER(cuModuleGetFunction)(&kernel, module, entry.name.c_str()));
      launches.emplace_back([context = context_.get(), owner, kernel,
                             blocks = entry.blocks](std::span<std::byte* const> at) {
        const Current launching(*context);
        void* parameter = static_cast<void*>(const_cast<std::byte**>(at.data()));
        check(TW_DRIVER(cuLaunchKernel)(kernel, blocks, 1, 1, gpu::block_threads, 1, 1, 0,
                                        context->stream(), &parameter, nullptr));
      });
    }
    return launches;
  }

  gpu::Launch product(const gpu::Product& product) override {
    const Current current(*context_);
    if (!products_) products_.emplace(context_);
    return products_->plan(product);
  }

  std::vector<gpu::ConvolutionPlan> convolution(const gpu::Convolution& convolution,
                                                int most) override {
    const Current current(*context_);
    if (!convolutions_) convolutions_.emplace(context_);
    return convolutions_->plan(convolution, most);
  }

  std::function<void()> record(const std::function<void()>& start) override {
    const Current current(*context_);
    CUstream stream = context_->stream();
    // Thread-local mode, since NCCL's threads keep calling CUDA during the capture.
    check(TW_DRIVER(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    CUgraph graph = nullptr;
    try {
      start();
    } catch (...) {
      // Only ends the capture. The first failure is the one to report.
      TW_DRIVER(cuStreamEndCapture)(stream, &graph);
      if (graph != nullptr) TW_DRIVER(cuGraphDestroy)(graph);
      throw;
    }
    check(TW_DRIVER(cuStreamEndCapture)(stream, &graph));
    const Owned<CUgraph> captured = own(graph, TW_DRIVER(cuGraphDestroy));
    CUgraphExec ready = nullptr;
    check(TW_DRIVER(cuGraphInstantiateWithFlags)(&ready, graph,
                                                 CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY));
    return [context = context_.get(), replay = context_->adopt(ready)] {
      const Current launching(*context);
      context->require_connected();
      check(TW_DRIVER(cuGraphLaunch)(replay->handle, context->stream()));
    };
  }

  std::string group_key() override {
    const Current current(*context_);
    return make_group_key();
  }

  std::unique_ptr<gpu::Group> join(const std::string& key, int members, int place,
                                   std::function<void()> poll) override {
    const Current current(*context_);
    return join_group(context_, key, members, place, std::move(poll));
  }

 private:
  std::shared_ptr<Context> context_;
  /// Created lazily: each takes time and memory to start, and many models need only one.
  std::optional<Products> products_;
  std::optional<Convolutions> convolutions_;
};

}  // namespace

std::unique_ptr<gpu::Driver> open_card(int index, const gpu::Allocator& allocator) {
  return std::make_unique<CudaCard>(std::make_shared<Context>(index, allocator));
}

}  // namespace tilewise::cuda
