#include "io/formats/zarr_metadata.hpp"

#include <absl/strings/escaping.h>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include "base/text.hpp"
#include "io/formats/compression.hpp"
#include "io/formats/zarr_filters.hpp"

namespace tilewise {

namespace {

using Json = nlohmann::json;

constexpr Index max_chunk_bytes = Index{1} << 30;
constexpr Index max_metadata_bytes = Index{1} << 24;

/// Python writes NaN and the infinities as bare words, which JSON lacks.
std::string with_constants_quoted(std::string_view text) {
  std::string result;
  for (bool is_in_string = false; !text.empty();) {
    std::size_t length = is_in_string && text[0] == '\\' ? 2 : 1;
    if (text[0] == '"') is_in_string = !is_in_string;
    std::string_view quote;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (is_in_string || !text.starts_with(word)) continue;
      length = word.size();
      quote = "\"";
    }
    result.append(quote).append(text.substr(0, length)).append(quote);
    text.remove_prefix(std::min(length, text.size()));
  }
  return result;
}

/// Null if the store has no such file.
Json read_json(const ZarrStore& store, const std::string& folder, const std::string& name) {
  const std::optional<StoreFile> file = store.open(child_key(folder, name));
  if (!file) return nullptr;
  if (file->size() > max_metadata_bytes) reject("'{}' is past the limit of 16 MiB.", file->path);
  const auto limit_depth = [&](int depth, Json::parse_event_t, Json&) {
    if (depth > 64) reject("'{}' nests more than 64 deep.", file->path);
    return true;
  };
  try {
    return Json::parse(with_constants_quoted(file->read({0, file->size()})), limit_depth);
  } catch (const Json::exception& error) {
    reject("'{}' has damaged metadata: {}. Write it again.", file->path, error.what());
  }
}

Shape parse_shape(const Json& list, const std::string& name) {
  const auto is_extent = [](const Json& item) { return item.is_number_integer(); };
  if (!list.is_array() || !std::ranges::all_of(list, is_extent))
    reject("{} has a shape that is not a list of integers.", name);
  Shape shape = list.get<Shape>();
  require_sane_shape(shape, name);
  return shape;
}

/// As in "<f4" or "float32".
Encoding parse_data_type(const Json& type, const std::string& name) {
  if (type.is_array()) return parse_encoding("record", name);
  const std::string text = type.is_string() ? type : type.at("name");
  const std::size_t digits = std::min(text.find_first_of("123456789"), text.size());
  const std::string kind = text.substr(0, digits);
  if (kind != "float" && kind != "int" && kind != "uint")
    return parse_encoding(text == "bool" ? "b1" : text, name);
  return parse_encoding(
      fmt::format("{}{}", text[0], parse_integer(text.substr(digits)).value_or(0) / 8), name);
}

double first_entry(const void* bytes, Encoding encoding) {
  double value = 0;
  decode(encoding, static_cast<const std::byte*>(bytes), std::span(&value, 1));
  return value;
}

/// A string may hold a number, its bits in hexadecimal, or a base64 double as xarray writes it.
double parse_scalar(const Json& value, Encoding encoding, std::string_view what,
                    const std::string& name) {
  if (value.is_boolean() || value == "true" || value == "false")
    return value == true || value == "true" ? 1 : 0;
  if (value.is_number()) return value.get<double>();
  const std::string text = value.is_string() ? value.get<std::string>() : "";
  if (const std::optional<double> number = parse_number(text)) return *number;
  if (std::uint64_t bits = 0;
      text.starts_with("0x") &&
      std::from_chars(&text[2], &text[text.size()], bits, 16).ptr == &text[text.size()]) {
    std::string bytes;
    for (int i = 0; i < encoding.size; ++i) bytes += static_cast<char>(bits >> (8 * i));
    return first_entry(bytes.data(), {encoding.kind, encoding.size, false});
  }
  if (std::string bytes; absl::Base64Unescape(text, &bytes) && bytes.size() == sizeof(double))
    return first_entry(bytes.data(), {'f', sizeof(double), false});
  reject("{} has the {} {:.60}. Use a number.", name, what, value.dump());
}

double parse_fill(const Json& array, Encoding encoding, const std::string& name) {
  const Json& value = array.at("fill_value");
  return value.is_null() ? NAN : parse_scalar(value, encoding, "fill value", name);
}

Packing parse_packing(const Json& attributes, Encoding encoding, const std::string& name) {
  return cf_packing(
      [&](const std::string& key) {
        std::vector<double> numbers;
        // A scalar iterates as a list of one element, and null as an empty list.
        for (const Json& item : attributes.contains(key) ? attributes.at(key) : Json())
          numbers.push_back(parse_scalar(item, encoding, key, name));
        return numbers;
      },
      name);
}

/// Collects codecs in encoding order, and tracks the chunk's type and maximum size after each.
class Pipeline {
 public:
  Pipeline(const Shape& chunk, Encoding encoding, std::string name)
      : codecs{.chunk = chunk, .encoding = encoding},
        name_(std::move(name)),
        stored_(encoding),
        limit_(codecs.plain_bytes()) {}

  void add(const std::string& kind, const Json& settings) {
    // These two codecs only round, so there is nothing to decode.
    if (kind == "bitround" || (kind == "quantize" && type(settings, "astype", stored_) == stored_))
      return;
    if (codecs.plain_bytes() > max_chunk_bytes)
      reject("{} has chunks of {}, past the limit of 1 GiB. Use smaller ones.", name_,
             format_bytes(codecs.plain_bytes()));
    if (is_byte_codec(kind)) {
      const std::string location = text(settings, "location", kind == "crc32c" ? "end" : "start");
      codecs.decoders.emplace_back([kind, location, limit = limit_](std::string bytes,
                                                                    const std::string& path) {
        return is_checksum(kind) ? verified_bytes(kind, std::move(bytes), location == "start", path)
                                 : unpack_bytes(kind, bytes, limit, path);
      });
      // Incompressible data may grow.
      limit_ += is_checksum(kind) ? 4 : limit_ / 64 + 1024;
    } else if (kind == "shuffle") {
      add_filter([size = settings.value("elementsize", Index{4})](const std::string& bytes) {
        return unshuffled(bytes, size);
      });
    } else {
      add_array_filter(kind, settings);
    }
  }

  /// Adds a version 3 codec list, which includes the array-to-bytes or sharding codec.
  void add_all(const Json& list) {
    for (const Json& codec : list) {
      const std::string kind = codec.is_string() ? codec : codec.at("name");
      const Json settings =
          codec.is_string() ? Json::object() : codec.value("configuration", Json::object());
      if (kind == "transpose") {
        const auto axes = settings.at("order").get<Axes>();
        if (axes.size() != codecs.chunk.size() || !is_permutation(axes))
          reject("{} has a damaged order of axes.", name_);
        codecs.order = select(codecs.order, axes);
      } else if (kind == "bytes") {
        codecs.encoding.is_big_endian = settings.value("endian", "little") == "big";
        if (codecs.encoding.is_big_endian) require_no_filter("big-endian bytes");
      } else if (kind == "sharding_indexed") {
        require_no_filter("sharding");
        add_sharding(settings);
      } else {
        add(kind.starts_with("numcodecs.") ? kind.substr(10) : kind, settings);
      }
    }
    if (depends_on_order_ && !std::ranges::is_sorted(codecs.order))
      reject("{} is transposed, and has the filter delta or packbits. Save it with just one.",
             name_);
  }

  ZarrCodecs codecs;

 private:
  static std::string text(const Json& settings, const char* key, const std::string& unset) {
    const Json value = settings.value(key, Json());
    return value.is_null() ? unset : value.get<std::string>();
  }

  Encoding type(const Json& settings, const char* key, Encoding unset) const {
    return parse_data_type(text(settings, key, unset.spelling()), name_);
  }

  template <class Filter> void add_filter(const Filter& filter) {
    codecs.decoders.emplace_back(
        [filter](const std::string& bytes, const std::string&) { return filter(bytes); });
  }

  void add_array_filter(const std::string& kind, const Json& settings) {
    const bool casts = kind == "astype";
    if (!casts && kind != "delta" && kind != "fixedscaleoffset" && kind != "quantize" &&
        kind != "packbits")
      reject("{} uses the codec '{}'. Save it with blosc, zstd, gzip or none.", name_, kind);
    const Encoding plain = type(settings, casts ? "decode_dtype" : "dtype", stored_);
    stored_ = type(settings, casts ? "encode_dtype" : "astype", plain);
    limit_ = std::min(ceil_div(limit_, plain.size) * stored_.size + 1, max_chunk_bytes + 1);
    depends_on_order_ = depends_on_order_ || kind == "delta" || kind == "packbits";
    if (kind == "packbits") {
      add_filter(&unpacked_bits);
    } else if (kind == "delta") {
      add_filter([plain, stored = stored_](const std::string& bytes) {
        return summed(bytes, stored, plain);
      });
    } else {
      add_filter([plain, stored = stored_, scale = settings.value("scale", 1.0),
                  offset = settings.value("offset", 0.0)](const std::string& bytes) {
        return rescaled(bytes, stored, plain, scale, offset);
      });
    }
  }

  void require_no_filter(std::string_view next) const {
    if (!codecs.decoders.empty())
      reject("{} has a filter that is followed by {}. Save it with just one.", name_, next);
  }

  void add_sharding(const Json& settings) {
    const Shape shard = select(codecs.chunk, codecs.order);
    Pipeline inner(parse_shape(settings.at("chunk_shape"), name_), codecs.encoding, name_);
    Shape counts = shard;
    for (int axis = 0; axis < count_of(shard); ++axis) {
      if (inner.codecs.chunk.size() != shard.size() || shard[axis] % inner.codecs.chunk[axis] != 0)
        reject("{} has chunks that do not tile its shards.", name_);
      counts[axis] /= inner.codecs.chunk[axis];
    }
    inner.add_all(settings.at("codecs"));
    Pipeline index(joined(counts, {2}), {'i', 8}, name_);
    index.add_all(settings.at("index_codecs"));
    codecs.inner = std::make_shared<const ZarrCodecs>(inner.codecs);
    codecs.index = std::make_shared<const ZarrCodecs>(index.codecs);
    codecs.has_index_first = settings.value("index_location", "end") == "start";
    limit_ = std::min(inner.limit_, max_chunk_bytes) * std::min(entries(counts), max_chunk_bytes);
    limit_ = std::min(limit_ + index.limit_, 2 * max_chunk_bytes - 1);
  }

  std::string name_;
  /// The entry type after the filters so far, and the chunk's maximum size in bytes at that point.
  Encoding stored_;
  Index limit_;
  bool depends_on_order_ = false;
};

ZarrMetadata parse_version_2(const Json& json, const Json& attributes, const std::string& name) {
  const Encoding encoding = parse_data_type(json.at("dtype"), name);
  Pipeline pipeline(parse_shape(json.at("chunks"), name), encoding, name);
  if (json.at("order") == "F") std::ranges::reverse(pipeline.codecs.order);
  for (const Json& filter : json.value("filters", Json())) pipeline.add(filter.at("id"), filter);
  if (const Json& codec = json.at("compressor"); !codec.is_null())
    pipeline.add(codec.at("id"), codec);
  // Before zarr 2.8, the metadata did not record that a store has nested folders.
  const bool is_nested = json.value("dimension_separator", Json()) == "/";
  ZarrMetadata array{parse_shape(json.at("shape"), name),
                     parse_fill(json, encoding, name),
                     "",
                     is_nested ? "/." : "./",
                     pipeline.codecs,
                     parse_packing(attributes, encoding, name)};
  // xarray keeps _FillValue as the fill value. But 0 is also Zarr's default, and OME-Zarr's images
  // name their axes as xarray does.
  const bool is_packed = array.packing.scale != 1 || array.packing.offset != 0;
  const bool names_axes = attributes.contains("_ARRAY_DIMENSIONS");
  if (array.fill == 0 ? is_packed && names_axes : is_packed || names_axes)
    array.packing.missing.push_back(array.fill);
  return array;
}

ZarrMetadata parse_version_3(const Json& json, const std::string& name) {
  if (json.at("chunk_grid").at("name") != "regular" ||
      !json.value("storage_transformers", Json()).empty())
    reject("{} has irregular chunks or a storage transformer. Save it without.", name);
  const Json& keys = json.at("chunk_key_encoding");
  const bool is_as_before = keys.at("name") == "v2";
  const std::string separator =
      keys.value("configuration", Json::object()).value("separator", is_as_before ? "." : "/");
  if (separator != "." && separator != "/")
    reject("{} has the separator '{:.20}' in its chunks' keys. Write it again.", name, separator);
  const Encoding encoding = parse_data_type(json.at("data_type"), name);
  Pipeline pipeline(parse_shape(json.at("chunk_grid").at("configuration").at("chunk_shape"), name),
                    encoding, name);
  pipeline.add_all(json.at("codecs"));
  return {parse_shape(json.at("shape"), name),
          parse_fill(json, encoding, name),
          is_as_before ? "" : "c" + separator,
          separator,
          pipeline.codecs,
          parse_packing(json.value("attributes", Json()), encoding, name)};
}

}  // namespace

bool has_zarr_array(const ZarrStore& store, const std::string& key) {
  if (store.open(child_key(key, ".zarray"))) return true;
  const Json node = read_json(store, key, "zarr.json");
  return node.contains("node_type") && node.at("node_type") == "array";
}

Json read_zarr_attributes(const ZarrStore& store, const std::string& key) {
  const Json node = read_json(store, key, "zarr.json");
  return node.contains("attributes") ? node.at("attributes") : read_json(store, key, ".zattrs");
}

ZarrMetadata read_zarr_metadata(const ZarrStore& store, const std::string& key,
                                const std::string& name) {
  try {
    const Json node = read_json(store, key, "zarr.json");
    ZarrMetadata array = node.is_null() ? parse_version_2(read_json(store, key, ".zarray"),
                                                          read_json(store, key, ".zattrs"), name)
                                        : parse_version_3(node, name);
    if (array.shape.empty() || array.codecs.chunk.size() != array.shape.size())
      reject("{} has no axes, or chunks that do not go with them. Write it again.", name);
    return array;
  } catch (const Json::exception& error) {
    reject("{} has damaged metadata: {}. Write it again.", name, error.what());
  }
}

}  // namespace tilewise
