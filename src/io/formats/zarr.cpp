#include "io/formats/zarr.hpp"

#include <filesystem>
#include <nlohmann/json.hpp>
#include <ranges>
#include "base/open_file.hpp"
#include "io/formats/compression.hpp"
#include "io/formats/ome_zarr.hpp"
#include "io/formats/zarr_metadata.hpp"

namespace tilewise {

namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

/// The chunk whose bytes are `span` of a file.
Volume open_chunk(const StoreFile& file, Interval span, const ZarrCodecs& codecs, double fill);

/// `open` returns the chunk at a grid position, or nothing if it was never written.
void read_chunks(const Box& box, const Landing& landing, const Shape& chunk, double fill,
                 const std::function<std::optional<Volume>(const Position&)>& open) {
  for_each_cell(box, chunk, [&](const Position& place, const Box& cell) {
    const Box part = intersect(box, cell);
    if (const std::optional<Volume> stored = open(place)) {
      stored->read(within(part, cell), landing.of(part, box));
    } else {
      landing.of(part, box).fill(shape_of(part), fill);
    }
  });
}

Volume open_shard(const StoreFile& file, Interval span, const ZarrCodecs& codecs, double fill) {
  const Index length = codecs.index->plain_bytes() + 4 * std::ssize(codecs.index->decoders);
  const Index start = codecs.has_index_first ? span.begin : span.end - length;
  const Volume index = open_chunk(file, intersect({start, start + length}, span), *codecs.index, 0);
  const auto open = [=](const Position& place) -> std::optional<Volume> {
    Box pair = whole_box(index.shape);
    for (int axis = 0; axis < count_of(place); ++axis) pair[axis] = {place[axis], place[axis] + 1};
    const std::vector<double> found = index.values<double>(pair);
    if (found[0] == -1 && found[1] == -1) return std::nullopt;
    if (!(found[0] >= 0 && found[1] >= 0 &&
          found[0] + found[1] <= static_cast<double>(span.size())))
      reject("'{}' is truncated or damaged: its index points outside it. Copy or write it again.",
             file.path);
    const Index begin = span.begin + static_cast<Index>(found[0]);
    return open_chunk(file, {begin, begin + static_cast<Index>(found[1])}, *codecs.inner, fill);
  };
  return {index.name, select(codecs.chunk, codecs.order),
          [=](const Box& box, const Landing& landing) {
            read_chunks(box, landing, codecs.inner->chunk, fill, open);
          }};
}

Volume open_chunk(const StoreFile& file, Interval span, const ZarrCodecs& codecs, double fill) {
  StoreFile plain = file;
  if (!codecs.decoders.empty()) {
    const auto bytes = std::make_shared<std::string>(file.read(span));
    for (const ZarrCodecs::Decoder& decoder : std::views::reverse(codecs.decoders))
      *bytes = decoder(std::move(*bytes), file.path);
    const Bytes decoded = {bytes, std::as_bytes(std::span(*bytes))};
    if (!codecs.inner && std::ssize(*bytes) == codecs.plain_bytes()) {
      return rearranged(
          volume_in_memory(file.path, select(codecs.chunk, codecs.order), codecs.encoding, decoded),
          inverse(codecs.order));
    }
    plain.bytes = source_of(decoded);
    span = {0, plain.size()};
  }
  if (codecs.inner) return rearranged(open_shard(plain, span, codecs, fill), inverse(codecs.order));
  const std::string name = name_in_file("", file.path);
  if (span.size() != codecs.plain_bytes())
    reject("{} is truncated, or is not a chunk of {}. Copy or write it again.", name,
           format_shape(codecs.chunk));
  return rearranged(raw_volume(name, select(codecs.chunk, codecs.order), codecs.encoding,
                               plain.bytes, span.begin),
                    inverse(codecs.order));
}

void find_arrays(const ZarrStore& store, const std::string& group, int depth,
                 std::vector<std::string>& keys) {
  for (const std::string& member : store.folders_in(group)) {
    if (has_zarr_array(store, member)) {
      keys.push_back(member);
    } else if (depth > 0) {
      find_arrays(store, member, depth - 1, keys);
    }
  }
}

/// The store's folder for the array that `key` selects.
std::string folder_of(const ZarrStore& store, const std::string& path, const std::string& key,
                      std::string_view remedy) {
  std::string folder = fs::path(key).relative_path().lexically_normal();
  if (folder.ends_with('/')) folder.pop_back();
  if (has_zarr_array(store, folder)) return folder;
  // bioformats2raw puts its first image one folder down.
  for (const std::string& group : {folder, child_key(folder, "0")}) {
    const std::vector<OmeLevel> levels = ome_levels(store, group, name_in_file(key, path));
    const bool has_others =
        group != folder && !read_zarr_attributes(store, child_key(folder, "1")).is_null();
    if (!levels.empty() && !has_others && has_zarr_array(store, levels[0].key))
      return levels[0].key;
  }
  std::vector<std::string> keys;
  if (!has_zarr_array(store, "")) find_arrays(store, "", 3, keys);
  if (key.empty() && keys.size() == 1) return keys[0];
  std::ranges::sort(keys);
  reject("'{}' has no Zarr array at '{}'; below it are [{}]. {}", path, key.empty() ? "/" : key,
         fmt::join(keys | std::views::take(20), ", "), remedy);
}

}  // namespace

bool is_zarr_array(const std::string& path) {
  return fs::is_directory(path) && has_array_at_root(path);
}

bool is_zarr_group(const std::string& path) {
  const fs::path folder = path;
  return fs::exists(folder / ".zgroup") ||
         (fs::exists(folder / "zarr.json") && !is_zarr_array(path));
}

bool has_array_at_root(const std::string& path) {
  return has_zarr_array(*open_zarr_store(path), "");
}

Scan open_zarr(const std::string& path, const std::string& key, std::string_view remedy,
               Content content) {
  const std::string name = name_in_file(key, path);
  const std::shared_ptr<const ZarrStore> store = open_zarr_store(path);
  const std::string folder = folder_of(*store, path, key, remedy);
  const ZarrMetadata array = read_zarr_metadata(*store, folder, name);
  const auto open = [=](const Position& place) -> std::optional<Volume> {
    for (const char separator : array.separators) {
      const std::string chunk =
          fmt::format("{}{}", array.prefix, fmt::join(place, std::string(1, separator)));
      if (const std::optional<StoreFile> file = store->open(child_key(folder, chunk)))
        return open_chunk(*file, {0, file->size()}, array.codecs, array.fill);
    }
    return std::nullopt;
  };
  const auto read = [=](const Box& box, const Landing& landing) {
    read_chunks(box, landing, array.codecs.chunk, array.fill, open);
  };
  Scan scan{unpacked({name, array.shape, read}, array.codecs.encoding, array.packing, content)};
  for (const OmeLevel& level : ome_levels(*store, fs::path(folder).parent_path(), name)) {
    if (level.key == folder && level.rank == count_of(array.shape)) scan.geometry = level.geometry;
  }
  return scan;
}

void write_zarr(const std::string& folder, const Volume& source, Encoding encoding, int writer,
                int writers, char separator) {
  Shape chunk = source.shape;
  while (entries(chunk) > Index{1} << 20) {
    Index& longest = *std::ranges::max_element(chunk);
    longest = ceil_div(longest, 2);
  }
  const auto put = [&](const std::string& file, std::string_view bytes) {
    make_folder((fs::path(folder) / file).parent_path());
    write_durably(fs::path(folder) / file, bytes);
  };
  Index number = 0;
  for_each_cell(whole_box(source.shape), chunk, [&](const Position& place, const Box& cell) {
    if (number++ % writers != writer) return;
    const std::vector<double> values = framed(source, cell, 0).values<double>(whole_box(chunk));
    put(fmt::to_string(fmt::join(place, std::string(1, separator))),
        zstd_compressed(encode(encoding, values)));
  });
  if (writer > 0) return;
  const Json metadata = {{"zarr_format", 2},
                         {"shape", source.shape},
                         {"chunks", chunk},
                         {"dtype", encoding.spelling()},
                         {"order", "C"},
                         {"compressor", {{"id", "zstd"}, {"level", 1}}},
                         {"filters", nullptr},
                         {"fill_value", 0},
                         {"dimension_separator", std::string(1, separator)}};
  put(".zarray", metadata.dump(1));
}

}  // namespace tilewise
