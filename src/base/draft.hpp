#pragma once

#include <functional>
#include <iosfwd>
#include <string>
#include <string_view>

namespace tilewise {

/// The suffix of a temporary file or folder that is being written or removed.
inline constexpr std::string_view draft_suffix = ".part";

/// A random temporary name beside `path`, unique across processes and hosts.
std::string draft_name(const std::string& path);

/// A temporary file or folder beside its target, which `commit` renames into place. The destructor
/// removes an uncommitted draft.
class Draft {
 public:
  /// Follows `target` if it is a symbolic link.
  explicit Draft(const std::string& target);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  const std::string& path() const { return path_; }
  const std::string& target() const { return target_; }

  /// Writes the draft as a file, through a stream.
  void write(const std::function<void(std::ostream&)>& produce) const;
  /// Renames the draft to its target. The contents must have been synced.
  void commit() const;

 private:
  std::string target_;
  std::string path_;
};

/// For Tilewise's own files, such as its cache. User-named paths go through `OutputFiles`.
void write_file(const std::string& path, std::string_view contents);

}  // namespace tilewise
