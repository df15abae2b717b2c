#include "base/output_files.hpp"

#include <fnmatch.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <optional>
#include <utility>

#include "base/error.hpp"
#include "base/open_file.hpp"
#include "base/text.hpp"

namespace tilewise {
namespace {

namespace fs = std::filesystem;

constexpr const char* stamp_attribute = "user.tilewise";

std::string resolved(const std::string& path) {
  std::error_code problem;
  const fs::path whole = fs::weakly_canonical(
      fs::absolute(path.substr(0, path.find_last_not_of('/') + 1), problem), problem);
  return problem ? path : whole.string();
}

bool is_device_or_pipe(const std::string& path) {
  std::error_code missing;
  return fs::is_other(path, missing);
}

/// A fingerprint that changes with the contents, and when the contents are moved or copied away
/// from `target`.
std::string stamp_of(const fs::path& contents, const fs::path& target) {
  struct stat folder = {};
  stat(target.parent_path().c_str(), &folder);
  return fmt::format("{}{} {}", stamp_of_contents(contents), folder.st_ino,
                     target.filename().string());
}

/// Holds the stamp on file systems without extended attributes, such as NFS 3.
fs::path stamp_file(const fs::path& target) {
  return target.parent_path() / fmt::format(".{}.tilewise", target.filename().string());
}

std::optional<std::string> stored_stamp(const fs::path& target) {
  std::array<char, 512> text = {};
  if (const Index size = getxattr(target.c_str(), stamp_attribute, text.data(), text.size());
      size >= 0)
    return std::string(text.data(), size);
  if (!fs::exists(stamp_file(target))) return std::nullopt;
  const OpenFile file(stamp_file(target));
  return file.read(0, file.size());
}

bool begins_with(const std::string& path, std::string_view text) {
  if (!fs::is_regular_file(path) || fs::file_size(path) < text.size()) return false;
  return OpenFile(path).read(0, std::ssize(text)) == text;
}

/// Gives a file the first free name of the form NAME.~1~, as `cp --backup=numbered` does.
fs::path back_up(const fs::path& target) {
  for (int number = 1;; ++number) {
    fs::path backup = fmt::format("{}.~{}~", target.string(), number);
    if (fs::exists(fs::symlink_status(backup))) continue;
    fs::rename(target, backup);
    return backup;
  }
}

}  // namespace

std::string stamp_of_contents(const std::string& contents) {
  Index files = 0;
  std::uintmax_t bytes = 0;
  fs::file_time_type latest = fs::file_time_type::min();
  const auto add = [&](const fs::path& file) {
    ++files;
    if (!fs::is_regular_file(file)) return;
    bytes += fs::file_size(file);
    latest = std::max(latest, fs::last_write_time(file));
  };
  add(contents);
  if (fs::is_directory(contents)) {
    for (const fs::directory_entry& member : fs::recursive_directory_iterator(contents))
      add(member);
  }
  return fmt::format("{} {} {} ", files, bytes, latest.time_since_epoch().count());
}

bool was_made_by(const std::string& path, const std::string& recipe) {
  const std::string target = resolved(path);
  return fs::exists(target) && stored_stamp(target) == stamp_of(target, target) + '/' + recipe;
}

void require_writable(const std::string& path) {
  if (is_device_or_pipe(path)) return;
  if (const Draft draft(path); path.empty() || !std::ofstream(draft.path()))
    reject("cannot write '{}': {}. Choose another path.", path,
           std::strerror(path.empty() ? ENOENT : errno));
}

void OutputFiles::protect(const std::string& pattern) {
  if (!pattern.empty()) unresolved_inputs_.push_back(fs::absolute(pattern));
}

bool OutputFiles::is_input(const std::string& target) const {
  for (const std::string& pattern : std::exchange(unresolved_inputs_, {}))
    inputs_.push_back(escaped(resolved(pattern), R"(\[?)"));
  return std::ranges::any_of(inputs_, [&](const std::string& input) {
    return fnmatch(input.c_str(), target.c_str(), FNM_PATHNAME | FNM_LEADING_DIR) == 0;
  });
}

bool OutputFiles::needs_backup(const std::string& path) const {
  if (std::error_code missing; !fs::exists(path, missing)) return false;
  const std::string target = resolved(path);
  const auto reservation = reserved_.find(target);
  const auto [use, signature] =
      reservation == reserved_.end() ? Reservation{"an output"} : reservation->second;
  if (is_input(target))
    reject("{} would replace '{}', which is an input. Choose another path.", use, path);
  if (overwrites_ || fs::is_empty(target)) return false;
  const std::optional<std::string> stamp = stored_stamp(target);
  // A recipe follows the file's name, after a slash.
  if (stamp && stamp->substr(0, stamp->find('/')) == stamp_of(target, target)) return false;
  const bool is_edited = stamp && !stamp->starts_with(stamp_of_contents(target));
  if (!is_edited && !signature.empty() && begins_with(target, signature)) return false;
  if (backups_ != nullptr) return true;
  reject(
      "{} would replace '{}', which {}. Choose another path, or pass --overwrite (in Python, "
      "overwrite=True).",
      use, path,
      stamp ? "has been changed or moved since Tilewise wrote it"
            : "Tilewise has no record of writing");
}

void OutputFiles::reserve(const std::string& path, const std::string& use,
                          std::string_view signature, bool is_folder) {
  if (is_device_or_pipe(path)) return;
  if (std::error_code missing; fs::is_directory(path, missing) && !is_folder)
    reject("cannot write '{}': {}. Choose another path.", path, std::strerror(EISDIR));
  require_writable(path);
  const auto [known, is_new] =
      reserved_.emplace(resolved(path), Reservation{use, std::string(signature)});
  if (!is_new && known->second.use != use)
    reject("{} would replace '{}', which is for {}. Give each its own path.", use, path,
           known->second.use);
  needs_backup(path);
}

void OutputFiles::write(const std::string& path, std::string_view contents) const {
  if (begins_with(path, contents) && fs::file_size(path) == contents.size()) return;
  write(path, [&](std::ostream& file) { file << contents; });
}

void OutputFiles::write(const std::string& path,
                        const std::function<void(std::ostream&)>& produce) const {
  if (is_device_or_pipe(path)) {
    std::ofstream stream(path, std::ios::binary);
    produce(stream);
    stream.close();
    if (!stream) reject("cannot write '{}': {}. Choose another path.", path, std::strerror(errno));
    return;
  }
  const Draft draft(path);
  draft.write(produce);
  commit(draft);
}

void OutputFiles::commit(const Draft& draft, const std::string& recipe) const {
  const fs::path target = resolved(draft.target());
  if (needs_backup(draft.target()))
    backups_->add("'{}' was not as Tilewise wrote it, so it is kept as '{}'", draft.target(),
                  back_up(target).filename().string());
  const std::string stamp = stamp_of(draft.path(), target) + (recipe.empty() ? "" : '/' + recipe);
  if (setxattr(draft.path().c_str(), stamp_attribute, stamp.data(), stamp.size(), 0) != 0)
    write_file(stamp_file(target), stamp);
  draft.commit();
}

}  // namespace tilewise
