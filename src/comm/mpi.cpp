#include "comm/mpi.hpp"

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
  using Post = std::function<void(std::vector<mpi::Handle>&)>;

  Requests(BulkQueue& queue, int& in_flight, Post post)
      : queue_(queue), in_flight_(in_flight), post_(std::move(post)) {}

  void start() override {
    requests_.clear();
    post_(requests_);
    ++in_flight_;
  }

  void wait() override {
    for (bool done = false; !done; queue_.advance()) done = mpi::library().test_all(requests_);
    --in_flight_;
  }

 private:
  BulkQueue& queue_;
  int& in_flight_;
  Post post_;
  std::vector<mpi::Handle> requests_;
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

bool is_running(const mpi::Library& mpi) {
  int has_begun = 0;
  int has_ended = 0;
  mpi.initialized(&has_begun);
  mpi.finalized(&has_ended);
  return has_begun != 0 && has_ended == 0;
}

class World final : public MpiCommunicator {
 public:
  World() {
    int provided = 0;
    if (owns_mpi_) mpi_.init_thread(nullptr, nullptr, mpi::thread_serialized, &provided);
    mpi_.comm_rank(mpi_.comm_world, &rank_);
    mpi_.comm_size(mpi_.comm_world, &size_);
    // The embedding program may have its own messages in flight.
    mpi_.comm_dup(mpi_.comm_world, &everyone_);
    groups_[{axis_range(0, size_), false}] = everyone_;
    // mpi4py sets MPI_ERRORS_RETURN, which the duplicate inherits.
    mpi_.comm_set_errhandler(everyone_, mpi_.errors_are_fatal);
    mpi_.comm_dup(everyone_, &failures_);
    mpi_.comm_dup(everyone_, &messages_);
  }
  ~World() override {
    if (owns_mpi_ && is_running(mpi_)) mpi_.finalize();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::unique_ptr<Communication> exchange(std::vector<Message> sends,
                                          std::vector<Message> receives) override {
    return std::make_unique<Requests>(
        bulk_, in_flight_, [=, this](std::vector<mpi::Handle>& requests) {
          for (const Message& message : receives) {
            for_each_piece(message.bytes, [&](std::byte* data, int size) {
              mpi_.irecv(data, size, mpi_.byte, message.peer, 0, messages_,
                         &requests.emplace_back());
            });
          }
          for (const Message& message : sends) {
            for_each_piece(message.bytes, [&](std::byte* data, int size) {
              mpi_.isend(data, size, mpi_.byte, message.peer, 0, messages_,
                         &requests.emplace_back());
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
        [whole](std::vector<mpi::Handle>& requests) { whole.post(requests.emplace_back()); });
  }

  void poll() override {
    bulk_.advance();
    if (in_flight_ > 0) has_message(messages_);
  }

  std::pair<std::vector<std::vector<int>>, int> gather_on_host(
      const std::vector<int>& numbers) override {
    mpi::Handle host = 0;
    mpi_.comm_split_type(everyone_, mpi_.comm_type_shared, rank_, mpi_.info_null, &host);
    int place = 0;
    int neighbours = 0;
    mpi_.comm_rank(host, &place);
    mpi_.comm_size(host, &neighbours);
    std::vector<std::vector<int>> gathered(neighbours, numbers);
    for (int root = 0; root < neighbours; ++root) {
      int count = count_of(numbers);
      mpi_.bcast(&count, 1, mpi_.int32, root, host);
      gathered[root].resize(count);
      mpi_.bcast(gathered[root].data(), count, mpi_.int32, root, host);
    }
    mpi_.comm_free(&host);
    return {gathered, place};
  }

  bool fail(int status, const std::function<void()>& report) override {
    // Notify the higher ranks, so that only the lowest failed rank reports.
    std::vector<mpi::Handle> notices(size_ - rank_ - 1);
    for (int i = 0; i < count_of(notices); ++i) {
      mpi_.isend(nullptr, 0, mpi_.byte, rank_ + 1 + i, 0, failures_, &notices[i]);
    }
    std::vector<mpi::Handle> everyone(1);
    mpi_.ibarrier(failures_, everyone.data());
    const auto all_failed = [&] { return mpi_.test_all(everyone); };

    bool has_reported = false;
    if (!becomes_true(2s, all_failed)) {
      has_reported = !has_message(failures_);
      if (has_reported) report();
      // Allow time for the launcher to forward the report, or for the lower rank to print it.
      if (!becomes_true(has_reported ? 1s : 10s, all_failed)) abort_mpi_job(status);
    }
    for (int lower = 0; lower < rank_; ++lower) {
      mpi_.irecv(nullptr, 0, mpi_.byte, lower, 0, failures_, &notices.emplace_back());
    }
    while (!mpi_.test_all(notices)) continue;
    return !holds_on_any_rank(has_reported) && rank_ == 0;
  }

  void start_afresh(const std::function<void()>& report) override {
    if (!holds_on_any_rank(in_flight_ > 0 || !bulk_.is_idle())) {
      mpi_.comm_dup(failures_, &messages_);
      return;
    }
    report();
    // Allow time for the launcher to forward the report.
    std::this_thread::sleep_for(1s);
    abort_mpi_job(1);
  }

 private:
  /// For ranks that have failed.
  bool holds_on_any_rank(bool holds) const {
    Index any = holds ? 1 : 0;
    std::vector<mpi::Handle> request(1);
    Combination{std::as_writable_bytes(std::span(&any, 1)), DType::i64, Reduction::max, failures_}
        .post(request[0]);
    while (!mpi_.test_all(request)) continue;
    return any != 0;
  }

  bool has_message(mpi::Handle communicator) const {
    int found = 0;
    mpi_.iprobe(mpi_.any_source, mpi::any_tag, communicator, &found, mpi_.status_ignore);
    return found != 0;
  }

  /// Only the group's members take part in creating the communicator. Bulk all-reduces have a
  /// separate one, so that small all-reduces can overtake them.
  mpi::Handle communicator_of(const std::vector<int>& ranks, bool is_bulk) {
    const auto [entry, is_new] = groups_.try_emplace({ranks, is_bulk}, 0);
    if (is_new) {
      mpi::Handle world = 0;
      mpi::Handle members = 0;
      mpi_.comm_group(everyone_, &world);
      mpi_.group_incl(world, count_of(ranks), ranks.data(), &members);
      mpi_.comm_create_group(everyone_, members, 0, &entry->second);
      mpi_.group_free(&members);
      mpi_.group_free(&world);
    }
    return entry->second;
  }

  const mpi::Library& mpi_ = mpi::library();
  bool owns_mpi_ = !is_running(mpi_);
  int rank_ = 0;
  int size_ = 1;
  int in_flight_ = 0;
  mpi::Handle everyone_ = 0;
  mpi::Handle messages_ = 0;
  mpi::Handle failures_ = 0;
  std::map<std::pair<std::vector<int>, bool>, mpi::Handle> groups_;
  BulkQueue bulk_;
};

}  // namespace

bool mpi_is_running() {
  const mpi::Library* mpi = mpi::loaded_library();
  return mpi != nullptr && is_running(*mpi);
}

void abort_mpi_job(int status) {
  mpi::library().abort(mpi::library().comm_world, status);
  std::_Exit(status);
}

std::unique_ptr<MpiCommunicator> MpiCommunicator::create() { return std::make_unique<World>(); }

std::string mpi_version() { return mpi::library().version(); }

}  // namespace tilewise
