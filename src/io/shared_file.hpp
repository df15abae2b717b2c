#pragma once

#include <exception>
#include <optional>

#include "base/open_file.hpp"
#include "comm/communicator.hpp"
#include "geometry/box.hpp"

namespace tilewise {

/// A row-major array in a file, which ranks write by two-phase I/O: the file is cut into stripes,
/// and each stripe's entries are sent to the one rank that writes it. No page has two writers,
/// which on NFS would overwrite each other. All calls are collective.
class SharedFile {
 public:
  /// Returns the row-major bytes of a part of this rank's box.
  using Source = std::function<std::string(const Box& part)>;

  struct Array {
    Shape shape;
    Index entry_bytes;
    /// The byte offset of the data: a multiple of `entry_bytes`.
    Index offset;
  };

  /// Rank `first_writer` owns the first stripe, and therefore writes the header.
  SharedFile(Communicator& ranks, std::string path, Array array, int first_writer = 0)
      : ranks_(ranks),
        path_(std::move(path)),
        array_(std::move(array)),
        first_writer_(first_writer) {}

  void put_header(std::string_view header);
  /// The ranks' boxes are empty, equal or disjoint, and together they form a box.
  void put(const Box& box, const Source& source);
  /// Throws on all ranks if any has failed to write.
  void check();
  /// Syncs and closes the file. Throws on all ranks if any has failed.
  void finish();

  /// Called with the offset and bytes of each write by this rank.
  std::function<void(Index, std::string_view)> on_write = [](Index, std::string_view) {};

 private:
  void put_round(const std::vector<Interval>& stripes, const std::vector<Box>& boxes,
                 const Box& whole, const Source& source);
  /// Defers errors to `check`, so that other ranks do not deadlock waiting for this one.
  void write(Index offset, std::string_view bytes);

  Communicator& ranks_;
  std::string path_;
  Array array_;
  int first_writer_;
  std::optional<OpenFile> file_;
  std::exception_ptr fault_;
};

}  // namespace tilewise
