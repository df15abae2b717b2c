#pragma once

#include <nlohmann/json.hpp>

#include "io/formats/packing.hpp"
#include "io/formats/zarr_store.hpp"

namespace tilewise {

/// How a Zarr chunk is encoded.
struct ZarrCodecs {
  /// Undoes one codec. `path` is for messages.
  using Decoder = std::function<std::string(std::string bytes, const std::string& path)>;

  Shape chunk;
  /// The storage order of the axes, outermost first.
  Axes order = row_major_order(count_of(chunk));
  Encoding encoding;
  /// In the order in which the codecs were applied.
  std::vector<Decoder> decoders;
  /// For a shard: how its own chunks and their index are stored.
  std::shared_ptr<const ZarrCodecs> inner;
  std::shared_ptr<const ZarrCodecs> index;
  bool has_index_first = false;

  Index plain_bytes() const { return entries(chunk) * encoding.size; }
};

struct ZarrMetadata {
  Shape shape;
  /// The value of absent chunks. NaN if the array has no fill value.
  double fill;
  /// The prefix of chunk keys, and the candidate separators, which are tried in order.
  std::string prefix;
  std::string separators;
  ZarrCodecs codecs;
  Packing packing;
};

/// True if the store has an array of version 2 or 3 in the folder `key`.
bool has_zarr_array(const ZarrStore& store, const std::string& key);

/// Those of the group or array in the folder `key`, or null.
nlohmann::json read_zarr_attributes(const ZarrStore& store, const std::string& key);

/// `name` identifies the array in error messages.
ZarrMetadata read_zarr_metadata(const ZarrStore& store, const std::string& key,
                                const std::string& name);

}  // namespace tilewise
