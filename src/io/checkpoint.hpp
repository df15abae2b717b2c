#pragma once

#include <nlohmann/json.hpp>
#include "base/context.hpp"
#include "comm/communicator.hpp"
#include "io/volume.hpp"

namespace tilewise {

// docs/checkpoints.md describes the format. All ranks make each call that takes them together, and
// all throw if one does.

using Json = nlohmann::json;

/// An array of which each rank has a box.
struct SharedArray {
  using Use = std::function<void(const Box&, const std::byte* row_major)>;

  std::string name;
  DType dtype;
  Shape shape;
  /// Between them, the ranks hand over each entry once.
  std::function<void(const Use&)> lend;
};

struct Snapshot {
  Index step;
  std::string experiment;
  Json state;
  std::vector<SharedArray> arrays;
};

/// Adds a checkpoint to a folder, whole or not at all, and returns its path. Then it removes all
/// others but the latest `keep - 1` from before it, among which the one at `superseded` is not.
std::string save_checkpoint(Communicator& ranks, const std::string& folder,
                            const Snapshot& snapshot, Index keep,
                            const std::string& superseded = "");

/// Makes it the only checkpoint of a folder that is not a run's. It replaces just one of its own
/// kind, and keeps other jobs out meanwhile.
void replace_checkpoint(Communicator& ranks, const std::string& folder, const Snapshot& snapshot);

/// For one rank: fails now if that would. A snapshot of a run has `passes` in its state.
void require_replaceable_checkpoint(const std::string& folder, bool has_passes);

/// A stored checkpoint whose checksums hold.
class Checkpoint {
 public:
  /// What to do with damaged checkpoints that come after the one that is taken.
  enum class Damaged : std::uint8_t { leave, set_aside };

  /// The one at `path`, or else the latest good one up to `last_step` in that folder. It rejects a
  /// folder whose checkpoints are all damaged. One that cannot be read is an error, and not
  /// damaged.
  static std::optional<Checkpoint> find(Communicator& ranks, const std::string& path,
                                        Damaged damaged, Notices& notices,
                                        Index last_step = std::numeric_limits<Index>::max());

  const std::string& path() const { return path_; }
  Index step() const { return manifest_.at("step"); }
  const Json& state() const { return manifest_.at("state"); }
  std::string experiment_path() const;

  std::vector<std::string> names() const;
  bool has(const std::string& name) const;
  /// A scalar has the shape 1.
  Volume open(const std::string& name) const;
  std::pair<DType, Shape> type_of(const std::string& name) const;

 private:
  /// Damage is an `InputError`, and a failure to read any other `runtime_error`.
  Checkpoint(Communicator& ranks, std::string path);
  /// Believes a fault only if it lasts.
  static Checkpoint open_with_retries(Communicator& ranks, const std::string& path);

  std::string file_of(const std::string& array) const;

  std::string path_;
  Json manifest_;
};

}  // namespace tilewise
