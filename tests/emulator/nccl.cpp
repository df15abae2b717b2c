#include <nccl.h>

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

/// The label of a call that was not captured. Captured calls count up from 1.
constexpr Index eager = 0;
/// After so many messages, a planted fault of the network strikes.
constexpr Index sound_messages = 12;

/// Ranks pass messages as files in a folder, whose path is the group's key. Each begins with the
/// label of its call.
struct Ranks {
  Index label(const std::string& kind, int peer) {
    return is_capturing() ? ++captured[{kind, peer}] : eager;
  }

  bool is_cut() const {
    return (has_fault("network_error") || has_fault("silent_network")) && arrived >= sound_messages;
  }

  void send(int peer, Index label, const std::byte* bytes, Index size) {
    if (is_aborted) return;
    const std::string path = fmt::format("{}/{}-{}-{}", folder, own, peer, sent[peer]++);
    std::ofstream(path + ".part", std::ios::binary)
        .write(reinterpret_cast<const char*>(&label), sizeof label)
        .write(reinterpret_cast<const char*>(bytes), size);
    std::filesystem::rename(path + ".part", path);
  }

  /// Returns false until the message has come. An abort ends the wait.
  bool receive(int peer, Index label, std::byte* bytes, Index size) {
    const std::string path = fmt::format("{}/{}-{}-{}", folder, peer, own, received[peer]);
    if (is_aborted || is_cut() || !std::filesystem::exists(path)) return is_aborted;
    Index theirs = 0;
    require(std::filesystem::file_size(path) == size + sizeof label, "messages do not match");
    std::ifstream(path, std::ios::binary)
        .read(reinterpret_cast<char*>(&theirs), sizeof theirs)
        .read(reinterpret_cast<char*>(bytes), size);
    require(theirs == label, "ranks do not run a call from the same capture");
    std::filesystem::remove(path);
    ++received[peer];
    ++arrived;
    return true;
  }

  std::string folder;
  int members;
  int own;
  int gpu = current_gpu();
  bool is_aborted = false;
  Index arrived = 0;
  std::map<int, Index> sent;
  std::map<int, Index> received;
  std::map<std::pair<std::string, int>, Index> captured;
};

/// A GPU goes on while its host does something else, such as waiting for another host.
struct Progress {
  std::jthread thread{[](const std::stop_token& stop) {
    for (int naps = 1; !stop.stop_requested(); ++naps) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      if (naps % 50 == 0) run_all_streams();
    }
  }};
};

struct Communicator {
  std::shared_ptr<Ranks> ranks;
  std::unique_ptr<Progress> progress;
};

const std::shared_ptr<Ranks>& ranks_of(ncclComm_t handle) {
  return reinterpret_cast<Communicator*>(handle)->ranks;
}

struct Letter {
  bool is_sent;
  int peer;
  const void* address;
  Index size;
  Index label;
  std::shared_ptr<Ranks> ranks;
  cudaStream_t stream;
};

/// The open group of calls.
thread_local std::vector<Letter> letters;

ncclResult_t post(bool is_sent, const void* address, size_t count, ncclDataType_t type, int peer,
                  ncclComm_t handle, cudaStream_t stream) {
  const std::shared_ptr<Ranks>& ranks = ranks_of(handle);
  if (type != ncclUint8 || peer < 0 || peer >= ranks->members || gpu_of(address) != ranks->gpu)
    return ncclInvalidArgument;
  letters.push_back({is_sent, peer, address, static_cast<Index>(count),
                     ranks->label(is_sent ? "send" : "receive", peer), ranks, stream});
  return ncclSuccess;
}

/// As in NCCL, a send ends only once its peer has come to the receive, which says so first.
void enqueue_letter(const Letter& letter, bool has_data) {
  enqueue_until(letter.stream, [letter, has_data] {
    const auto& [is_sent, peer, address, bytes, label, ranks, stream] = letter;
    const Index size = has_data ? bytes : 0;
    std::vector<std::byte> lost(size);
    if (is_sent != has_data)
      return ranks->receive(peer, label,
                            has_fault("lost_halo") ? lost.data() : reveal(address, size), size);
    ranks->send(peer, label, reveal(address, size), size);
    return true;
  });
}

}  // namespace

extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const std::string pattern = std::filesystem::temp_directory_path() / "nccl-XXXXXX";
  *id = {};
  pattern.copy(id->internal, sizeof id->internal - 1);
  return mkdtemp(id->internal) == nullptr ? ncclSystemError : ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int members, ncclUniqueId id, int place) {
  const auto claim = std::filesystem::path(id.internal) / fmt::format("gpu{}", current_gpu());
  if (!std::filesystem::create_directory(claim)) return ncclInvalidUsage;
  *handle = reinterpret_cast<ncclComm_t>(new Communicator{
      std::make_shared<Ranks>(id.internal, members, place), std::make_unique<Progress>()});
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* state) {
  const auto lock = lock_machine();
  *state = has_fault("network_error") && ranks_of(handle)->is_cut() ? ncclRemoteError : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  count("aborts");
  const std::unique_ptr<Communicator> ended(reinterpret_cast<Communicator*>(handle));
  const auto lock = lock_machine();
  ended->ranks->is_aborted = true;
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  const std::unique_ptr<Communicator> ended(reinterpret_cast<Communicator*>(handle));
  require(ended->ranks.use_count() == 1, "NCCL would hang: work or a graph has its communicator");
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() { return ncclSuccess; }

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
  if (has_fault("idle")) letters.clear();
  for (const bool has_data : {false, true}) {
    for (const bool writes_file : {true, false}) {
      for (const Letter& letter : letters) {
        if ((letter.is_sent == has_data) == writes_file) enqueue_letter(letter, has_data);
      }
    }
  }
  letters.clear();
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* source, void* target, size_t size, ncclDataType_t type,
                           ncclRedOp_t how, ncclComm_t handle, cudaStream_t stream) {
  count("all_reduces");
  if (has_fault("idle")) return ncclSuccess;
  static const std::map<ncclDataType_t, DType> types = {
      {ncclFloat32, DType::f32}, {ncclFloat64, DType::f64}, {ncclInt64, DType::i64}};
  const std::shared_ptr<Ranks>& ranks = ranks_of(handle);
  if (gpu_of(target) != ranks->gpu) return ncclInvalidArgument;
  const DType dtype = types.at(type);
  const Reduction reduction = how == ncclSum ? Reduction::sum : Reduction::max;
  const auto numbers = static_cast<Index>(size);
  const Index bytes = numbers * size_of(dtype);
  const Index label = ranks->label("all-reduce", 0);
  for (int peer = 0; peer < ranks->members; ++peer)
    enqueue(stream, [=] { ranks->send(peer, label, reveal(source, bytes), bytes); });
  for (int peer = 0; peer < ranks->members; ++peer) {
    enqueue_until(stream, [=] {
      std::vector<std::byte> terms(bytes);
      if (!ranks->receive(peer, label, terms.data(), bytes)) return false;
      with_any_type(dtype, [&]<class T>() {
        T* const totals = reinterpret_cast<T*>(reveal(target, bytes));
        const T* const own = reinterpret_cast<const T*>(terms.data());
        for (Index i = 0; i < numbers; ++i)
          totals[i] = peer == 0 ? own[i] : combine(reduction, totals[i], own[i]);
      });
      return true;
    });
  }
  return ncclSuccess;
}
}

}  // namespace tilewise::emulator
