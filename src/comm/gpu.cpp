#include "comm/gpu.hpp"

#include <algorithm>
#include <map>

#include "device/toolkit.hpp"

namespace tilewise {
namespace {

using gpu::Stream;

class Forked final : public Communication {
 public:
  Forked(gpu::Driver& driver, std::function<void()> post)
      : post_(std::move(post)), ready_(driver.event()), done_(driver.event()) {}

  void start() override {
    ready_->mark(Stream::compute);
    ready_->hold(Stream::messages);
    post_();
    done_->mark(Stream::messages);
  }

  void wait() override { done_->hold(Stream::compute); }

 private:
  std::function<void()> post_;
  std::unique_ptr<gpu::Event> ready_;
  std::unique_ptr<gpu::Event> done_;
};

class OnGpu : public Communicator {
 public:
  OnGpu(gpu::Driver& card, Communicator& ranks) : driver(card), host(ranks) {}

  int rank() const override { return host.rank(); }
  int size() const override { return host.size(); }

  gpu::Driver& driver;
  Communicator& host;
};

class Direct final : public OnGpu {
 public:
  Direct(gpu::Driver& card, Communicator& ranks) : OnGpu(card, ranks) {
    // Only the peers take part in an exchange, so create the group of all ranks up front.
    if (size() > 1) group_of(axis_range(0, size()));
  }

  std::unique_ptr<Communication> exchange(std::vector<Message> sends,
                                          std::vector<Message> receives) override {
    const auto letters = [](const std::vector<Message>& messages) {
      std::vector<gpu::Group::Letter> all;
      for (const auto& [peer, bytes] : messages) all.push_back({peer, bytes});
      return all;
    };
    return std::make_unique<Forked>(driver,
                                    [group = &group_of(axis_range(0, size())), out = letters(sends),
                                     in = letters(receives)] { group->exchange(out, in); });
  }

  std::unique_ptr<Communication> all_reduce(const std::vector<int>& members,
                                            std::span<std::byte> bytes, DType dtype,
                                            Reduction reduction) override {
    return std::make_unique<Forked>(
        driver, [=, group = &group_of(members)] { group->all_reduce(bytes, dtype, reduction); });
  }

 private:
  gpu::Group& group_of(const std::vector<int>& members) {
    std::unique_ptr<gpu::Group>& group = groups_[members];
    if (group) return *group;
    // Joining may synchronize the GPU, which would deadlock if queued work awaited a joining rank.
    driver.finish();
    std::string key = rank() == members[0] ? driver.group_key() : std::string(gpu::key_bytes, 0);
    std::vector<Message> letters;
    for (const int peer : members) {
      if ((rank() == members[0]) != (peer == members[0]))
        letters.push_back({peer, std::as_writable_bytes(std::span(key))});
    }
    const auto passing =
        rank() == members[0] ? host.exchange(letters, {}) : host.exchange({}, letters);
    passing->start();
    passing->wait();
    const auto place = std::ranges::find(members, rank()) - members.begin();
    group = driver.join(key, count_of(members), static_cast<int>(place), [this] { host.poll(); });
    return *group;
  }

  std::map<std::vector<int>, std::unique_ptr<gpu::Group>> groups_;
};

/// A host communication on pinned staging buffers.
class Relayed final : public Communication {
 public:
  explicit Relayed(gpu::Driver& driver) : driver_(driver) {}

  std::span<std::byte> stand_in(std::span<std::byte> bytes, bool is_sent, bool is_received) {
    copies_.push_back({bytes, allocate_pinned(driver_, std::ssize(bytes)), is_sent, is_received});
    return {copies_.back().pinned.get(), bytes.size()};
  }

  void start() override {
    for (const auto& [bytes, pinned, is_sent, is_received] : copies_) {
      if (is_sent) driver_.copy(Stream::compute, pinned.get(), bytes.data(), std::ssize(bytes));
    }
    // This also waits for the previous run's copies out of the pinned buffers.
    driver_.finish();
    on_host->start();
  }

  void wait() override {
    on_host->wait();
    for (const auto& [bytes, pinned, is_sent, is_received] : copies_) {
      if (is_received) driver_.copy(Stream::compute, bytes.data(), pinned.get(), std::ssize(bytes));
    }
  }

  std::unique_ptr<Communication> on_host;

 private:
  struct Copy {
    std::span<std::byte> bytes;
    Memory pinned;
    bool is_sent;
    bool is_received;
  };

  gpu::Driver& driver_;
  std::vector<Copy> copies_;
};

class Staged final : public OnGpu {
 public:
  using OnGpu::OnGpu;

  std::unique_ptr<Communication> exchange(std::vector<Message> sends,
                                          std::vector<Message> receives) override {
    auto relayed = std::make_unique<Relayed>(driver);
    for (Message& each : sends) each.bytes = relayed->stand_in(each.bytes, true, false);
    for (Message& each : receives) each.bytes = relayed->stand_in(each.bytes, false, true);
    relayed->on_host = host.exchange(std::move(sends), std::move(receives));
    return relayed;
  }

  std::unique_ptr<Communication> all_reduce(const std::vector<int>& members,
                                            std::span<std::byte> bytes, DType dtype,
                                            Reduction reduction) override {
    auto relayed = std::make_unique<Relayed>(driver);
    relayed->on_host =
        host.all_reduce(members, relayed->stand_in(bytes, true, true), dtype, reduction);
    return relayed;
  }
};

}  // namespace

std::unique_ptr<Communicator> make_direct_communicator(gpu::Driver& driver, Communicator& host) {
  return std::make_unique<Direct>(driver, host);
}

std::unique_ptr<Communicator> make_staged_communicator(gpu::Driver& driver, Communicator& host) {
  return std::make_unique<Staged>(driver, host);
}

bool ranks_share_a_gpu(const gpu::Driver& driver, Communicator& host) {
  std::vector<double> cards(host.size(), 0);
  // A double holds 53 bits exactly.
  cards[host.rank()] = static_cast<double>(std::hash<std::string>()(driver.card().identity) >> 11);
  host.combine_all(cards, Reduction::sum);
  std::ranges::sort(cards);
  return std::ranges::adjacent_find(cards) != cards.end();
}

}  // namespace tilewise
