#pragma once

#include <map>

#include "comm/communicator.hpp"
#include "compiler/program.hpp"

namespace tilewise {

/// Where the time of training steps goes, layer by layer. The programs must outlive it.
class Profile {
 public:
  /// Only what runs between these counts. The first step is a warm-up, and is discarded when a
  /// second begins.
  void begin_step();
  void end_step() { is_on_ = false; }

  /// Call this for each run of a program, even of one without steps.
  void note(const Program& program);
  void record(const Program& program, int step, double seconds);

  /// All ranks call this. Times are the slowest rank's, and rates count the work of all.
  std::string table(Communicator& ranks) const;

 private:
  struct Total {
    Index runs = 0;
    double seconds = 0;
    /// For a chain.
    std::vector<double> link_seconds;
  };

  /// For each step of each program.
  std::map<const Program*, std::vector<Total>> totals_;
  /// The origins' names, over all programs.
  std::vector<std::string> names_;
  Index steps_ = 0;
  bool is_on_ = false;
};

}  // namespace tilewise
