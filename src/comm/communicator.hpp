#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.hpp"
#include "base/reduction.hpp"
#include "base/shape.hpp"

namespace tilewise {

struct Message {
  int peer;
  std::span<std::byte> bytes;
};

/// A persistent communication request. Its buffers must stay untouched from `start` until `wait`
/// returns. All ranks must start their operations in the same order.
class Communication {
 public:
  Communication() = default;
  Communication(const Communication&) = delete;
  Communication& operator=(const Communication&) = delete;
  virtual ~Communication() = default;

  virtual void start() = 0;
  virtual void wait() = 0;
};

/// The ranks of a job.
class Communicator {
 public:
  Communicator() = default;
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Only the named peers take part. Messages between two ranks arrive in the order started.
  virtual std::unique_ptr<Communication> exchange(std::vector<Message> sends,
                                                  std::vector<Message> receives) = 0;

  /// Reduces `bytes` in place over `group`, which is ascending and includes this rank. Every member
  /// must call this, and all get bitwise equal results.
  virtual std::unique_ptr<Communication> all_reduce(const std::vector<int>& group,
                                                    std::span<std::byte> bytes, DType dtype,
                                                    Reduction reduction) = 0;

  /// Makes progress on started operations.
  virtual void poll() {}

  /// A blocking all-reduce over all ranks, and so also a barrier.
  double combine_all(double value, Reduction reduction);
  void combine_all(std::span<double> values, Reduction reduction);
  /// A blocking `exchange`.
  void send_and_receive(std::vector<Message> sends, std::vector<Message> receives);
  /// Returns the `text` of rank `root`.
  std::string broadcast(std::string text, int root = 0);
  /// Returns rank 0's `texts`, which must not contain null characters.
  std::vector<std::string> broadcast(const std::vector<std::string>& texts);
  /// Runs `work`, which must not communicate, and waits for all ranks. If `work` throws on any
  /// rank, all ranks throw the same error.
  void together(const std::function<void()>& work);
  /// Like `together`, but only rank 0 runs `work`.
  void on_first_rank(const std::function<void()>& work);
  /// Passes each rank's text to `take` on rank 0, one at a time and in rank order.
  void collect(std::string text, const std::function<void(std::string_view)>& take);
};

}  // namespace tilewise
