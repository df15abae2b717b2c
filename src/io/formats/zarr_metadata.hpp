#pragma once

#include "io/formats/packing.hpp"
#include "io/formats/zarr_store.hpp"

namespace tilewise {

/// How the entries of a Zarr chunk became bytes.
struct ZarrCodecs {
  /// Undoes one codec. `path` is for messages.
  using Decoder = std::function<std::string(std::string bytes, const std::string& path)>;

  Shape chunk;
  /// From the outermost.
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
  /// What a chunk that is absent holds. NaN if the array has no fill value.
  double fill;
  /// Of the chunks' keys. Any of the `separators` may be the one.
  std::string prefix;
  std::string separators;
  ZarrCodecs codecs;
  Packing packing;
};

/// True if the store has an array of version 2 or 3 in the folder `key`.
bool has_zarr_array(const ZarrStore& store, const std::string& key);

/// `name` is the array's, for messages.
ZarrMetadata read_zarr_metadata(const ZarrStore& store, const std::string& key,
                                const std::string& name);

}  // namespace tilewise
