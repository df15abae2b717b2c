#pragma once

#include <array>
#include <deque>

#include "comm/communicator.hpp"
#include "comm/mpi_library.hpp"

namespace tilewise {

/// An in-place all-reduce over the ranks of `members`. MPI's default error handler ends the job on
/// failure.
struct Combination {
  std::span<std::byte> bytes;
  DType dtype;
  Reduction reduction;
  mpi::Handle members;

  /// Starts the all-reduce as a single `MPI_Iallreduce`.
  void post(mpi::Handle& request) const;
};

/// Pipelines large all-reduces in pieces, with only a few in flight at a time. That bounds the
/// scratch memory, and keeps it in cache. All ranks must add all-reduces in the same order.
class BulkQueue {
 public:
  static constexpr std::size_t piece_bytes = std::size_t{1} << 19;

  /// Returns the value that `finished` will have once this all-reduce is done.
  Index add(const Combination& whole);
  /// Peers may be waiting for later pieces, so every wait loop must keep calling this.
  void advance();
  Index finished() const { return finished_; }
  bool is_idle() const { return waiting_.empty() && finished_ == scattered_; }

 private:
  static constexpr Index window = 8;

  /// All-reduces one piece as a reduce-scatter and an all-gather.
  struct Slot {
    Combination piece;
    int rank;
    int ranks;
    std::vector<mpi::Handle> requests;
    std::vector<std::byte> terms;

    void scatter(const Combination& next);
    void gather();
    bool is_idle();
    std::span<std::byte> share(int member) const;
    bool is_left_to_mpi() const;
    void trade(int peer, std::span<std::byte> sent, std::span<std::byte> received, int tag);
  };

  std::deque<Combination> waiting_;
  std::array<Slot, window> slots_{};
  /// How many pieces have reached each stage.
  Index scattered_ = 0;
  Index gathered_ = 0;
  Index finished_ = 0;
};

}  // namespace tilewise
