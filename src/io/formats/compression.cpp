#include "io/formats/compression.hpp"

#include <blosc.h>
#include <crc32c/crc32c.h>
#include <zlib.h>
#include <zstd.h>
#include <cerrno>
#include <map>
#include "base/open_file.hpp"
#include "io/formats/encoding.hpp"

namespace tilewise {

namespace {

/// Each returns the number of bytes that it wrote, or a negative one.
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

const std::map<std::string, Unpack>& unpackers() {
  static const std::map<std::string, Unpack> all = {
      {"blosc", from_blosc}, {"gzip", from_deflate}, {"zlib", from_deflate}, {"zstd", from_zstd}};
  return all;
}

}  // namespace

bool is_byte_codec(const std::string& codec) {
  return codec == "crc32c" || unpackers().contains(codec);
}

std::string unpack_bytes(const std::string& codec, std::string bytes, Index limit,
                         const std::string& path) {
  Index size = std::ssize(bytes) - 4;
  if (codec != "crc32c") {
    const std::string packed = std::exchange(bytes, std::string(limit, '\0'));
    size = unpackers().at(codec)(packed, bytes);
  } else if (size >= 0 && crc32c::Crc32c(bytes.data(), size) !=
                              load_number<std::uint32_t>(&bytes[size], Encoding().is_big_endian)) {
    size = -1;
  }
  if (size < 0)
    reject("'{}' is truncated or damaged: {} fails on it. Copy or write it again.", path, codec);
  bytes.resize(size);
  return bytes;
}

std::string zstd_compressed(std::string_view bytes) {
  std::string packed(ZSTD_compressBound(bytes.size()), '\0');
  const std::size_t size =
      ZSTD_compress(packed.data(), packed.size(), bytes.data(), bytes.size(), 1);
  ensure(ZSTD_isError(size) == 0, "zstd cannot compress");
  return packed.substr(0, size);
}

void gzip_file(const std::string& source, const std::string& target) {
  constexpr Index piece = Index{1} << 20;
  const OpenFile plain(source);
  std::unique_ptr<gzFile_s, int (*)(gzFile)> packed(gzopen(target.c_str(), "wb1e"), gzclose);
  bool is_well = packed != nullptr;
  for (Index done = 0; is_well && done < plain.size(); done += piece) {
    const std::string bytes = plain.read(done, std::min(piece, plain.size() - done));
    is_well = gzwrite(packed.get(), bytes.data(), static_cast<unsigned>(bytes.size())) > 0;
  }
  if (!is_well || gzclose(packed.release()) != Z_OK)
    give_up("cannot write '{}': {}.", target, std::strerror(errno));
}

}  // namespace tilewise
