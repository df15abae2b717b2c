#include "io/formats/numpy.hpp"

#include <zip.h>

#include <algorithm>
#include <limits>
#include <regex>

#include "base/error.hpp"
#include "base/text.hpp"
#include "io/formats/raw.hpp"
#include "io/formats/stream.hpp"

namespace tilewise {
namespace {

/// Arrays of plain numbers have headers of about 128 bytes.
constexpr std::size_t max_header_bytes = 2048;

/// The first group of `pattern`, which follows a key of the header's dictionary.
std::optional<std::string> header_value(const std::string& header, std::string_view key,
                                        std::string_view pattern) {
  std::smatch match;
  const std::regex entry(fmt::format(R"(['"]{}['"]\s*:\s*{})", key, pattern));
  return std::regex_search(header, match, entry) ? std::optional(match.str(1)) : std::nullopt;
}

struct NumpyHeader {
  Shape shape;
  Encoding encoding;
  bool is_column_major;
  /// The byte offset of the data.
  Index offset;
};

NumpyHeader parse_header(const std::string& name, std::string_view text,
                         bool takes_complex = false) {
  if (!text.starts_with("\x93NUMPY")) {
    reject("{} is not a .npy array. {}", name,
           text.starts_with("PK") ? "It looks like a .npz, for the numpy_npz reader."
                                  : "Write it with numpy.save.");
  }
  const std::size_t start = text.size() > 6 && text[6] == 1 ? 10 : 12;
  std::size_t length = 0;
  for (std::size_t i = start; i > 8 && start <= text.size(); --i) {
    length = length << 8 | static_cast<unsigned char>(text[i - 1]);
  }
  if (text.size() < start + length)
    reject("{} is truncated in its header. Copy or write it again.", name);

  const std::string header(text.substr(start, std::min(length, max_header_bytes)));
  const auto type = header_value(header, "descr", R"(['"]([<>|=][a-zA-Z]\d{1,2})['"])");
  const auto order = header_value(header, "fortran_order", "(True|False)");
  auto extents = header_value(header, "shape", R"(\(([\d,L ]*)\))");
  if (!type || !order || !extents) {
    reject("{} has a damaged header, or holds objects or records. Save a plain array of numbers.",
           name);
  }
  std::ranges::replace_if(
      *extents, [](char letter) { return letter == ',' || letter == 'L'; }, ' ');
  Shape shape;
  for (const std::string& word : words(*extents)) {
    shape.push_back(parse_integer(word).value_or(std::numeric_limits<Index>::max()));
  }
  if (takes_complex && (*type)[1] == 'c') {
    if (*order == "True")
      reject("{} is complex and in Fortran's order. Save numpy.ascontiguousarray of it.", name);
    const Index part_bytes = parse_integer(type->substr(2)).value_or(0) / 2;
    return {joined(shape, {2}), parse_encoding(fmt::format("{}f{}", (*type)[0], part_bytes), name),
            false, static_cast<Index>(start + length)};
  }
  return {shape, parse_encoding(*type, name), *order == "True", static_cast<Index>(start + length)};
}

StoredArray parse_npy(const std::string& name, Bytes file, bool takes_complex = false) {
  const NumpyHeader header = parse_header(name, file.text(), takes_complex);
  file.data = file.data.subspan(header.offset);
  return {name, std::move(file), header.shape, header.encoding, header.is_column_major};
}

}  // namespace

StoredArray open_npy(const std::string& path, bool takes_complex) {
  return parse_npy(fmt::format("'{}'", path), map_file(path), takes_complex);
}

Volume open_npy_volume(const std::string& path) {
  const std::string name = fmt::format("'{}'", path);
  const auto file = std::make_shared<const OpenFile>(path);
  NumpyHeader header =
      parse_header(name, file->read(0, std::min<Index>(file->size(), 2 * max_header_bytes)));
  if (header.shape.empty()) header.shape = {1};
  if (header.is_column_major) std::ranges::reverse(header.shape);
  const Volume stored =
      raw_volume(name, header.shape, header.encoding, plain_bytes(file), header.offset);
  return header.is_column_major ? reversed(stored) : stored;
}

std::string npy_header(const Shape& shape, Encoding encoding) {
  std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{})}}", encoding.spelling(),
                  fmt::join(shape, ", "), shape.empty() ? "" : ",");
  // The data begins at a multiple of 64 bytes, after 10 of preamble.
  header.resize(round_up(10 + std::ssize(header) + 1, 64) - 10, ' ');
  header.back() = '\n';
  return std::string("\x93NUMPY\x01\x00", 8) + static_cast<char>(header.size() % 256) +
         static_cast<char>(header.size() / 256) + header;
}

StoredArray load_npz(const std::string& path, const std::string& key, std::string_view remedy) {
  if (map_file(path).text().starts_with("\x93NUMPY")) {
    reject("'{}' is a .npy array, not a .npz archive. Use the numpy reader.", path);
  }
  const std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
      zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  if (!archive)
    reject("'{}' is truncated, or is not a .npz archive. Write it with numpy.savez.", path);
  const bool takes_only_one = key.empty() && zip_get_num_entries(archive.get(), 0) == 1;
  const zip_int64_t index =
      takes_only_one ? 0 : zip_name_locate(archive.get(), (key + ".npy").c_str(), 0);
  if (index < 0) {
    std::vector<std::string> members;
    for (zip_int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
      const char* member = zip_get_name(archive.get(), i, 0);
      members.emplace_back(member == nullptr ? "?" : member);
    }
    reject("'{}' has no array '{}'; it holds [{}]. {}", path, key, fmt::join(members, ", "),
           remedy);
  }
  const std::string name = name_in_file(key, path);
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> member(
      zip_fopen_index(archive.get(), index, 0), zip_fclose);
  if (!member) reject("cannot read {}: {}. Write it again.", name, zip_strerror(archive.get()));
  return parse_npy(name,
                   read_stream(std::numeric_limits<Index>::max(), [&](std::byte* out, Index room) {
                     const Index got = zip_fread(member.get(), out, room);
                     if (got < 0) {
                       reject("{} is damaged: {}. Copy or write it again.", name,
                              zip_file_strerror(member.get()));
                     }
                     return got;
                   }));
}

}  // namespace tilewise
