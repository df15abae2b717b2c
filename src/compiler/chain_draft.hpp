#pragma once

#include <map>

#include "compiler/program.hpp"

namespace tilewise {

/// Consecutive kernels of a program, and the cuts along which they could run as a chain.
class ChainDraft {
 public:
  /// The cuts are the outermost axes of the step's largest tensor.
  ChainDraft(const Program& program, int first);

  /// Takes in the next step, and gives up the cuts that it cannot share. Returns false, and is of
  /// no further use, if none is left.
  bool extend();

  /// Of the program's steps.
  Interval steps() const { return {first_, first_ + std::ssize(links_)}; }
  /// For each cut, the most pieces that are even in every link. Any divisor will do too.
  Shape finest_pieces() const;

  /// The chain for the first `cuts`, still without pieces, and the step that would run it.
  std::pair<Chain, Step> build(int cuts) const;

  /// A link's tensor as the program has it.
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
  /// How many cuts suit a tensor of the last link, and keep its slabs clear of all others.
  int sound_cuts(int tensor) const;
  /// Adds a link, and returns false if the step is no single kernel on the same device.
  bool add_link();
  /// Keeps those of its cuts that are sound, and notes its tensors.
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
