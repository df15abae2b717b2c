#pragma once

#include "io/formats/raw.hpp"

namespace tilewise {

/// One file of a store.
struct StoreFile {
  /// For messages.
  std::string path;
  ByteSource bytes;

  Index size() const { return bytes.limit; }
  /// Rejects a span that the file does not hold.
  std::string read(Interval span) const;
};

/// The files of a Zarr store. Keys are paths from its root. Threads may share it.
class ZarrStore {
 public:
  virtual ~ZarrStore() = default;

  /// None if there is no such file.
  virtual std::optional<StoreFile> open(const std::string& key) const = 0;
  /// The keys of the folders directly in one. The root's is empty.
  virtual std::vector<std::string> folders_in(const std::string& key) const = 0;
};

/// A folder, or a zip file.
std::shared_ptr<const ZarrStore> open_zarr_store(const std::string& path);

/// The key of a file or folder in another.
inline std::string child_key(const std::string& folder, const std::string& name) {
  return folder.empty() ? name : folder + "/" + name;
}

}  // namespace tilewise
