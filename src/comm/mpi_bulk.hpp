#pragma once

#include <mpi.h>

#include <array>
#include <deque>

#include "comm/communicator.hpp"

namespace tilewise {

/// Entries to combine in place over the ranks of `members`. MPI's default error handler ends the
/// job if that fails.
struct Combination {
  std::span<std::byte> bytes;
  DType dtype;
  Reduction reduction;
  MPI_Comm members;

  /// Leaves it to MPI, in one call.
  void post(MPI_Request& request) const;
};

/// Large all-reduces, in pieces of which only a few are under way at a time. That bounds the
/// scratch memory, and keeps it in cache. All ranks add theirs in one order.
class BulkQueue {
 public:
  static constexpr std::size_t piece_bytes = std::size_t{1} << 19;

  /// Returns the value that `finished` will have once this is done.
  Index add(const Combination& whole);
  /// Peers may be waiting for later pieces, so every wait for anything must keep calling this.
  void advance();
  Index finished() const { return finished_; }
  bool is_idle() const { return waiting_.empty() && finished_ == scattered_; }

 private:
  static constexpr Index window = 8;

  /// A piece goes in shares to the members, who each combine one and send it back to all.
  struct Slot {
    Combination piece;
    int rank;
    int ranks;
    std::vector<MPI_Request> requests;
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
