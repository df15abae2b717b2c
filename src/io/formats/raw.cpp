#include "io/formats/raw.hpp"

#include <zlib.h>
#include <mutex>
#include <set>

namespace tilewise {

namespace {

constexpr Index page_bytes = 4096;
constexpr Index slab_bytes = Index{1} << 20;
/// Deflate's maximum compression ratio.
constexpr Index max_compression = 1032;

class GzipStream {
 public:
  explicit GzipStream(const std::string& path)
      : path_(path), file_(gzopen(path.c_str(), "rbe"), gzclose) {
    if (!file_) reject("cannot open '{}'.", path);
    gzbuffer(file_.get(), 1 << 17);
  }

  void read(Index offset, std::span<std::byte> target) {
    const std::scoped_lock turn(turns_);
    gzseek(file_.get(), offset, SEEK_SET);
    if (read_some(target) < std::ssize(target))
      reject("'{}' is truncated. Copy or write it again.", path_);
  }

  void verify() {
    static std::mutex guard;
    static std::set<std::string> sound;
    if (const std::scoped_lock lock(guard); sound.contains(path_)) return;
    const std::scoped_lock turn(turns_);
    std::vector<std::byte> rest(slab_bytes);
    while (read_some(rest) > 0) {
    }
    const std::scoped_lock lock(guard);
    sound.insert(path_);
  }

 private:
  Index read_some(std::span<std::byte> target) {
    const int got = gzread(file_.get(), target.data(), static_cast<unsigned>(target.size()));
    require_sound(file_.get(), path_);
    return got;
  }

  std::mutex turns_;
  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

}  // namespace

void require_sound(gzFile stream, const std::string& path) {
  int status = Z_OK;
  gzerror(stream, &status);
  if (status != Z_OK)
    reject("'{}' is {}. Copy or download it again.", path,
           status == Z_BUF_ERROR ? "truncated" : "damaged");
}

ByteSource plain_bytes(const std::shared_ptr<const OpenFile>& file) {
  return {file->size(),
          [file](Index offset, std::span<std::byte> target) { file->read(offset, target); }};
}

ByteSource source_of(const Bytes& bytes) {
  return {std::ssize(bytes.data), [bytes](Index offset, std::span<std::byte> target) {
            ensure(offset + target.size() <= bytes.data.size(),
                   "a read passes the end of its bytes");
            std::ranges::copy(bytes.data.subspan(offset, target.size()), target.begin());
          }};
}

ByteSource unzipped_bytes(const std::string& path) {
  const auto file = std::make_shared<const OpenFile>(path);
  if (file->read(0, 2) != "\x1f\x8b") return plain_bytes(file);
  const auto stream = std::make_shared<GzipStream>(path);
  return {file->size() * max_compression, std::bind_front(&GzipStream::read, stream),
          [stream] { stream->verify(); }};
}

Volume raw_volume(std::string name, Shape shape, Encoding encoding, ByteSource source,
                  Index offset) {
  require_sane_shape(shape, name);
  if (const Index needed = entries(shape) * encoding.size; needed > source.limit - offset) {
    reject(
        "{} is truncated: it is too small for the {} bytes of the shape {}. Copy or write it "
        "again.",
        name, needed, format_shape(shape));
  }
  const auto read = [=, strides = row_major_strides(shape), source = std::move(source)](
                        const Box& box, const Landing& landing) {
    // Gaps smaller than a page are read too, to merge adjacent reads.
    Box wide = box;
    int axis = count_of(box) - 1;
    for (;
         axis > 0 && (shape[axis] - box[axis].size()) * strides[axis] * encoding.size < page_bytes;
         --axis)
      wide[axis] = {0, shape[axis]};
    const Index limit = std::min(slab_bytes / encoding.size, wide[axis].size() * strides[axis]);
    std::vector<std::byte> bytes;
    for_each_slab(wide, row_major_order(count_of(box)), limit, [&](const Box& slab) {
      const Box part = intersect(slab, box);
      if (volume(part) == 0) return;
      bytes.resize(volume(slab) * encoding.size);
      source.read(offset + dot(corner_of(slab), strides) * encoding.size, bytes);
      decode(encoding, &bytes[dot(corner_of(within(part, slab)), strides) * encoding.size], strides,
             shape_of(part), landing.of(part, box));
    });
    source.verify();
  };
  return {std::move(name), std::move(shape), read};
}

}  // namespace tilewise
