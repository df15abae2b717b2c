#include "comm/mpi.hpp"

#include <mpi.h>

#include <chrono>
#include <cstdlib>
#include <map>
#include <numeric>
#include <thread>

#include "base/error.hpp"
#include "comm/mpi_bulk.hpp"

namespace tilewise {
namespace {

using namespace std::chrono_literals;

/// MPI 3 counts in `int`, so larger messages are sent in pieces.
constexpr std::size_t max_message_bytes = std::size_t{1} << 30;

template <class Visit> void for_each_piece(std::span<std::byte> bytes, Visit visit) {
  for (std::size_t done = 0; done < bytes.size(); done += max_message_bytes) {
    visit(bytes.data() + done, static_cast<int>(std::min(max_message_bytes, bytes.size() - done)));
  }
}

class BulkAllReduce final : public Communication {
 public:
  BulkAllReduce(BulkQueue& queue, const Combination& whole) : queue_(queue), whole_(whole) {}

  void start() override { ticket_ = queue_.add(whole_); }
  void wait() override {
    while (queue_.finished() < ticket_) queue_.advance();
  }

 private:
  BulkQueue& queue_;
  Combination whole_;
  Index ticket_ = 0;
};

/// Requests that `post` starts all at once. MPI's default error handler ends the job if one fails.
class Requests final : public Communication {
 public:
  using Post = std::function<void(std::vector<MPI_Request>&)>;

  Requests(BulkQueue& queue, int& in_flight, Post post)
      : queue_(queue), in_flight_(in_flight), post_(std::move(post)) {}

  void start() override {
    requests_.clear();
    post_(requests_);
    ++in_flight_;
  }

  void wait() override {
    for (int done = 0; done == 0; queue_.advance()) {
      MPI_Testall(count_of(requests_), requests_.data(), &done, MPI_STATUSES_IGNORE);
    }
    --in_flight_;
  }

 private:
  BulkQueue& queue_;
  int& in_flight_;
  Post post_;
  std::vector<MPI_Request> requests_;
};

/// Polls until `holds` returns true or the timeout expires.
bool becomes_true(std::chrono::seconds patience, const std::function<bool()>& holds) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

class World final : public MpiCommunicator {
 public:
  World() {
    int provided = 0;
    if (owns_mpi_) MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    // The embedding program may have its own messages in flight.
    MPI_Comm_dup(MPI_COMM_WORLD, &everyone_);
    groups_[{axis_range(0, size_), false}] = everyone_;
    // mpi4py sets MPI_ERRORS_RETURN, which the duplicate inherits.
    MPI_Comm_set_errhandler(everyone_, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_dup(everyone_, &failures_);
    MPI_Comm_dup(everyone_, &messages_);
  }
  ~World() override {
    if (owns_mpi_ && mpi_is_running()) MPI_Finalize();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::unique_ptr<Communication> exchange(std::vector<Message> sends,
                                          std::vector<Message> receives) override {
    return std::make_unique<Requests>(
        bulk_, in_flight_, [=, this](std::vector<MPI_Request>& requests) {
          for (const Message& message : receives) {
            for_each_piece(message.bytes, [&](std::byte* data, int size) {
              MPI_Irecv(data, size, MPI_BYTE, message.peer, 0, messages_, &requests.emplace_back());
            });
          }
          for (const Message& message : sends) {
            for_each_piece(message.bytes, [&](std::byte* data, int size) {
              MPI_Isend(data, size, MPI_BYTE, message.peer, 0, messages_, &requests.emplace_back());
            });
          }
        });
  }

  std::unique_ptr<Communication> all_reduce(const std::vector<int>& group,
                                            std::span<std::byte> bytes, DType dtype,
                                            Reduction reduction) override {
    const bool is_bulk = bytes.size() > BulkQueue::piece_bytes;
    const Combination whole{bytes, dtype, reduction, communicator_of(group, is_bulk)};
    if (is_bulk) return std::make_unique<BulkAllReduce>(bulk_, whole);
    return std::make_unique<Requests>(
        bulk_, in_flight_,
        [whole](std::vector<MPI_Request>& requests) { whole.post(requests.emplace_back()); });
  }

  void poll() override {
    bulk_.advance();
    if (in_flight_ > 0) has_message(messages_);
  }

  std::pair<std::vector<std::vector<int>>, int> gather_on_host(
      const std::vector<int>& numbers) override {
    MPI_Comm host = MPI_COMM_NULL;
    MPI_Comm_split_type(everyone_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &host);
    int place = 0;
    int neighbours = 0;
    MPI_Comm_rank(host, &place);
    MPI_Comm_size(host, &neighbours);
    std::vector<std::vector<int>> gathered(neighbours, numbers);
    for (int root = 0; root < neighbours; ++root) {
      int count = count_of(numbers);
      MPI_Bcast(&count, 1, MPI_INT, root, host);
      gathered[root].resize(count);
      MPI_Bcast(gathered[root].data(), count, MPI_INT, root, host);
    }
    MPI_Comm_free(&host);
    return {gathered, place};
  }

  bool fail(int status, const std::function<void()>& report) override {
    // Notify the higher ranks, so that only the lowest failed rank reports.
    std::vector<MPI_Request> notices(size_ - rank_ - 1);
    for (int i = 0; i < count_of(notices); ++i) {
      MPI_Isend(nullptr, 0, MPI_BYTE, rank_ + 1 + i, 0, failures_, &notices[i]);
    }
    MPI_Request everyone = MPI_REQUEST_NULL;
    MPI_Ibarrier(failures_, &everyone);
    const auto all_failed = [&] {
      int done = 0;
      MPI_Test(&everyone, &done, MPI_STATUS_IGNORE);
      return done != 0;
    };

    bool has_reported = false;
    if (!becomes_true(2s, all_failed)) {
      has_reported = !has_message(failures_);
      if (has_reported) report();
      // Allow time for the launcher to forward the report, or for the lower rank to print it.
      if (!becomes_true(has_reported ? 1s : 10s, all_failed)) abort_mpi_job(status);
    }
    for (int lower = 0; lower < rank_; ++lower) {
      MPI_Recv(nullptr, 0, MPI_BYTE, lower, 0, failures_, MPI_STATUS_IGNORE);
    }
    MPI_Waitall(count_of(notices), notices.data(), MPI_STATUSES_IGNORE);
    int reports = has_reported ? 1 : 0;
    MPI_Allreduce(MPI_IN_PLACE, &reports, 1, MPI_INT, MPI_SUM, failures_);
    return reports == 0 && rank_ == 0;
  }

  void start_afresh(const std::function<void()>& report) override {
    int busy = in_flight_ > 0 || !bulk_.is_idle() ? 1 : 0;
    MPI_Allreduce(MPI_IN_PLACE, &busy, 1, MPI_INT, MPI_MAX, failures_);
    if (busy == 0) {
      MPI_Comm_dup(failures_, &messages_);
      return;
    }
    report();
    // Allow time for the launcher to forward the report.
    std::this_thread::sleep_for(1s);
    abort_mpi_job(1);
  }

 private:
  static bool has_message(MPI_Comm communicator) {
    int found = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, communicator, &found, MPI_STATUS_IGNORE);
    return found != 0;
  }

  /// Only the group's members take part in creating the communicator. Bulk all-reduces have a
  /// separate one, so that small all-reduces can overtake them.
  MPI_Comm communicator_of(const std::vector<int>& ranks, bool is_bulk) {
    const auto [entry, is_new] = groups_.try_emplace({ranks, is_bulk}, MPI_COMM_NULL);
    if (is_new) {
      MPI_Group world = MPI_GROUP_NULL;
      MPI_Group members = MPI_GROUP_NULL;
      MPI_Comm_group(everyone_, &world);
      MPI_Group_incl(world, count_of(ranks), ranks.data(), &members);
      MPI_Comm_create_group(everyone_, members, 0, &entry->second);
      MPI_Group_free(&members);
      MPI_Group_free(&world);
    }
    return entry->second;
  }

  bool owns_mpi_ = !mpi_is_running();
  int rank_ = 0;
  int size_ = 1;
  int in_flight_ = 0;
  MPI_Comm everyone_ = MPI_COMM_NULL;
  MPI_Comm messages_ = MPI_COMM_NULL;
  MPI_Comm failures_ = MPI_COMM_NULL;
  std::map<std::pair<std::vector<int>, bool>, MPI_Comm> groups_;
  BulkQueue bulk_;
};

}  // namespace

bool mpi_is_running() {
  int has_begun = 0;
  int has_ended = 0;
  MPI_Initialized(&has_begun);
  MPI_Finalized(&has_ended);
  return has_begun != 0 && has_ended == 0;
}

void abort_mpi_job(int status) {
  MPI_Abort(MPI_COMM_WORLD, status);
  std::_Exit(status);
}

std::unique_ptr<MpiCommunicator> MpiCommunicator::create() { return std::make_unique<World>(); }

std::string mpi_version() {
  std::string text(MPI_MAX_LIBRARY_VERSION_STRING, '\0');
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  return text.substr(0, text.find_first_of(std::string_view(",\n\0", 3)));
}

}  // namespace tilewise
