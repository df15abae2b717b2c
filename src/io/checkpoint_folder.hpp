#pragma once

#include <functional>
#include <map>
#include <optional>

#include "base/open_file.hpp"
#include "base/output_files.hpp"

// Operations on a folder of checkpoints. Only one rank lists or changes the folder, since a network
// file system may show each host a different state.

namespace tilewise {

inline constexpr const char* manifest_file = "manifest.json";
inline constexpr const char* seal_file = "manifest.crc32";
inline constexpr const char* experiment_file = "experiment.prototext";
/// The lock file of a run's folder. It is not removed when the run ends.
inline constexpr const char* run_lock_file = ".lock";

/// The path of each checkpoint by step, newest first.
std::map<Index, std::string, std::greater<>> checkpoints_in(const std::string& folder);

std::string checkpoint_path(const std::string& folder, Index step);

/// Renames a complete draft into place. A crash leaves either the new checkpoint or the old one.
void publish_checkpoint(const std::string& draft, const std::string& folder, Index step);

/// Removes a checkpoint, or renames it to `.kept` if it contains unrelated files.
void discard_checkpoint(const std::string& path);

/// Renames a checkpoint, so that it is no longer found.
void set_aside(const std::string& path, std::string_view suffix);

/// Deletes the temporary folders left by crashes and by `discard_checkpoint`.
void remove_drafts(const std::string& folder);

/// Keeps outputs from replacing files of the checkpoint at `path`, or of those in that folder.
void protect_checkpoints(OutputFiles& outputs, const std::string& path);

/// Creates a folder and locks it against saves by other jobs. Waits up to 10 seconds for the lock.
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
