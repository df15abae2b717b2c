#include "cuda/context.hpp"

#include <thread>

namespace tilewise::cuda {
namespace {

using Seconds = std::chrono::duration<double>;

/// A step ends sooner than this, so only a longer wait sleeps and asks after the other ranks.
constexpr Seconds long_wait{2};

Seconds timeout_of_waits() {
  const char* text = std::getenv("TILEWISE_GPU_TIMEOUT");
  if (text == nullptr) return std::chrono::minutes(10);
  char* end = nullptr;
  const double seconds = std::strtod(text, &end);
  if (*end != '\0' || !(seconds > 0))
    reject("TILEWISE_GPU_TIMEOUT is '{}'. Use a positive number of seconds.", text);
  return Seconds(seconds);
}

}  // namespace

Context::Current::Current(const Context& context) {
  check(TW_DRIVER(cuCtxPushCurrent)(context.handle_.get()));
}

Context::Current::~Current() {
  try {
    check(TW_DRIVER(cuCtxPopCurrent)(nullptr));
  } catch (const std::exception& failure) {
    report_late(failure);
  }
}

Context::Context(int index, gpu::Allocator allocator)
    : index_(index), allocator_(std::move(allocator)), timeout_(timeout_of_waits()) {
  check(TW_DRIVER(cuDeviceGet)(&device_, index));
  for (const CUdevice_attribute digit : {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                                         CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR}) {
    int value = 0;
    check(TW_DRIVER(cuDeviceGetAttribute)(&value, digit, device_));
    architecture_ = 10 * architecture_ + value;
  }
  CUcontext primary = nullptr;
  const CUresult status = TW_DRIVER(cuDevicePrimaryCtxRetain)(&primary, device_);
  if (status == CUDA_ERROR_DEVICE_UNAVAILABLE)
    reject(
        "GPU {} is taken by another process, and does not allow sharing. Start one rank for each "
        "GPU.",
        index);
  check(status);
  handle_ = cuda::own(primary, [device = device_](CUcontext) {
    return TW_DRIVER(cuDevicePrimaryCtxRelease)(device);
  });
  const Current current(*this);
  int lowest = 0;
  int highest = 0;
  check(TW_DRIVER(cuCtxGetStreamPriorityRange)(&lowest, &highest));
  using enum gpu::Stream;
  for (const gpu::Stream which : {compute, input, messages}) {
    CUstream created = nullptr;
    // Other ranks wait for messages, so messages must not queue behind a kernel's blocks.
    check(TW_DRIVER(cuStreamCreateWithPriority)(&created, CU_STREAM_NON_BLOCKING,
                                                which == messages ? highest : lowest));
    streams_[static_cast<int>(which)] = cuda::own(created, TW_DRIVER(cuStreamDestroy));
  }
  CUevent event = nullptr;
  check(TW_DRIVER(cuEventCreate)(&event, CU_EVENT_DISABLE_TIMING));
  ordering_ = cuda::own(event, TW_DRIVER(cuEventDestroy));
}

Context::~Context() {
  try {
    const Current current(*this);
    drain();
    ordering_.reset();
    streams_ = {};
  } catch (const std::exception& failure) {
    report_late(failure);
  }
}

std::shared_ptr<Context::Communicator> Context::adopt(ncclComm_t handle,
                                                      std::function<void()> poll) {
  const auto place = communicators_.insert(communicators_.end(), {handle, std::move(poll)});
  return cuda::own(&*place, [self = shared_from_this(), place](Communicator* own) {
    const Current current(*self);
    // A rank that has failed must not wait for the others.
    if (std::uncaught_exceptions() > 0) self->abort_communicators("this rank has failed");
    self->drain();
    ncclComm_t left = own->handle;
    self->communicators_.erase(place);
    return left == nullptr ? ncclSuccess : TW_NCCL(ncclCommDestroy)(left);
  });
}

std::shared_ptr<Context::Graph> Context::adopt(CUgraphExec handle) {
  const auto place = graphs_.insert(graphs_.end(), {handle});
  return own(&*place, [this, place](Graph* graph) {
    CUgraphExec left = graph->handle;
    graphs_.erase(place);
    return left == nullptr ? CUDA_SUCCESS : TW_DRIVER(cuGraphExecDestroy)(left);
  });
}

Memory Context::allocate(Index bytes) {
  if (allocator_) {
    gpu::Block block = allocator_(index_, bytes);
    for (const Owned<CUstream>& each : streams_) order(as_stream(block.stream), each.get());
    return own(block.memory.get(), [block](std::byte*) { return CUDA_SUCCESS; });
  }
  CUdeviceptr address = 0;
  const CUresult status = TW_DRIVER(cuMemAlloc)(&address, bytes);
  if (status == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
  check(status);
  return own(std::bit_cast<std::byte*>(address),
             [address](std::byte*) { return TW_DRIVER(cuMemFree)(address); });
}

void Context::order(CUstream earlier, CUstream later) const {
  check(TW_DRIVER(cuEventRecord)(ordering_.get(), earlier));
  check(TW_DRIVER(cuStreamWaitEvent)(later, ordering_.get(), 0));
}

void Context::wait(CUstream stream) {
  if (communicators_.empty()) return check(TW_DRIVER(cuStreamSynchronize)(stream));
  poll_until([=] { return TW_DRIVER(cuStreamQuery)(stream); });
}

void Context::wait(CUevent event) {
  if (communicators_.empty()) return check(TW_DRIVER(cuEventSynchronize)(event));
  poll_until([=] { return TW_DRIVER(cuEventQuery)(event); });
}

void Context::poll_until(const std::function<CUresult()>& query) {
  const auto start = std::chrono::steady_clock::now();
  for (CUresult status = CUDA_ERROR_NOT_READY; status == CUDA_ERROR_NOT_READY;) {
    status = query();
    const Seconds waited = std::chrono::steady_clock::now() - start;
    try {
      if (status != CUDA_ERROR_NOT_READY) check(status);
      // After an error, NCCL's kernels may also end early, with wrong results.
      if (!abort_cause_) check_communicators(status == CUDA_SUCCESS ? Seconds() : waited);
    } catch (const std::exception& failure) {
      abort_communicators(failure.what());
      throw;
    }
    if (status == CUDA_SUCCESS) break;
    waited < long_wait ? std::this_thread::yield()
                       : std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void Context::check_communicators(Seconds waited) const {
  for (const auto& [handle, poll] : communicators_) {
    ncclResult_t state = ncclSuccess;
    check(TW_NCCL(ncclCommGetAsyncError)(handle, &state));
    if (state != ncclInProgress) check(state);
    if (waited > long_wait && poll) poll();
  }
  if (waited > timeout_)
    give_up(
        "GPU {} has waited {:g} s for NCCL. Another rank or the network may have failed. "
        "TILEWISE_GPU_TIMEOUT sets that time.",
        index_, timeout_.count());
}

void Context::abort_communicators(const std::string& cause) {
  if (abort_cause_) return;
  abort_cause_ = cause;
  // NCCL keeps a communicator for as long as a graph has its calls. `cause` is the failure to show.
  for (Graph& graph : graphs_) TW_DRIVER(cuGraphExecDestroy)(std::exchange(graph.handle, nullptr));
  for (Communicator& each : communicators_)
    TW_NCCL(ncclCommAbort)(std::exchange(each.handle, nullptr));
}

void Context::require_connected() const {
  if (abort_cause_) give_up("the GPUs are no longer connected, since {}", *abort_cause_);
}

void Context::drain() noexcept {
  try {
    if (std::uncaught_exceptions() > 0 && !communicators_.empty() &&
        TW_DRIVER(cuStreamQuery)(stream(gpu::Stream::messages)) == CUDA_ERROR_NOT_READY)
      abort_communicators("this rank has failed");
    for (const Owned<CUstream>& each : streams_) wait(each.get());
  } catch (const std::exception& failure) {
    report_late(failure);
  }
}

}  // namespace tilewise::cuda
