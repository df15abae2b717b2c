#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include "io/dataset.hpp"

namespace tilewise {

/// A box of one field of some samples, in dense row-major memory.
struct Need {
  std::string field;
  /// Of all the samples, each in any shape that has its entries.
  Shape shape;
  Layout box;

  bool operator==(const Need&) const = default;
};

/// What one rank needs for one run.
struct Order {
  std::shared_ptr<const Dataset> dataset;
  std::vector<Draw> draws;
  std::vector<Need> needs;

  bool operator==(const Order&) const = default;
};

/// The entries of each need of an order.
class Delivery {
 public:
  /// It takes over `spare` memory.
  explicit Delivery(Order wanted, std::vector<std::byte> spare = {});

  std::span<std::byte> of(const Need& need) const;
  /// Leaves it without memory.
  std::vector<std::byte> take_memory() { return std::move(memory_); }

  const Order order;
  /// Where each need begins.
  std::vector<std::byte*> targets;

 private:
  std::vector<std::byte> memory_;
};

/// Reads samples, and slow ones ahead of time on threads of its own.
class Loader {
 public:
  /// The threads start with the first order. With none, samples are read when they are needed.
  explicit Loader(int threads) : wanted_threads_(threads) {}
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;
  ~Loader();

  bool reads_ahead() const { return wanted_threads_ > 0; }

  /// Starts on these, in order, and forgets all others. A fault shows when its order is read.
  void expect(const std::vector<Order>& orders);

  /// Reads an order, or waits for it. Each sample is opened once for all of its fields.
  std::shared_ptr<const Delivery> deliver(const Order& order);

  /// With `on_all_threads`, a large box of a quick data set is shared among the rank's threads.
  void read(const std::shared_ptr<const Dataset>& dataset, const std::vector<Draw>& draws,
            const Need& need, std::byte* target, bool on_all_threads);

 private:
  struct Work;

  void serve();
  /// Helps with the rest of `work`, and throws its fault.
  void complete(const std::shared_ptr<Work>& work);
  /// Reads the next sample of `work`, without the lock meanwhile.
  void advance(const std::shared_ptr<Work>& work, std::unique_lock<std::mutex>& lock);

  int wanted_threads_;
  std::mutex guard_;
  std::condition_variable change_;
  std::vector<std::shared_ptr<Work>> pending_;
  bool is_closing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace tilewise
