#pragma once

#include <map>
#include <vector>

#include "base/context.hpp"
#include "base/draft.hpp"

namespace tilewise {

/// Writes user-named output paths atomically, through a draft and a rename. Replaces only files
/// that Tilewise wrote there and that are unmodified, and never a run's inputs. Only the rank that
/// writes a file calls this class for that file.
class OutputFiles {
 public:
  /// With `overwrites`, other files are replaced too. Otherwise, with `backups`, they get a
  /// numbered name, which a notice there gives.
  explicit OutputFiles(bool overwrites, Notices* backups = nullptr)
      : overwrites_(overwrites), backups_(backups) {}

  /// Protects an input from being replaced. `*` matches any part of a name. Looks nothing up, since
  /// NFS clients cache a missing name that another rank may be about to create.
  void protect(const std::string& pattern);

  /// Throws now if a later write would fail, or if the path is reserved for another use. `use`
  /// names the output in messages. The leading bytes `signature` identify a copy of an earlier
  /// output.
  void reserve(const std::string& path, const std::string& use, std::string_view signature = "",
               bool is_folder = false);

  /// Devices and pipes are written directly.
  void write(const std::string& path, std::string_view contents) const;
  void write(const std::string& path, const std::function<void(std::ostream&)>& produce) const;
  /// For a draft that the caller has written and synced. `recipe` is a line of text that stands for
  /// all that the contents depend on.
  void commit(const Draft& draft, const std::string& recipe = "") const;

 private:
  struct Reservation {
    std::string use;
    std::string signature;
  };

  bool is_input(const std::string& target) const;
  /// Throws if the file at `path` must stay there.
  bool needs_backup(const std::string& path) const;

  bool overwrites_;
  Notices* backups_;
  /// Absolute. The first `is_input` after `protect` moves them to `inputs_`.
  mutable std::vector<std::string> unresolved_inputs_;
  /// Patterns for fnmatch, without symbolic links.
  mutable std::vector<std::string> inputs_;
  std::map<std::string, Reservation> reserved_;
};

/// True if `path` is as it was committed there, with this recipe.
bool was_made_by(const std::string& path, const std::string& recipe);

/// A fingerprint that changes when a file or a folder's contents change.
std::string stamp_of_contents(const std::string& contents);

/// Throws if no file can be created beside `path`. Leaves no file behind.
void require_writable(const std::string& path);

}  // namespace tilewise
