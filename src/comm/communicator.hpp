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

/// Communication that can run again and again. Its memory must stay untouched from `start` until
/// `wait` returns. All ranks start their operations in one order.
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

  /// Only the named peers take part. Messages between two ranks arrive in the order of starting.
  virtual std::unique_ptr<Communication> exchange(std::vector<Message> sends,
                                                  std::vector<Message> receives) = 0;

  /// Combines `bytes` in place over `group`, which is ascending and includes this rank. All of the
  /// group must call this, and they end up with the same bits.
  virtual std::unique_ptr<Communication> all_reduce(const std::vector<int>& group,
                                                    std::span<std::byte> bytes, DType dtype,
                                                    Reduction reduction) = 0;

  /// Lets started operations advance.
  virtual void poll() {}

  /// Combines one number from every rank, and so also waits for them all.
  double combine_all(double value, Reduction reduction);
  void combine_all(std::span<double> values, Reduction reduction);
  /// An `exchange` that has ended when it returns.
  void send_and_receive(std::vector<Message> sends, std::vector<Message> receives);
  /// The text of rank `root`.
  std::string broadcast(std::string text, int root = 0);
  /// Rank 0's texts, of which none has a null character.
  std::vector<std::string> broadcast(const std::vector<std::string>& texts);
  /// Runs `work`, which does not communicate, and waits for all ranks. If it throws on any, it
  /// throws the same on all.
  void together(const std::function<void()>& work);
  /// The same for work that rank 0 does for all.
  void on_first_rank(const std::function<void()>& work);
  /// Hands each rank's text to `take` on rank 0, one at a time and in order.
  void collect(std::string text, const std::function<void(std::string_view)>& take);
};

}  // namespace tilewise
