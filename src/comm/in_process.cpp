#include "comm/in_process.hpp"

#include <atomic>
#include <chrono>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "base/error.hpp"

namespace tilewise {
namespace {

using namespace std::chrono_literals;

/// The unit of work of a transfer. An all-reduce's stays in the cache while it is passed on.
constexpr std::size_t chunk_bytes = std::size_t{1} << 17;
/// Waking a thread takes longer than most waits for a halo.
constexpr auto spinning_time = 2ms;

/// A message or an all-reduce. Once all members have posted their buffers, those that wait for it
/// share its chunks.
struct SharedTransfer {
  /// A message has the sender's and then the receiver's.
  std::vector<std::byte*> buffers;
  std::size_t bytes = 0;
  std::optional<std::pair<DType, Reduction>> reduces;
  int posted = 0;
  std::size_t claimed = 0;
  int copying = 0;

  bool has_work() const { return posted == count_of(buffers) && claimed < bytes; }
  bool is_done() const { return posted == count_of(buffers) && claimed >= bytes && copying == 0; }

  void move_chunk(std::size_t begin) const {
    const std::size_t size = std::min(chunk_bytes, bytes - begin);
    if (reduces) {
      with_any_type(reduces->first, [&]<class T>() {
        T* totals = reinterpret_cast<T*>(buffers[0] + begin);
        for (int member = 1; member < count_of(buffers); ++member)
          add_terms(totals, reinterpret_cast<T*>(buffers[member] + begin), size / sizeof(T),
                    reduces->second);
      });
    }
    for (int member = 1; member < count_of(buffers); ++member)
      std::copy_n(buffers[0] + begin, size, buffers[member] + begin);
  }

  template <class T>
  static void add_terms(T* totals, const T* terms, std::size_t count, Reduction reduction) {
    // With the reduction known, the loop is vectorized.
    if (reduction == Reduction::sum) {
      for (std::size_t i = 0; i < count; ++i)
        totals[i] = combine(Reduction::sum, totals[i], terms[i]);
    } else {
      for (std::size_t i = 0; i < count; ++i) totals[i] = combine(reduction, totals[i], terms[i]);
    }
  }
};

using SharedTransfers = std::vector<std::shared_ptr<SharedTransfer>>;

struct PeerFailed : std::runtime_error {
  PeerFailed() : std::runtime_error("another rank failed") {}
};

/// One rank's side of a transfer.
struct Posting {
  /// The sender and the receiver, or the group of an all-reduce.
  std::vector<int> members;
  int place = 0;
  std::span<std::byte> bytes;
  std::optional<std::pair<DType, Reduction>> reduces;
};

}  // namespace

/// Matches the postings of the same members in the order of starting.
class Switchboard {
 public:
  explicit Switchboard(int size) : ranks(size) {}

  SharedTransfers post(const std::vector<Posting>& postings) {
    SharedTransfers transfers;
    const std::scoped_lock lock(mutex_);
    for (const Posting& posting : postings) {
      auto& open = open_[{posting.members, posting.reduces.has_value()}];
      auto found = std::ranges::find(open, nullptr,
                                     [&](const auto& one) { return one->buffers[posting.place]; });
      if (found == open.end()) {
        found = open.insert(
            found, std::make_shared<SharedTransfer>(std::vector<std::byte*>(posting.members.size()),
                                                    posting.bytes.size(), posting.reduces));
      }
      SharedTransfer& transfer = *transfers.emplace_back(*found);
      ensure(transfer.bytes == posting.bytes.size(), "a message has an unexpected size");
      transfer.buffers[posting.place] = posting.bytes.data();
      if (++transfer.posted == count_of(posting.members)) open.erase(found);
    }
    announce();
    return transfers;
  }

  void finish(const SharedTransfers& transfers) {
    std::unique_lock lock(mutex_);
    while (!std::ranges::all_of(transfers, &SharedTransfer::is_done)) {
      if (has_failed_) {
        withdraw(transfers, lock);
        throw PeerFailed();
      }
      const auto next = std::ranges::find_if(transfers, &SharedTransfer::has_work);
      if (next == transfers.end()) {
        await_change(lock);
        continue;
      }
      SharedTransfer& transfer = **next;
      const std::size_t begin = std::exchange(transfer.claimed, transfer.claimed + chunk_bytes);
      ++transfer.copying;
      lock.unlock();
      transfer.move_chunk(begin);
      lock.lock();
      if (--transfer.copying == 0 && !transfer.has_work()) announce();
    }
  }

  /// Afterwards no rank touches the transfers' buffers, and none sees them as done.
  void withdraw(const SharedTransfers& transfers) {
    std::unique_lock lock(mutex_);
    withdraw(transfers, lock);
  }

  void fail(std::exception_ptr cause) {
    const std::scoped_lock lock(mutex_);
    if (!failure_) failure_ = std::move(cause);
    has_failed_ = true;
    announce();
  }

  void rethrow_failure() {
    if (!std::exchange(has_failed_, false)) return;
    is_cancelled = false;
    open_.clear();
    std::rethrow_exception(std::exchange(failure_, nullptr));
  }

  const int ranks;
  std::atomic<bool> is_cancelled = false;

 private:
  void withdraw(const SharedTransfers& transfers, std::unique_lock<std::mutex>& lock) {
    for (const auto& transfer : transfers) {
      if (!transfer->is_done()) transfer->posted = -ranks - 2;
      while (transfer->copying > 0) await_change(lock);
    }
  }

  void announce() {
    ++changes_;
    changes_.notify_all();
  }

  void await_change(std::unique_lock<std::mutex>& lock) {
    const unsigned seen = changes_;
    lock.unlock();
    const auto deadline = std::chrono::steady_clock::now() + spinning_time;
    while (changes_ == seen && std::chrono::steady_clock::now() < deadline)
      std::this_thread::yield();
    changes_.wait(seen);
    lock.lock();
  }

  std::mutex mutex_;
  std::atomic<unsigned> changes_ = 0;
  /// By their members and whether they reduce: the transfers that some member has yet to post.
  std::map<std::pair<std::vector<int>, bool>, std::deque<std::shared_ptr<SharedTransfer>>> open_;
  bool has_failed_ = false;
  std::exception_ptr failure_;
};

namespace {

class SharedCommunication final : public Communication {
 public:
  SharedCommunication(std::shared_ptr<Switchboard> switchboard, std::vector<Posting> postings)
      : switchboard_(std::move(switchboard)), postings_(std::move(postings)) {
    for (const Posting& posting : postings_) ensure(!posting.bytes.empty(), "a message is empty");
  }
  ~SharedCommunication() override {
    if (!started_.empty()) switchboard_->withdraw(started_);
  }

  void start() override { started_ = switchboard_->post(postings_); }
  void wait() override { switchboard_->finish(std::exchange(started_, {})); }

 private:
  std::shared_ptr<Switchboard> switchboard_;
  std::vector<Posting> postings_;
  SharedTransfers started_;
};

class InProcessRank final : public Communicator {
 public:
  InProcessRank(std::shared_ptr<Switchboard> switchboard, int rank)
      : switchboard_(std::move(switchboard)), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return switchboard_->ranks; }

  std::unique_ptr<Communication> exchange(std::vector<Message> sends,
                                          std::vector<Message> receives) override {
    std::vector<Posting> postings;
    // Receives come first, so that a rank rather writes to its own memory.
    for (const auto& [peer, bytes] : receives) postings.push_back({{peer, rank_}, 1, bytes});
    for (const auto& [peer, bytes] : sends) postings.push_back({{rank_, peer}, 0, bytes});
    return std::make_unique<SharedCommunication>(switchboard_, std::move(postings));
  }

  std::unique_ptr<Communication> all_reduce(const std::vector<int>& group,
                                            std::span<std::byte> bytes, DType dtype,
                                            Reduction reduction) override {
    const auto place = static_cast<int>(std::ranges::find(group, rank_) - group.begin());
    return std::make_unique<SharedCommunication>(
        switchboard_, std::vector<Posting>{{group, place, bytes, std::pair(dtype, reduction)}});
  }

  void poll() override {
    if (switchboard_->is_cancelled) throw PeerFailed();
  }

 private:
  std::shared_ptr<Switchboard> switchboard_;
  int rank_;
};

}  // namespace

InProcessJob::InProcessJob(int ranks) : switchboard_(std::make_shared<Switchboard>(ranks)) {}

std::unique_ptr<Communicator> InProcessJob::communicator(int rank) {
  return std::make_unique<InProcessRank>(switchboard_, rank);
}

void InProcessJob::run(const std::function<void(int rank)>& body) {
  std::vector<std::exception_ptr> faults(switchboard_->ranks);
  const auto run_rank = [&](int rank) {
    try {
      body(rank);
    } catch (const PeerFailed&) {
      return;
    } catch (...) {
      switchboard_->fail(faults[rank] = std::current_exception());
    }
  };
  {
    std::vector<std::jthread> others;
    try {
      for (int rank = 1; rank < count_of(faults); ++rank) others.emplace_back(run_rank, rank);
      run_rank(0);
    } catch (const std::system_error&) {
      switchboard_->fail(faults[0] = std::current_exception());
    }
  }
  try {
    rethrow_failure();
  } catch (...) {
    std::rethrow_exception(*std::ranges::find_if(faults, [](const auto& one) { return !!one; }));
  }
}

void InProcessJob::cancel(std::exception_ptr cause) {
  switchboard_->fail(std::move(cause));
  switchboard_->is_cancelled = true;
}

void InProcessJob::rethrow_failure() { switchboard_->rethrow_failure(); }

std::unique_ptr<Communicator> make_single_rank() { return InProcessJob(1).communicator(0); }

void run_in_process(int ranks, const std::function<void(Communicator&)>& body) {
  InProcessJob job(ranks);
  job.run([&](int rank) { body(*job.communicator(rank)); });
}

}  // namespace tilewise
