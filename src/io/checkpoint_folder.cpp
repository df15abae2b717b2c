#include "io/checkpoint_folder.hpp"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <regex>
#include <thread>

#include "base/error.hpp"
#include "base/text.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// The suffix of a checkpoint that is being replaced by another of the same step.
constexpr const char* previous_suffix = ".previous";

bool has_other_files(const std::string& checkpoint) {
  // NFS renames a removed file that is still open.
  static const std::regex own(
      R"(manifest\.(json|crc32)|experiment\.prototext|\d{4,}-[\w.-]*\.npy|\.nfs\w+)");
  return std::ranges::any_of(fs::directory_iterator(checkpoint), [](const fs::path& member) {
    return !std::regex_match(member.filename().string(), own);
  });
}

}  // namespace

std::string checkpoint_path(const std::string& folder, Index step) {
  return fs::path(folder) / fmt::format("step-{:08}", step);
}

std::map<Index, std::string, std::greater<>> checkpoints_in(const std::string& folder) {
  std::map<Index, std::string, std::greater<>> found;
  if (!fs::is_directory(folder)) return found;
  for (const fs::directory_entry& member : fs::directory_iterator(folder)) {
    const std::string stem = member.path().stem();
    const Index step = parse_integer(stem.substr(stem.find('-') + 1)).value_or(0);
    const std::string path = checkpoint_path(folder, step);
    if (member.path() == path) found[step] = path;
    if (member.path() == path + previous_suffix) found.emplace(step, member.path());
  }
  return found;
}

void publish_checkpoint(const std::string& draft, const std::string& folder, Index step) {
  const std::string path = checkpoint_path(folder, step);
  const std::string previous = path + previous_suffix;
  if (fs::exists(path)) {
    if (fs::exists(previous)) discard_checkpoint(previous);
    fs::rename(path, previous);
  }
  fs::rename(draft, path);
  sync_folder(folder);
  if (fs::exists(previous)) discard_checkpoint(previous);
}

void set_aside(const std::string& path, std::string_view suffix) {
  std::string name = fs::path(path).replace_extension(suffix);
  while (fs::exists(name)) name += "_";
  fs::rename(path, name);
}

void discard_checkpoint(const std::string& path) {
  if (!fs::is_directory(path) || has_other_files(path)) return set_aside(path, ".kept");
  // Rename first, so that a partly deleted checkpoint is never found.
  fs::rename(path, draft_name(path));
}

void remove_drafts(const std::string& folder) {
  static const std::regex draft(R"(step-\d+(\.\w+)*\.part)");
  std::error_code ignored;
  for (const fs::path& member :
       std::vector<fs::path>(fs::directory_iterator(folder, ignored), {})) {
    if (std::regex_match(member.filename().string(), draft)) fs::remove_all(member, ignored);
  }
}

void protect_checkpoints(OutputFiles& outputs, const std::string& path) {
  const fs::path folder = path;
  const fs::path name = (folder / "").parent_path().filename();
  for (const char* file : {manifest_file, seal_file, experiment_file, "*.npy"}) {
    outputs.protect(folder / "step-*" / file);
    if (name.string().starts_with("step-")) outputs.protect(folder / file);
  }
}

FolderLock::FolderLock(const std::string& folder, Holder holder) : holder_(holder) {
  const std::string path = fs::path(folder) / (holder == Holder::run ? run_lock_file : ".saving");
  make_folder(folder);
  require_writable(path);
  // The ranks of a killed job take a moment to exit and release the lock.
  const auto limit = std::chrono::steady_clock::now() + 10s;
  while (!file_.emplace(path, OpenFile::Access::write).try_lock() || !file_->is_linked()) {
    if (std::chrono::steady_clock::now() > limit)
      reject("another job is saving into '{}'. Wait for it, or choose another folder.", folder);
    std::this_thread::sleep_for(20ms);
  }
}

FolderLock::~FolderLock() {
  std::error_code ignored;
  if (holder_ == Holder::one_save && file_) fs::remove(file_->path(), ignored);
}

}  // namespace tilewise
