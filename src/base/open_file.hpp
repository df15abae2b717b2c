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

  /// Throws if the file is too short.
  void read(Index offset, std::span<std::byte> target) const;
  std::string read(Index offset, Index count) const;

  void write(Index offset, std::span<const std::byte> bytes) const;
  void write(Index offset, std::string_view text) const {
    write(offset, std::as_bytes(std::span(text)));
  }
  /// Returns once the written data is durable.
  void sync() const;
  /// Syncs and closes the file. A network file system may report a failed write only then.
  void finish();
  /// Returns false if another process holds the lock. The lock lasts as long as this object.
  bool try_lock() const;
  /// False once the path has been removed, or names another file.
  bool is_linked() const;

 private:
  std::string path_;
  int descriptor_;
};

/// Writes, syncs and closes a new file.
void write_durably(const std::string& path, std::string_view contents);

/// Makes a folder's directory entries durable.
void sync_folder(const std::string& path);

/// Also creates missing parents.
void make_folder(const std::string& path);

}  // namespace tilewise
