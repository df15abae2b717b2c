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

/// A zlib stream, or gzip members one after another, from an offset in a file.
class InflatedStream {
 public:
  InflatedStream(std::shared_ptr<const OpenFile> file, Index start)
      : file_(std::move(file)), start_(start), next_(start) {
    constexpr int either_header = 32;
    if (inflateInit2(&stream_, MAX_WBITS + either_header) != Z_OK) throw std::bad_alloc();
  }
  InflatedStream(const InflatedStream&) = delete;
  InflatedStream& operator=(const InflatedStream&) = delete;
  ~InflatedStream() { inflateEnd(&stream_); }

  void read(Index offset, std::span<std::byte> target) {
    const std::scoped_lock turn(turns_);
    if (offset < position_) {
      inflateReset(&stream_);
      std::tie(next_, position_, stream_.avail_in, has_ended_) = std::tuple(start_, 0, 0U, false);
    }
    skip_to(offset);
    if (position_ < offset || read_some(target) < std::ssize(target)) reject_stream(true);
  }

  void verify() {
    static std::mutex guard;
    static std::set<std::string> sound;
    if (const std::scoped_lock lock(guard); sound.contains(file_->path())) return;
    const std::scoped_lock turn(turns_);
    skip_to(std::numeric_limits<Index>::max());
    const std::scoped_lock lock(guard);
    sound.insert(file_->path());
  }

 private:
  [[noreturn]] void reject_stream(bool is_truncated) const {
    reject("'{}' is {}. Copy or download it again.", file_->path(),
           is_truncated ? "truncated" : "damaged");
  }

  void skip_to(Index offset) {
    std::vector<std::byte> skipped(std::min(offset - position_, slab_bytes));
    while (position_ < offset && !has_ended_)
      read_some(std::span(skipped).first(std::min(offset - position_, slab_bytes)));
  }

  Index read_some(std::span<std::byte> target) {
    stream_.next_out = reinterpret_cast<Bytef*>(target.data());
    stream_.avail_out = static_cast<uInt>(target.size());
    while (stream_.avail_out > 0 && !has_ended_) {
      if (stream_.avail_in == 0) {
        input_ = file_->read(next_, std::clamp<Index>(file_->size() - next_, 0, 1 << 17));
        next_ += std::ssize(input_);
        stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
        stream_.avail_in = static_cast<uInt>(input_.size());
      }
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (status == Z_STREAM_END) {
        const Index after = next_ - stream_.avail_in;
        has_ended_ = after + 2 > file_->size() || file_->read(after, 2) != "\x1f\x8b";
        inflateReset(&stream_);
      } else if (status != Z_OK) {
        // The next read starts again.
        position_ = std::numeric_limits<Index>::max();
        reject_stream(status == Z_BUF_ERROR);
      }
    }
    const Index count = std::ssize(target) - stream_.avail_out;
    position_ += count;
    return count;
  }

  std::mutex turns_;
  std::shared_ptr<const OpenFile> file_;
  Index start_;
  /// The next offsets in the file and in the inflated bytes.
  Index next_;
  Index position_ = 0;
  bool has_ended_ = false;
  std::string input_;
  z_stream stream_ = {};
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
  return file->read(0, 2) == "\x1f\x8b" ? inflated_bytes(file, 0) : plain_bytes(file);
}

ByteSource inflated_bytes(const std::shared_ptr<const OpenFile>& file, Index start) {
  const auto stream = std::make_shared<InflatedStream>(file, start);
  return {file->size() * max_compression, std::bind_front(&InflatedStream::read, stream),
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
