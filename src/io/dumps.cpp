#include "io/dumps.hpp"

#include <zip.h>

#include <ostream>

#include <fmt/ranges.h>

#include "base/error.hpp"
#include "base/file.hpp"
#include "io/formats/numpy.hpp"
#include "io/formats/raw.hpp"

namespace tilewise {
namespace {

std::string as_npy(const Array& array, DType dtype) {
  return npy_header(array.shape, encoding_of(dtype)) + encode(encoding_of(dtype), array.values);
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

void write_matrix(const std::string& path, const Array& array, Index width, DType dtype) {
  const Index height = std::ssize(array.values) / width;
  const Volume columns = reversed(volume_of(path, {height, width}, array.values));
  write_file(
      path, encode({'i', 8}, std::vector{static_cast<double>(height), static_cast<double>(width)}) +
                encode(encoding_of(dtype), columns.values<double>(whole_box(columns.shape))));
}

Volume open_matrix(const std::string& path) {
  const auto file = std::make_shared<const OpenFile>(path);
  const std::string name = name_in_file("", path);
  const std::string header = file->read(0, 16);
  const Shape columns = {load_number<Index>(&header[8], false),
                         load_number<Index>(header.data(), false)};
  require_sane_shape(columns, name);
  const bool has_doubles = file->size() == 16 + 8 * entries(columns);
  if (!has_doubles && file->size() != 16 + 4 * entries(columns))
    reject("{} is truncated, or is not a matrix of floats or doubles. Copy or save it again.",
           name);
  return reversed(raw_volume(name, columns, encoding_of(has_doubles ? DType::f64 : DType::f32),
                             plain_bytes(file), 16));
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
