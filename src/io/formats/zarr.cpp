#include "io/formats/zarr.hpp"

#include <filesystem>
#include <nlohmann/json.hpp>
#include <ranges>
#include "base/text.hpp"
#include "io/formats/compression.hpp"
#include "io/formats/raw.hpp"

namespace tilewise {

namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr Index max_chunk_bytes = Index{1} << 30;
constexpr Index max_metadata_bytes = Index{1} << 24;

/// How the entries of a chunk became bytes.
struct Codecs {
  Shape chunk;
  /// From the outermost.
  Axes order = row_major_order(count_of(chunk));
  Encoding encoding;
  /// In the order in which they were applied.
  std::vector<std::string> on_bytes;
  /// For a shard: how its own chunks and their index are stored.
  std::shared_ptr<const Codecs> inner;
  std::shared_ptr<const Codecs> index;
  bool has_index_first = false;

  Index plain_bytes() const { return entries(chunk) * encoding.size; }
};

struct Metadata {
  Shape shape;
  double fill;
  /// Of the chunks' file names.
  std::string prefix;
  std::string separator;
  Codecs codecs;
};

Json read_json(const fs::path& path) {
  const OpenFile file(path);
  if (file.size() > max_metadata_bytes) reject("'{}' is past the limit of 16 MiB.", file.path());
  const auto limit_depth = [&](int depth, Json::parse_event_t, Json&) {
    if (depth > 64) reject("'{}' nests more than 64 deep.", file.path());
    return true;
  };
  return Json::parse(file.read(0, file.size()), limit_depth);
}

Shape parse_shape(const Json& list, const std::string& name) {
  const auto is_extent = [](const Json& item) { return item.is_number_integer(); };
  if (!list.is_array() || !std::ranges::all_of(list, is_extent))
    reject("{} has a shape that is not a list of integers.", name);
  Shape shape = list.get<Shape>();
  require_sane_shape(shape, name);
  return shape;
}

double parse_fill(const Json& value, const std::string& name) {
  if (value.is_null() || value.is_boolean()) return value == true ? 1 : 0;
  if (!value.is_string()) return value.get<double>();
  const std::optional<double> number = parse_number(value.get<std::string>());
  if (!number) reject("{} has the fill value {}. Use a number.", name, value.dump());
  return *number;
}

void add_byte_codec(Codecs& codecs, const std::string& codec, const std::string& name) {
  if (!is_byte_codec(codec))
    reject("{} uses the codec '{}'. Save it with blosc, zstd, gzip or none.", name, codec);
  if (codecs.plain_bytes() > max_chunk_bytes)
    reject("{} has chunks of {}, past the limit of 1 GiB. Use smaller ones.", name,
           format_bytes(codecs.plain_bytes()));
  codecs.on_bytes.push_back(codec);
}

Metadata parse_version_2(const Json& json, const std::string& name) {
  Codecs codecs{.chunk = parse_shape(json.at("chunks"), name)};
  const Json& type = json.at("dtype");
  codecs.encoding = parse_encoding(type.is_string() ? type.get<std::string>() : "record", name);
  if (json.at("order") == "F") std::ranges::reverse(codecs.order);
  for (const Json& filter : json.value("filters", Json()))
    add_byte_codec(codecs, filter.at("id"), name);
  if (!json.at("compressor").is_null())
    add_byte_codec(codecs, json.at("compressor").at("id"), name);
  const Json separator = json.value("dimension_separator", Json());
  return {parse_shape(json.at("shape"), name), parse_fill(json.at("fill_value"), name), "",
          separator.is_null() ? "." : separator.get<std::string>(), codecs};
}

Codecs parse_codecs(const Json& list, const Shape& chunk, Encoding encoding,
                    const std::string& name) {
  Codecs codecs{.chunk = chunk, .encoding = encoding};
  for (const Json& codec : list) {
    const std::string kind = codec.is_string() ? codec : codec.at("name");
    const Json settings =
        codec.is_string() ? Json::object() : codec.value("configuration", Json::object());
    if (kind == "transpose") {
      const auto axes = settings.at("order").get<Axes>();
      if (axes.size() != chunk.size() || !is_permutation(axes))
        reject("{} has a damaged order of axes.", name);
      codecs.order = select(codecs.order, axes);
    } else if (kind == "bytes") {
      codecs.encoding.is_big_endian = settings.value("endian", "little") == "big";
    } else if (kind == "sharding_indexed" && list.size() == 1) {
      const Shape inner = parse_shape(settings.at("chunk_shape"), name);
      Shape counts = chunk;
      for (int axis = 0; axis < count_of(chunk); ++axis) {
        if (inner.size() != chunk.size() || chunk[axis] % inner[axis] != 0)
          reject("{} has chunks that do not tile its shards.", name);
        counts[axis] /= inner[axis];
      }
      codecs.inner = std::make_shared<const Codecs>(
          parse_codecs(settings.at("codecs"), inner, encoding, name));
      codecs.index = std::make_shared<const Codecs>(
          parse_codecs(settings.at("index_codecs"), joined(counts, {2}), {'i', 8}, name));
      codecs.has_index_first = settings.value("index_location", "end") == "start";
    } else {
      add_byte_codec(codecs, kind.starts_with("numcodecs.") ? kind.substr(10) : kind, name);
    }
  }
  return codecs;
}

Encoding parse_data_type(const Json& type, const std::string& name) {
  const std::string text = type.is_string() ? type : type.at("name");
  const std::size_t digits = std::min(text.find_first_of("123456789"), text.size());
  const std::string kind = text.substr(0, digits);
  if (kind != "float" && kind != "int" && kind != "uint")
    return parse_encoding(text == "bool" ? "b1" : text, name);
  return parse_encoding(
      fmt::format("{}{}", text[0], parse_integer(text.substr(digits)).value_or(0) / 8), name);
}

Metadata parse_version_3(const Json& json, const std::string& name) {
  if (json.at("chunk_grid").at("name") != "regular" ||
      !json.value("storage_transformers", Json()).empty())
    reject("{} has irregular chunks or a storage transformer. Save it without.", name);
  const Json& keys = json.at("chunk_key_encoding");
  const bool is_as_before = keys.at("name") == "v2";
  const std::string separator =
      keys.value("configuration", Json::object()).value("separator", is_as_before ? "." : "/");
  const Shape chunk =
      parse_shape(json.at("chunk_grid").at("configuration").at("chunk_shape"), name);
  return {
      parse_shape(json.at("shape"), name), parse_fill(json.at("fill_value"), name),
      is_as_before ? "" : "c" + separator, separator,
      parse_codecs(json.at("codecs"), chunk, parse_data_type(json.at("data_type"), name), name)};
}

/// The chunk whose bytes are `span` of a file.
Volume open_chunk(const std::shared_ptr<const OpenFile>& file, Interval span, const Codecs& codecs,
                  double fill);

/// `open` gives the chunk at a place of the grid, if it was written.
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

Volume open_shard(const std::shared_ptr<const OpenFile>& file, Interval span, const Codecs& codecs,
                  double fill) {
  const Index length = codecs.index->plain_bytes() + 4 * std::ssize(codecs.index->on_bytes);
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
             file->path());
    const Index begin = span.begin + static_cast<Index>(found[0]);
    return open_chunk(file, {begin, begin + static_cast<Index>(found[1])}, *codecs.inner, fill);
  };
  return {index.name, codecs.chunk, [=](const Box& box, const Landing& landing) {
            read_chunks(box, landing, codecs.inner->chunk, fill, open);
          }};
}

Volume open_chunk(const std::shared_ptr<const OpenFile>& file, Interval span, const Codecs& codecs,
                  double fill) {
  if (codecs.inner) return open_shard(file, span, codecs, fill);
  const std::string name = name_in_file("", file->path());
  const auto bytes = std::make_shared<std::string>();
  if (!codecs.on_bytes.empty()) *bytes = file->read(span.begin, span.size());
  for (const std::string& codec : std::views::reverse(codecs.on_bytes))
    *bytes = unpack_bytes(codec, std::move(*bytes), codecs.plain_bytes() + 64, file->path());
  if ((codecs.on_bytes.empty() ? span.size() : std::ssize(*bytes)) != codecs.plain_bytes())
    reject("{} is truncated, or is not a chunk of {}. Copy or write it again.", name,
           format_shape(codecs.chunk));
  const Shape stored = select(codecs.chunk, codecs.order);
  return rearranged(codecs.on_bytes.empty()
                        ? raw_volume(name, stored, codecs.encoding, plain_bytes(file), span.begin)
                        : volume_in_memory(name, stored, codecs.encoding,
                                           {bytes, std::as_bytes(std::span(*bytes))}),
                    inverse(codecs.order));
}

void find_arrays(const fs::path& root, const fs::path& group, int depth,
                 std::vector<std::string>& keys) {
  for (const fs::directory_entry& member : fs::directory_iterator(group)) {
    if (!member.is_directory()) continue;
    if (is_zarr_array(member.path())) {
      keys.push_back(member.path().lexically_relative(root));
    } else if (depth > 0) {
      find_arrays(root, member.path(), depth - 1, keys);
    }
  }
}

fs::path folder_of(const std::string& path, const std::string& key, std::string_view remedy) {
  const OpenFile for_its_messages(path);
  if (!fs::is_directory(path)) reject("'{}' is not a folder, as a Zarr array is. Unpack it.", path);
  fs::path folder = fs::path(path) / fs::path(key).relative_path();
  if (is_zarr_array(folder)) return folder;
  std::vector<std::string> keys;
  if (!is_zarr_array(path)) find_arrays(path, path, 3, keys);
  if (key.empty() && keys.size() == 1) return fs::path(path) / keys[0];
  std::ranges::sort(keys);
  reject("'{}' has no Zarr array at '{}'; below it are [{}]. {}", path, key.empty() ? "/" : key,
         fmt::join(keys | std::views::take(20), ", "), remedy);
}

}  // namespace

bool is_zarr_array(const std::string& path) {
  const fs::path folder = path;
  try {
    return fs::exists(folder / ".zarray") ||
           (fs::exists(folder / "zarr.json") &&
            read_json(folder / "zarr.json").at("node_type") == "array");
  } catch (const Json::exception& error) {
    reject("'{}' has damaged metadata: {}. Write it again.", path, error.what());
  }
}

Volume open_zarr(const std::string& path, const std::string& key, std::string_view remedy) {
  const std::string name = name_in_file(key, path);
  const fs::path folder = folder_of(path, key, remedy);
  const Metadata array = [&] {
    try {
      return fs::exists(folder / "zarr.json")
                 ? parse_version_3(read_json(folder / "zarr.json"), name)
                 : parse_version_2(read_json(folder / ".zarray"), name);
    } catch (const Json::exception& error) {
      reject("{} has damaged metadata: {}. Write it again.", name, error.what());
    }
  }();
  if (array.shape.empty() || array.codecs.chunk.size() != array.shape.size() ||
      (array.separator != "." && array.separator != "/"))
    reject("{} has no axes, or chunks that do not go with them. Write it again.", name);
  const auto open = [=](const Position& place) -> std::optional<Volume> {
    const fs::path chunk =
        folder / fmt::format("{}{}", array.prefix, fmt::join(place, array.separator));
    if (!fs::exists(chunk)) return std::nullopt;
    const auto file = std::make_shared<const OpenFile>(chunk);
    return open_chunk(file, {0, file->size()}, array.codecs, array.fill);
  };
  return {name, array.shape, [=](const Box& box, const Landing& landing) {
            read_chunks(box, landing, array.codecs.chunk, array.fill, open);
          }};
}

void write_zarr(const std::string& folder, const Volume& source, Encoding encoding, int writer,
                int writers) {
  Shape chunk = source.shape;
  while (entries(chunk) > Index{1} << 20) {
    Index& longest = *std::ranges::max_element(chunk);
    longest = ceil_div(longest, 2);
  }
  const auto put = [&](const std::string& file, std::string_view bytes) {
    const OpenFile target(fs::path(folder) / file, OpenFile::Access::write);
    target.write(0, bytes);
    target.sync();
  };
  Index number = 0;
  for_each_cell(whole_box(source.shape), chunk, [&](const Position& place, const Box& cell) {
    if (number++ % writers != writer) return;
    const std::vector<double> values = framed(source, cell, 0).values<double>(whole_box(chunk));
    put(fmt::to_string(fmt::join(place, ".")), zstd_compressed(encode(encoding, values)));
  });
  if (writer > 0) return;
  const Json metadata = {{"zarr_format", 2},   {"shape", source.shape},
                         {"chunks", chunk},    {"dtype", encoding.spelling()},
                         {"order", "C"},       {"compressor", {{"id", "zstd"}, {"level", 1}}},
                         {"filters", nullptr}, {"fill_value", 0}};
  put(".zarray", metadata.dump(1));
}

}  // namespace tilewise
