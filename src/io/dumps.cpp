#include "io/dumps.hpp"

#include <zip.h>

#include <fmt/ranges.h>

#include "base/error.hpp"
#include "io/formats/numpy.hpp"
#include "io/formats/raw.hpp"

namespace tilewise {

std::string as_npy(const Array& array, DType dtype) {
  return npy_header(array.shape, encoding_of(dtype)) + encode(encoding_of(dtype), array.values);
}

std::string as_npz(const std::string& key, const Array& array, DType dtype) {
  const std::string member = as_npy(array, dtype);
  const std::unique_ptr<zip_source_t, void (*)(zip_source_t*)> memory(
      zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  // Take a second reference, since closing the archive releases one.
  zip_source_keep(memory.get());
  zip_t* archive = zip_open_from_source(memory.get(), ZIP_TRUNCATE, nullptr);
  zip_stat_t facts;
  ensure(archive != nullptr &&
             zip_file_add(archive, (key + ".npy").c_str(),
                          zip_source_buffer(archive, member.data(), member.size(), 0), 0) >= 0 &&
             zip_close(archive) == 0 && zip_source_stat(memory.get(), &facts) == 0 &&
             zip_source_open(memory.get()) == 0,
         "libzip cannot pack an array");
  std::string packed(facts.size, '\0');
  zip_source_read(memory.get(), packed.data(), packed.size());
  zip_source_close(memory.get());
  return packed;
}

std::string as_binary_matrix(const Array& array, Index width, DType dtype) {
  const Index height = std::ssize(array.values) / width;
  const Volume columns = reversed(volume_of("", {height, width}, array.values));
  return encode({'i', 8}, std::vector{static_cast<double>(height), static_cast<double>(width)}) +
         encode(encoding_of(dtype), columns.values<double>(whole_box(columns.shape)));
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

std::string as_table(const Array& array, Index width, std::string_view separator, int digits) {
  std::string text;
  for (Index first = 0; first < std::ssize(array.values); first += width) {
    text += fmt::format(
        "{:.{}g}\n", fmt::join(std::span(array.values).subspan(first, width), separator), digits);
  }
  return text;
}

}  // namespace tilewise
