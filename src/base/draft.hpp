#pragma once

#include <functional>
#include <iosfwd>
#include <string>
#include <string_view>

namespace tilewise {

/// Ends the name of a file or folder that is being written or removed.
inline constexpr std::string_view draft_suffix = ".part";

/// A name beside `path` that no process on any host has used.
std::string draft_name(const std::string& path);

/// A file or folder that is written beside its target, and takes its place only once it is whole.
/// Until then, the destructor removes it.
class Draft {
 public:
  /// A symbolic link is followed.
  explicit Draft(const std::string& target);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  const std::string& path() const { return path_; }
  const std::string& target() const { return target_; }

  /// Writes it as a file, piece by piece.
  void write(const std::function<void(std::ostream&)>& produce) const;
  /// Renames it. Its contents must have been synced.
  void commit() const;

 private:
  std::string target_;
  std::string path_;
};

/// For Tilewise's own files, such as its cache. What users name goes through `OutputFiles`.
void write_file(const std::string& path, std::string_view contents);

}  // namespace tilewise
