#include "base/draft.hpp"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>

#include "base/error.hpp"
#include "base/open_file.hpp"

namespace tilewise {

namespace fs = std::filesystem;

std::string draft_name(const std::string& path) {
  return fmt::format("{}.{:08x}{}", path, std::random_device()(), draft_suffix);
}

Draft::Draft(const std::string& target) : target_(target) {
  if (std::error_code missing; fs::is_symlink(target, missing) && fs::exists(target, missing))
    target_ = fs::canonical(target);
  path_ = draft_name(target_);
}

Draft::~Draft() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void Draft::write(const std::function<void(std::ostream&)>& produce) const {
  std::ofstream file(path_, std::ios::binary);
  produce(file);
  file.close();
  if (!file) reject("cannot write '{}': {}. Choose another path.", target_, std::strerror(errno));
  OpenFile(path_, OpenFile::Access::write).finish();
}

void Draft::commit() const {
  // A rename cannot replace a non-empty folder.
  const bool replaces_folder = fs::is_directory(path_) && fs::exists(target_);
  const std::string replaced = draft_name(target_);
  if (replaces_folder) fs::rename(target_, replaced);
  fs::rename(path_, target_);
  if (replaces_folder) fs::rename(replaced, path_);
}

void write_file(const std::string& path, std::string_view contents) {
  const Draft draft(path);
  draft.write([&](std::ostream& file) { file << contents; });
  draft.commit();
}

}  // namespace tilewise
