#include "io/formats/idx.hpp"

#include <zlib.h>

#include "base/error.hpp"
#include "io/formats/raw.hpp"
#include "io/formats/stream.hpp"

namespace tilewise {

StoredArray load_idx(const std::string& path, int rank) {
  map_file(path);  // Throws with the cause if the file cannot be opened, which zlib omits.
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) reject("cannot open '{}'.", path);
  const auto read = [&](std::byte* out, Index room) -> Index {
    const int got = gzread(file.get(), out, static_cast<unsigned>(room));
    require_sound(file.get(), path);
    return got;
  };

  const Index header_bytes = 4 + 4 * Index{rank};
  const Bytes header = read_stream(header_bytes, read);
  const auto word = [&](Index index) {
    Index value = 0;
    for (const std::byte byte : header.data.subspan(4 * index, 4))
      value = value << 8 | std::to_integer<int>(byte);
    return value;
  };
  constexpr Index unsigned_bytes = 0x800;
  if (std::ssize(header.data) < header_bytes || word(0) != unsigned_bytes + rank) {
    reject("'{}' is not an IDX file of {}. Check data_filename and label_filename.", path,
           rank == 1 ? "labels" : "images");
  }
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) shape.push_back(word(1 + axis));
  // Request one extra byte, so that zlib reaches the checksum.
  Bytes data = read_stream(is_within_limits(shape) ? entries(shape) + 1 : 0, read);
  return {fmt::format("'{}'", path), std::move(data), shape, {'u', 1}, false};
}

}  // namespace tilewise
