#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include "data/dataset.hpp"

namespace tilewise {

/// A request for a box of one field of a mini-batch, in dense row-major memory.
struct Need {
  std::string field;
  /// The whole mini-batch's shape. The sample axes may be any reshape of the field's shape.
  Shape shape;
  Layout box;

  bool operator==(const Need&) const = default;
};

/// One rank's input requests for one run of a plan.
struct Order {
  std::shared_ptr<const Dataset> dataset;
  std::vector<Draw> draws;
  std::vector<Need> needs;

  bool operator==(const Order&) const = default;
};

/// The buffer that holds the data for each need of an order.
class Delivery {
 public:
  /// Reuses `spare` as the buffer.
  explicit Delivery(Order wanted, std::vector<std::byte> spare = {});

  std::span<std::byte> of(const Need& need) const;
  /// Moves the buffer out, which invalidates `targets`.
  std::vector<std::byte> take_memory() { return std::move(memory_); }

  const Order order;
  /// The start of each need's data.
  std::vector<std::byte*> targets;

 private:
  std::vector<std::byte> memory_;
};

/// Reads samples, and prefetches those of slow data sets on background threads.
class Loader {
 public:
  /// The threads start at the first prefetch. With 0 threads, samples are read on demand.
  explicit Loader(int threads) : wanted_threads_(threads) {}
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;
  ~Loader();

  bool reads_ahead() const { return wanted_threads_ > 0; }

  /// Prefetches `orders` in sequence and drops all other pending orders. An error is thrown when
  /// its order is read.
  void expect(const std::vector<Order>& orders);

  /// Reads an order, or waits for its prefetch. Each sample is opened once for all of its fields.
  std::shared_ptr<const Delivery> deliver(const Order& order);

  /// With `on_all_threads`, a large box of a data set without `open` is read in parallel.
  void read(const std::shared_ptr<const Dataset>& dataset, const std::vector<Draw>& draws,
            const Need& need, std::byte* target, bool on_all_threads);

 private:
  struct Work;

  void serve();
  /// Helps to finish `work` on the calling thread, and rethrows its error, if any.
  void complete(const std::shared_ptr<Work>& work);
  /// Reads the next sample of `work`, releasing the lock during the read.
  void advance(const std::shared_ptr<Work>& work, std::unique_lock<std::mutex>& lock);

  int wanted_threads_;
  std::mutex guard_;
  std::condition_variable change_;
  std::vector<std::shared_ptr<Work>> pending_;
  bool is_closing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace tilewise
