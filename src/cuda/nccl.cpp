#include <cstring>

#include "cuda/libraries.hpp"

namespace tilewise::cuda {
namespace {

static_assert(sizeof(ncclUniqueId) == gpu::key_bytes);

class NcclGroup final : public gpu::Group {
 public:
  NcclGroup(const std::string& key, int members, int place, cudaStream_t stream) : stream_(stream) {
    ncclUniqueId id;
    std::memcpy(&id, key.data(), sizeof id);
    ncclComm_t ranks = nullptr;
    check(ncclCommInitRank(&ranks, members, id, place));
    // A rank that has failed must not wait for the others.
    ranks_ = own(ranks, [](ncclComm_t owned) {
      return std::uncaught_exceptions() > 0 ? ncclCommAbort(owned) : ncclCommDestroy(owned);
    });
  }

  void exchange(std::span<const Letter> sends, std::span<const Letter> receives) override {
    check(ncclGroupStart());
    for (const auto& [peer, bytes] : sends)
      check(ncclSend(bytes.data(), bytes.size(), ncclUint8, peer, ranks_.get(), stream_));
    for (const auto& [peer, bytes] : receives)
      check(ncclRecv(bytes.data(), bytes.size(), ncclUint8, peer, ranks_.get(), stream_));
    check(ncclGroupEnd());
  }

  void all_reduce(std::span<std::byte> bytes, DType dtype, Reduction reduction) override {
    const ncclDataType_t floats = dtype == DType::f64 ? ncclFloat64 : ncclFloat32;
    check(ncclAllReduce(bytes.data(), bytes.data(), bytes.size() / size_of(dtype),
                        dtype == DType::i64 ? ncclInt64 : floats,
                        reduction == Reduction::sum ? ncclSum : ncclMax, ranks_.get(), stream_));
  }

 private:
  cudaStream_t stream_;
  Owned<ncclComm_t> ranks_;
};

}  // namespace

std::string make_group_key() {
  ncclUniqueId id;
  check(ncclGetUniqueId(&id));
  return {id.internal, sizeof id};
}

std::unique_ptr<gpu::Group> join_group(const std::string& key, int members, int place,
                                       cudaStream_t stream) {
  return std::make_unique<NcclGroup>(key, members, place, stream);
}

}  // namespace tilewise::cuda
