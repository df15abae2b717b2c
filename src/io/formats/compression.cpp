#include "io/formats/compression.hpp"

#include <blosc.h>
#include <bzlib.h>
#include <crc32c/crc32c.h>
#include <lz4.h>
#include <zlib.h>
#include <zstd.h>
#include <cerrno>
#include <map>
#include "base/open_file.hpp"
#include "io/formats/encoding.hpp"

namespace tilewise {

namespace {

/// Returns the number of bytes written, or a negative number on failure.
using Unpack = Index (*)(std::string_view source, std::span<char> target);

Index from_blosc(std::string_view source, std::span<char> target) {
  std::size_t size = 0;
  if (blosc_cbuffer_validate(source.data(), source.size(), &size) != 0) return -1;
  return blosc_decompress_ctx(source.data(), target.data(), target.size(), 1);
}

Index from_deflate(std::string_view source, std::span<char> target) {
  z_stream stream = {};
  constexpr int either_header = 32;
  if (inflateInit2(&stream, MAX_WBITS + either_header) != Z_OK) return -1;
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(source.data()));
  stream.avail_in = static_cast<uInt>(source.size());
  stream.next_out = reinterpret_cast<Bytef*>(target.data());
  stream.avail_out = static_cast<uInt>(target.size());
  const bool is_whole = inflate(&stream, Z_FINISH) == Z_STREAM_END;
  inflateEnd(&stream);
  return is_whole ? static_cast<Index>(stream.total_out) : -1;
}

Index from_zstd(std::string_view source, std::span<char> target) {
  const std::size_t size =
      ZSTD_decompress(target.data(), target.size(), source.data(), source.size());
  return ZSTD_isError(size) != 0 ? -1 : static_cast<Index>(size);
}

Index from_bz2(std::string_view source, std::span<char> target) {
  auto size = static_cast<unsigned>(target.size());
  const int status =
      BZ2_bzBuffToBuffDecompress(target.data(), &size, const_cast<char*>(source.data()),
                                 static_cast<unsigned>(source.size()), 0, 0);
  return status == BZ_OK ? Index{size} : -1;
}

/// An LZ4 block, preceded by a 4-byte size.
Index from_lz4(std::string_view source, std::span<char> target) {
  if (source.size() <= 4) return -1;
  return LZ4_decompress_safe(&source[4], target.data(), static_cast<int>(source.size() - 4),
                             static_cast<int>(target.size()));
}

/// A control byte below 32 counts the literals that follow. Any other begins a length and a
/// distance, from which earlier output is copied.
Index from_lzf(std::string_view source, std::span<char> target) {
  Index read = 0;
  Index written = 0;
  const auto next = [&]() -> Index {
    return read++ < std::ssize(source) ? static_cast<unsigned char>(source[read - 1]) : 0;
  };
  while (read < std::ssize(source)) {
    const Index control = next();
    const bool is_literal = control < 32;
    Index length = is_literal ? control + 1 : (control >> 5) + 2;
    if (control >> 5 == 7) length += next();
    const Index distance = is_literal ? 0 : (control & 31) * 256 + next() + 1;
    if (distance > written || length > std::ssize(target) - written) return -1;
    for (; length > 0; --length, ++written)
      target[written] = is_literal ? static_cast<char>(next()) : target[written - distance];
  }
  return read == std::ssize(source) ? written : -1;
}

const std::map<std::string, Unpack>& unpackers() {
  static const std::map<std::string, Unpack> all = {
      {"blosc", from_blosc}, {"bz2", from_bz2},      {"gzip", from_deflate}, {"lz4", from_lz4},
      {"lzf", from_lzf},     {"zlib", from_deflate}, {"zstd", from_zstd}};
  return all;
}

std::uint32_t checksum(const std::string& codec, std::string_view bytes) {
  if (codec == "crc32c") return crc32c::Crc32c(bytes.data(), bytes.size());
  const auto* data = reinterpret_cast<const Bytef*>(bytes.data());
  return codec == "crc32" ? crc32_z(0, data, bytes.size()) : adler32_z(1, data, bytes.size());
}

[[noreturn]] void reject_bytes(const std::string& codec, const std::string& path) {
  reject("'{}' is truncated or damaged: {} fails on it. Copy or write it again.", path, codec);
}

}  // namespace

bool is_checksum(const std::string& codec) {
  return codec == "adler32" || codec == "crc32" || codec == "crc32c";
}

bool is_byte_codec(const std::string& codec) {
  return is_checksum(codec) || unpackers().contains(codec);
}

std::string unpack_bytes(const std::string& codec, std::string_view bytes, Index limit,
                         const std::string& path) {
  std::string plain(limit, '\0');
  const Index size = unpackers().at(codec)(bytes, plain);
  if (size < 0) reject_bytes(codec, path);
  plain.resize(size);
  return plain;
}

std::string verified_bytes(const std::string& codec, std::string bytes, bool has_sum_first,
                           const std::string& path) {
  if (bytes.size() < 4) reject_bytes(codec, path);
  const std::size_t place = has_sum_first ? 0 : bytes.size() - 4;
  const auto sum = load_number<std::uint32_t>(&bytes[place], Encoding().is_big_endian);
  bytes.erase(place, 4);
  if (checksum(codec, bytes) != sum) reject_bytes(codec, path);
  return bytes;
}

std::string zstd_compressed(std::string_view bytes) {
  std::string packed(ZSTD_compressBound(bytes.size()), '\0');
  const std::size_t size =
      ZSTD_compress(packed.data(), packed.size(), bytes.data(), bytes.size(), 1);
  ensure(ZSTD_isError(size) == 0, "zstd cannot compress");
  return packed.substr(0, size);
}

void gzip_file(const std::string& source, const std::string& target, Index plain_bytes) {
  constexpr Index piece = Index{1} << 20;
  const OpenFile plain(source);
  write_durably(target, plain.read(0, plain_bytes));
  std::unique_ptr<gzFile_s, int (*)(gzFile)> packed(gzopen(target.c_str(), "ab1e"), gzclose);
  bool is_well = packed != nullptr;
  for (Index done = plain_bytes; is_well && done < plain.size(); done += piece) {
    const std::string bytes = plain.read(done, std::min(piece, plain.size() - done));
    is_well = gzwrite(packed.get(), bytes.data(), static_cast<unsigned>(bytes.size())) > 0;
  }
  if (!is_well || gzclose(packed.release()) != Z_OK)
    give_up("cannot write '{}': {}.", target, std::strerror(errno));
}

}  // namespace tilewise
