#pragma once

#include <span>
#include <string>
#include "base/shape.hpp"

namespace tilewise {

/// A file that is read or written at any offset, by any thread.
class OpenFile {
 public:
  /// `write` creates the file if need be, and keeps its contents.
  enum class Access : std::uint8_t { read, write };

  explicit OpenFile(std::string path, Access access = Access::read);
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  const std::string& path() const { return path_; }
  Index size() const;

  /// Rejects a file that ends too soon.
  void read(Index offset, std::span<std::byte> target) const;
  std::string read(Index offset, Index count) const;

  void write(Index offset, std::span<const std::byte> bytes) const;
  void write(Index offset, std::string_view text) const {
    write(offset, std::as_bytes(std::span(text)));
  }
  /// Returns once what was written would survive a crash.
  void sync() const;
  /// Syncs and closes it. A network file system may report a failed write only then.
  void finish();
  /// False if another process has the lock, which lasts as long as this object.
  bool try_lock() const;
  /// False once its path has been removed, or names another file.
  bool is_linked() const;

 private:
  std::string path_;
  int descriptor_;
};

/// Writes a new file, and finishes it.
void write_durably(const std::string& path, std::string_view contents);

/// Makes the names in a folder survive a crash.
void sync_folder(const std::string& path);

/// With its parents.
void make_folder(const std::string& path);

}  // namespace tilewise
