#pragma once

#include <map>
#include <vector>

#include "base/draft.hpp"

namespace tilewise {

/// The rule for every path that a user names as an output: write beside it, rename, and replace
/// only what Tilewise wrote there and nobody has changed since. A run's inputs are never replaced.
/// Just the rank that writes a file calls this for it.
class OutputFiles {
 public:
  /// With `overwrites`, other files are replaced too.
  explicit OutputFiles(bool overwrites) : overwrites_(overwrites) {}

  /// Protects an input. A `*` stands for any part of a name.
  void protect(const std::string& pattern);

  /// Fails now if writing would later, or if the path has been reserved before. `use` names the
  /// output in messages. A copy of an earlier output is known by its first bytes, `signature`.
  void reserve(const std::string& path, const std::string& use, std::string_view signature = "",
               bool is_folder = false);

  /// Devices and pipes are written directly.
  void write(const std::string& path, std::string_view contents) const;
  void write(const std::string& path, const std::function<void(std::ostream&)>& produce) const;
  /// For a draft that the caller has written and synced.
  void commit(const Draft& draft) const;

 private:
  struct Reservation {
    std::string use;
    std::string signature;
  };

  void require_replaceable(const std::string& path) const;

  bool overwrites_;
  /// Patterns for fnmatch, without symbolic links.
  std::vector<std::string> inputs_;
  std::map<std::string, Reservation> reserved_;
};

/// Fails now, and leaves no trace, if no file can be made beside `path`.
void require_writable(const std::string& path);

}  // namespace tilewise
