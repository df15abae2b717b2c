#include <cstring>

#include "cuda/libraries.hpp"

namespace tilewise::cuda {
namespace {

static_assert(sizeof(ncclUniqueId) == gpu::key_bytes);

class NcclGroup final : public gpu::Group {
 public:
  NcclGroup(std::shared_ptr<Context> context, std::shared_ptr<Context::Communicator> ranks)
      : context_(std::move(context)),
        ranks_(std::move(ranks)),
        stream_(context_->stream(gpu::Stream::messages)) {}

  void exchange(std::span<const Letter> sends, std::span<const Letter> receives) override {
    const Context::Current current(*context_);
    context_->require_connected();
    check(TW_NCCL(ncclGroupStart)());
    for (const auto& [peer, bytes] : sends)
      check(
          TW_NCCL(ncclSend)(bytes.data(), bytes.size(), ncclUint8, peer, ranks_->handle, stream_));
    for (const auto& [peer, bytes] : receives)
      check(
          TW_NCCL(ncclRecv)(bytes.data(), bytes.size(), ncclUint8, peer, ranks_->handle, stream_));
    check(TW_NCCL(ncclGroupEnd)());
  }

  void all_reduce(std::span<std::byte> bytes, DType dtype, Reduction reduction) override {
    const Context::Current current(*context_);
    context_->require_connected();
    const ncclDataType_t floats = dtype == DType::f64 ? ncclFloat64 : ncclFloat32;
    check(TW_NCCL(ncclAllReduce)(bytes.data(), bytes.data(), bytes.size() / size_of(dtype),
                                 dtype == DType::i64 ? ncclInt64 : floats,
                                 reduction == Reduction::sum ? ncclSum : ncclMax, ranks_->handle,
                                 stream_));
  }

 private:
  std::shared_ptr<Context> context_;
  std::shared_ptr<Context::Communicator> ranks_;
  CUstream stream_;
};

}  // namespace

std::string make_group_key() {
  ncclUniqueId id;
  check(TW_NCCL(ncclGetUniqueId)(&id));
  return {id.internal, sizeof id};
}

std::unique_ptr<gpu::Group> join_group(std::shared_ptr<Context> context, const std::string& key,
                                       int members, int place, std::function<void()> poll) {
  ncclUniqueId id;
  std::memcpy(&id, key.data(), sizeof id);
  ncclComm_t handle = nullptr;
  check(TW_NCCL(ncclCommInitRank)(&handle, members, id, place));
  auto ranks = context->adopt(handle, std::move(poll));
  return std::make_unique<NcclGroup>(std::move(context), std::move(ranks));
}

}  // namespace tilewise::cuda
