#pragma once

#include "comm/communicator.hpp"

namespace tilewise {

/// A sub-communicator over consecutive ranks of a job.
class Block final : public Communicator {
 public:
  /// The block of `ranks` ranks that this rank is in.
  Block(Communicator& whole, int ranks)
      : whole_(whole), first_(whole.rank() / ranks * ranks), ranks_(ranks) {}

  int rank() const override { return whole_.rank() - first_; }
  int size() const override { return ranks_; }
  void poll() override { whole_.poll(); }

  std::unique_ptr<Communication> exchange(std::vector<Message> sends,
                                          std::vector<Message> receives) override {
    for (auto* messages : {&sends, &receives}) {
      for (Message& message : *messages) message.peer += first_;
    }
    return whole_.exchange(std::move(sends), std::move(receives));
  }

  std::unique_ptr<Communication> all_reduce(const std::vector<int>& group,
                                            std::span<std::byte> bytes, DType dtype,
                                            Reduction reduction) override {
    std::vector<int> members = group;
    for (int& member : members) member += first_;
    return whole_.all_reduce(members, bytes, dtype, reduction);
  }

 private:
  Communicator& whole_;
  int first_;
  int ranks_;
};

}  // namespace tilewise
