#pragma once

#include <nlohmann/json.hpp>
#include "base/context.hpp"
#include "comm/communicator.hpp"
#include "io/volume.hpp"

namespace tilewise {

// docs/reference/checkpoints.md describes the format.
// Calls that take a `Communicator` are collective: if one rank throws, all do.

using Json = nlohmann::json;

/// An array sharded across ranks.
struct SharedArray {
  using Use = std::function<void(const Box&, const std::byte* row_major)>;

  std::string name;
  DType dtype;
  Shape shape;
  /// Passes this rank's shard to the callback. Across all ranks, each entry is passed once.
  std::function<void(const Use&)> lend;
};

struct Snapshot {
  Index step;
  std::string experiment;
  Json state;
  std::vector<SharedArray> arrays;
};

/// Atomically adds a checkpoint to `folder` and returns its path. Then removes the checkpoint at
/// `superseded` and all others except the newest `keep - 1` with earlier steps.
std::string save_checkpoint(Communicator& ranks, const std::string& folder,
                            const Snapshot& snapshot, Index keep,
                            const std::string& superseded = "");

/// Saves `snapshot` as the only checkpoint of a folder that does not belong to a run. Replaces at
/// most one checkpoint, of the same kind, and locks the folder while saving.
void replace_checkpoint(Communicator& ranks, const std::string& folder, const Snapshot& snapshot);

/// Not collective. Throws if `replace_checkpoint` would refuse the folder. `has_passes` is true for
/// a run's snapshot, which has `passes` in its state.
void require_replaceable_checkpoint(const std::string& folder, bool has_passes);

/// A stored checkpoint whose checksums have been verified.
class Checkpoint {
 public:
  /// What to do with corrupt checkpoints that are newer than the selected one.
  enum class Damaged : std::uint8_t { leave, set_aside };

  /// Returns the checkpoint at `path`, or else the newest valid one up to `last_step` in that
  /// folder. Throws if all are corrupt. A read failure throws too, and does not count as
  /// corruption.
  static std::optional<Checkpoint> find(Communicator& ranks, const std::string& path,
                                        Damaged damaged, Notices& notices,
                                        Index last_step = std::numeric_limits<Index>::max());

  const std::string& path() const { return path_; }
  Index step() const { return manifest_.at("step"); }
  const Json& state() const { return manifest_.at("state"); }
  std::string experiment_path() const;
  /// A text that differs between checkpoints with other contents: the checksums of its files.
  std::string identity() const {
    return manifest_.dump(-1, ' ', false, Json::error_handler_t::replace);
  }

  std::vector<std::string> names() const;
  bool has(const std::string& name) const;
  /// A scalar has the shape {1}.
  Volume open(const std::string& name) const;
  std::pair<DType, Shape> type_of(const std::string& name) const;

 private:
  /// Throws `InputError` for corruption, and another `runtime_error` for a read failure.
  Checkpoint(Communicator& ranks, std::string path);
  /// Retries twice, since an error may be transient.
  static Checkpoint open_with_retries(Communicator& ranks, const std::string& path);

  std::string file_of(const std::string& array) const;

  std::string path_;
  Json manifest_;
};

}  // namespace tilewise
