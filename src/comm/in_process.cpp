#include "comm/in_process.hpp"

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "base/error.hpp"

namespace tilewise {
namespace {

/// Holds the messages between each pair of ranks, in the order of sending.
class PostOffice {
 public:
  void send(int from, const Message& message) {
    const std::scoped_lock lock(mutex_);
    routes_[{from, message.peer}].letters.emplace_back(message.bytes.begin(), message.bytes.end());
    changed_.notify_all();
  }

  /// Claims the next message on a route, so that receives match in the order started.
  Index claim(int from, int to) {
    const std::scoped_lock lock(mutex_);
    return routes_[{from, to}].claimed++;
  }

  void receive(int to, Index ticket, const Message& message) {
    std::unique_lock lock(mutex_);
    Route& route = routes_[{message.peer, to}];
    const auto has_arrived = [&] { return ticket - route.discarded < std::ssize(route.letters); };
    changed_.wait(lock, [&] { return has_arrived() || failure_; });
    if (!has_arrived()) throw std::runtime_error("another rank failed");
    auto& letter = route.letters[ticket - route.discarded];
    ensure(letter.size() == message.bytes.size(), "a message has an unexpected size");
    std::ranges::copy(std::exchange(letter, {}), message.bytes.begin());
    for (; !route.letters.empty() && route.letters.front().empty(); ++route.discarded) {
      route.letters.pop_front();
    }
  }

  void fail(std::exception_ptr failure) {
    const std::scoped_lock lock(mutex_);
    if (!failure_) failure_ = std::move(failure);
    changed_.notify_all();
  }

  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  struct Route {
    /// A message is cleared once it has been received.
    std::deque<std::vector<std::byte>> letters;
    Index discarded = 0;
    Index claimed = 0;
  };

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::pair<int, int>, Route> routes_;
  std::exception_ptr failure_;
};

class Exchange final : public Communication {
 public:
  Exchange(PostOffice& office, int rank, std::vector<Message> sends, std::vector<Message> receives)
      : office_(office), rank_(rank), sends_(std::move(sends)), receives_(std::move(receives)) {
    for (const Message& message : sends_) ensure(!message.bytes.empty(), "a message is empty");
  }

  void start() override {
    for (const Message& message : sends_) office_.send(rank_, message);
    tickets_.clear();
    for (const Message& message : receives_) tickets_.push_back(office_.claim(message.peer, rank_));
  }

  void wait() override {
    for (int i = 0; i < count_of(receives_); ++i) office_.receive(rank_, tickets_[i], receives_[i]);
  }

 private:
  PostOffice& office_;
  int rank_;
  std::vector<Message> sends_;
  std::vector<Message> receives_;
  std::vector<Index> tickets_;
};

/// Every member sends its buffer to all members, and each reduces the buffers in rank order.
class AllReduce final : public Communication {
 public:
  AllReduce(Communicator& ranks, const std::vector<int>& group, std::span<std::byte> bytes,
            DType dtype, Reduction reduction)
      : bytes_(bytes), dtype_(dtype), reduction_(reduction), terms_(group.size() * bytes.size()) {
    std::vector<Message> sends;
    std::vector<Message> receives;
    for (const int member : group) {
      receives.push_back(
          {member, std::span(terms_).subspan(sends.size() * bytes.size(), bytes.size())});
      sends.push_back({member, bytes});
    }
    exchange_ = ranks.exchange(std::move(sends), std::move(receives));
  }

  void start() override { exchange_->start(); }

  void wait() override {
    exchange_->wait();
    with_any_type(dtype_, [&]<class T>() {
      const std::span totals(reinterpret_cast<T*>(bytes_.data()), bytes_.size() / sizeof(T));
      const std::span terms(reinterpret_cast<T*>(terms_.data()), terms_.size() / sizeof(T));
      for (std::size_t i = 0; i < terms.size(); ++i) {
        T& total = totals[i % totals.size()];
        total = i < totals.size() ? terms[i] : combine(reduction_, total, terms[i]);
      }
    });
  }

 private:
  std::span<std::byte> bytes_;
  DType dtype_;
  Reduction reduction_;
  std::vector<std::byte> terms_;
  std::unique_ptr<Communication> exchange_;
};

class InProcessRank : public Communicator {
 public:
  InProcessRank(PostOffice& office, int rank, int size)
      : office_(office), rank_(rank), size_(size) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::unique_ptr<Communication> exchange(std::vector<Message> sends,
                                          std::vector<Message> receives) override {
    return std::make_unique<Exchange>(office_, rank_, std::move(sends), std::move(receives));
  }

  std::unique_ptr<Communication> all_reduce(const std::vector<int>& group,
                                            std::span<std::byte> bytes, DType dtype,
                                            Reduction reduction) override {
    return std::make_unique<AllReduce>(*this, group, bytes, dtype, reduction);
  }

 private:
  PostOffice& office_;
  int rank_;
  int size_;
};

/// A base class, so that the `PostOffice` is constructed before `InProcessRank`.
struct OwnOffice {
  PostOffice office;
};

class SingleRank final : private OwnOffice, public InProcessRank {
 public:
  SingleRank() : InProcessRank(office, 0, 1) {}
};

}  // namespace

std::unique_ptr<Communicator> make_single_rank() { return std::make_unique<SingleRank>(); }

void run_in_process(int ranks, const std::function<void(Communicator&)>& body) {
  PostOffice office;
  const auto run_rank = [&](int rank) {
    try {
      InProcessRank communicator(office, rank, ranks);
      body(communicator);
    } catch (...) {
      office.fail(std::current_exception());
    }
  };
  {
    std::vector<std::jthread> others;
    for (int rank = 1; rank < ranks; ++rank) others.emplace_back(run_rank, rank);
    run_rank(0);
  }
  office.rethrow_failure();
}

}  // namespace tilewise
