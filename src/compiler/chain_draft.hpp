#pragma once

#include <map>

#include "compiler/program.hpp"

namespace tilewise {

/// A candidate chain: consecutive kernels of a program, and the loops that all of them could tile.
class ChainDraft {
 public:
  /// The cuts are the outermost axes of the step's largest tensor.
  ChainDraft(const Program& program, int first);

  /// Adds the next step, and drops the cuts that it cannot share. Returns false if none is left,
  /// which invalidates the draft.
  bool extend();

  /// Indices into the program's steps.
  Interval steps() const { return {first_, first_ + std::ssize(links_)}; }
  /// For each cut, the most pieces that are even in every link. Any divisor will do too.
  Shape finest_pieces() const;

  /// The chain for the first `cuts`, still without pieces, and the step that would run it.
  std::pair<Chain, Step> build(int cuts) const;

  /// The program's tile for one of a link's tensors.
  const Tile& tile(int link, int tensor) const;

 private:
  struct Use {
    int link;
    int tensor;
  };

  /// The stride and extent of the axis that a cut divides evenly, if it does so in this tensor.
  std::optional<std::pair<Index, Index>> cut_axis(Use use, int cut) const;
  /// The last link's loops that cut a tensor as those of an earlier link do.
  Axes cuts_like(Use earlier, int tensor) const;
  /// The number of cuts that suit a tensor of the last link, and keep its slabs disjoint.
  int sound_cuts(int tensor) const;
  /// Adds a link, and returns false if the step is no single kernel on the same device.
  bool add_link();
  /// Keeps the last link's valid cuts, and records its tensors.
  void admit_last_link();
  bool is_scratch(int buffer, int cuts) const;

  const Program& program_;
  int first_;
  int cuts_ = 0;
  std::vector<Chain::Link> links_;
  /// By buffer.
  std::map<int, std::vector<Use>> uses_;
};

}  // namespace tilewise
