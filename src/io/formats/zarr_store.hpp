#pragma once

#include "io/formats/raw.hpp"

namespace tilewise {

/// One file of a store.
struct StoreFile {
  /// For messages.
  std::string path;
  ByteSource bytes;

  Index size() const { return bytes.limit; }
  /// Throws if `span` is outside the file.
  std::string read(Interval span) const;
};

/// The files of a Zarr store, keyed by their paths from its root. Thread-safe.
class ZarrStore {
 public:
  virtual ~ZarrStore() = default;

  /// None if there is no such file.
  virtual std::optional<StoreFile> open(const std::string& key) const = 0;
  /// The keys of the immediate subfolders of `key`. The root's key is empty.
  virtual std::vector<std::string> folders_in(const std::string& key) const = 0;
};

/// A folder, or a zip file.
std::shared_ptr<const ZarrStore> open_zarr_store(const std::string& path);

/// The key of the file or folder `name` inside `folder`.
inline std::string child_key(const std::string& folder, const std::string& name) {
  return folder.empty() ? name : folder + "/" + name;
}

}  // namespace tilewise
