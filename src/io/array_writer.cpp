#include "io/array_writer.hpp"

#include <zip.h>

#include <bit>
#include <ostream>

#include <fmt/ranges.h>

#include "base/error.hpp"
#include "base/file.hpp"

namespace tilewise {
namespace {

std::string as_npy(const Array& array, DType dtype) {
  std::string header = fmt::format("{{'descr': '{}f{}', 'fortran_order': False, 'shape': ({},)}}",
                                   std::endian::native == std::endian::big ? '>' : '<',
                                   size_of(dtype), fmt::join(array.shape, ", "));
  // The data begins at a multiple of 64 bytes, after 10 of preamble.
  header.resize(round_up(10 + std::ssize(header) + 1, 64) - 10, ' ');
  header.back() = '\n';
  std::string bytes("\x93NUMPY\x01\x00", 8);
  bytes += {static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  bytes += header;
  with_type(dtype, [&]<class T>() {
    const std::vector<T> values(array.values.begin(), array.values.end());
    bytes.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
  });
  return bytes;
}

}  // namespace

void write_npy(const std::string& path, const Array& array, DType dtype) {
  write_file(path, as_npy(array, dtype));
}

void write_npz(const std::string& path, const std::string& key, const Array& array, DType dtype) {
  require_writable(path);
  const std::string member = as_npy(array, dtype);
  zip_t* archive = zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  if (archive == nullptr) reject("cannot write '{}'. Choose another path.", path);
  zip_source_t* source = zip_source_buffer(archive, member.data(), member.size(), 0);
  const bool is_added = zip_file_add(archive, (key + ".npy").c_str(), source, 0) >= 0;
  if (is_added && zip_close(archive) == 0) return;
  const std::string cause = zip_strerror(archive);
  if (!is_added) zip_source_free(source);
  zip_discard(archive);
  reject("cannot write '{}': {}. Choose another path.", path, cause);
}

void write_table(const std::string& path, const Array& array, Index width,
                 std::string_view separator, int digits) {
  write_file(path, [&](std::ostream& file) {
    for (Index first = 0; first < std::ssize(array.values); first += width) {
      file << fmt::format(
          "{:.{}g}\n", fmt::join(std::span(array.values).subspan(first, width), separator), digits);
    }
  });
}

}  // namespace tilewise
