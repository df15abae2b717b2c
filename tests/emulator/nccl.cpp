#include <nccl.h>

#include <chrono>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <thread>

#include <fmt/format.h>

#include "base/reduction.hpp"
#include "emulator/machine.hpp"

namespace tilewise::emulator {
namespace {

/// Ranks pass messages as files in a folder, whose path is the group's key.
struct Ranks {
  void send(int peer, const std::byte* bytes, Index size) {
    const std::string path = fmt::format("{}/{}-{}-{}", folder, own, peer, sent[peer]++);
    std::ofstream(path + ".part", std::ios::binary)
        .write(reinterpret_cast<const char*>(bytes), size);
    std::filesystem::rename(path + ".part", path);
  }

  void receive(int peer, std::byte* bytes, Index size) {
    const std::string path = fmt::format("{}/{}-{}-{}", folder, peer, own, received[peer]++);
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    while (!std::filesystem::exists(path)) {
      require(std::chrono::steady_clock::now() < deadline, "a message never comes");
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    require(static_cast<Index>(std::filesystem::file_size(path)) == size, "messages do not match");
    std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(bytes), size);
    std::filesystem::remove(path);
  }

  /// As in NCCL, a send ends only once its peer has come to the receive.
  void exchange(const std::vector<std::tuple<bool, int, const void*, Index>>& letters) {
    for (const bool data : {false, true}) {
      for (const auto& [is_sent, peer, address, size] : letters) {
        if (is_sent == data) send(peer, reveal(address, size), data ? size : 0);
      }
      for (const auto& [is_sent, peer, address, size] : letters) {
        if (is_sent != data) receive(peer, reveal(address, size), data ? size : 0);
      }
    }
  }

  std::string folder;
  int members;
  int own;
  std::map<int, Index> sent;
  std::map<int, Index> received;
};

Ranks* ranks_of(ncclComm_t handle) { return reinterpret_cast<Ranks*>(handle); }

/// The open group of calls.
thread_local std::vector<std::tuple<bool, int, const void*, Index>> letters;
thread_local Ranks* letter_ranks = nullptr;
thread_local cudaStream_t letter_stream = nullptr;

ncclResult_t post(bool is_sent, const void* address, size_t count, ncclDataType_t type, int peer,
                  ncclComm_t ranks, cudaStream_t stream) {
  if (type != ncclUint8 || peer < 0 || peer >= ranks_of(ranks)->members) return ncclInvalidArgument;
  letters.emplace_back(is_sent, peer, address, count);
  letter_ranks = ranks_of(ranks);
  letter_stream = stream;
  return ncclSuccess;
}

}  // namespace

extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const std::string pattern = std::filesystem::temp_directory_path() / "nccl-XXXXXX";
  *id = {};
  pattern.copy(id->internal, sizeof id->internal - 1);
  return mkdtemp(id->internal) == nullptr ? ncclSystemError : ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* ranks, int members, ncclUniqueId id, int place) {
  *ranks = reinterpret_cast<ncclComm_t>(new Ranks{id.internal, members, place});
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t ranks) {
  delete ranks_of(ranks);
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t ranks) {
  return cudaDeviceSynchronize() == cudaSuccess ? ncclCommAbort(ranks) : ncclUnhandledCudaError;
}

ncclResult_t ncclGroupStart() {
  letters.clear();
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* address, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t ranks, cudaStream_t stream) {
  return post(true, address, count, type, peer, ranks, stream);
}

ncclResult_t ncclRecv(void* address, size_t count, ncclDataType_t type, int peer, ncclComm_t ranks,
                      cudaStream_t stream) {
  return post(false, address, count, type, peer, ranks, stream);
}

ncclResult_t ncclGroupEnd() {
  count("exchanges");
  enqueue(letter_stream, [ranks = letter_ranks, all = letters] { ranks->exchange(all); });
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* source, void* target, size_t size, ncclDataType_t type,
                           ncclRedOp_t how, ncclComm_t handle, cudaStream_t stream) {
  count("all_reduces");
  const DType dtype = std::map<ncclDataType_t, DType>{
      {ncclFloat32, DType::f32},
      {ncclFloat64, DType::f64},
      {ncclInt64,
       DType::i64}}.at(type);
  const Reduction reduction = how == ncclSum ? Reduction::sum : Reduction::max;
  const auto numbers = static_cast<Index>(size);
  enqueue(stream, [=, ranks = ranks_of(handle), bytes = numbers * size_of(dtype)] {
    for (int peer = 0; peer < ranks->members; ++peer)
      ranks->send(peer, reveal(source, bytes), bytes);
    std::byte* total = reveal(target, bytes);
    std::vector<std::byte> terms(bytes);
    for (int peer = 0; peer < ranks->members; ++peer) {
      ranks->receive(peer, peer == 0 ? total : terms.data(), bytes);
      with_any_type(dtype, [&]<class T>() {
        T* const totals = reinterpret_cast<T*>(total);
        for (Index i = 0; i < numbers && peer > 0; ++i)
          totals[i] = combine(reduction, totals[i], reinterpret_cast<const T*>(terms.data())[i]);
      });
    }
  });
  return ncclSuccess;
}
}

}  // namespace tilewise::emulator
