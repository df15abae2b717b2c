#pragma once

#include <functional>
#include <map>
#include <optional>

#include "base/open_file.hpp"
#include "base/output_files.hpp"

// A folder of checkpoints. Just one rank looks into it or changes it, since a network file system
// may show each host another state.

namespace tilewise {

inline constexpr const char* manifest_file = "manifest.json";
inline constexpr const char* seal_file = "manifest.crc32";
inline constexpr const char* experiment_file = "experiment.prototext";
/// The lock of a run's folder, which stays there.
inline constexpr const char* run_lock_file = ".lock";

/// The path of each checkpoint by its step, from the latest.
std::map<Index, std::string, std::greater<>> checkpoints_in(const std::string& folder);

std::string checkpoint_path(const std::string& folder, Index step);

/// Gives a whole draft its name. A crash at any moment leaves it or the one that it replaces.
void publish_checkpoint(const std::string& draft, const std::string& folder, Index step);

/// Removes a checkpoint. One into which somebody has put other files is renamed to `.kept` instead.
void discard_checkpoint(const std::string& path);

/// Renames a checkpoint, so that it is no longer found.
void set_aside(const std::string& path, std::string_view suffix);

/// Removes what crashes and `discard_checkpoint` have left.
void remove_drafts(const std::string& folder);

/// Keeps outputs from replacing files of the checkpoint at `path`, or of those in that folder.
void protect_checkpoints(OutputFiles& outputs, const std::string& path);

/// Keeps other jobs from saving into a folder, which it makes. It waits 10 seconds for them.
class FolderLock {
 public:
  enum class Holder : std::uint8_t { run, one_save };

  FolderLock(const std::string& folder, Holder holder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

 private:
  Holder holder_;
  std::optional<OpenFile> file_;
};

}  // namespace tilewise
