#include "io/formats/zarr_store.hpp"

#include <zip.h>
#include <filesystem>
#include <map>
#include <mutex>
#include <set>
#include "io/formats/stream.hpp"

namespace tilewise {

namespace {

namespace fs = std::filesystem;

/// Larger members that are not compressed, such as shards, are read in parts.
constexpr Index max_whole_member_bytes = Index{1} << 22;
constexpr Index max_inflated_bytes = Index{1} << 30;

class FolderStore : public ZarrStore {
 public:
  explicit FolderStore(fs::path root) : root_(std::move(root)) {}

  std::optional<StoreFile> open(const std::string& key) const override {
    const fs::path path = root_ / key;
    // A dangling symlink is lost data, not an omitted chunk.
    std::error_code ignored;
    if (fs::symlink_status(path, ignored).type() == fs::file_type::not_found) return std::nullopt;
    return StoreFile{path, plain_bytes(std::make_shared<const OpenFile>(path))};
  }

  std::vector<std::string> folders_in(const std::string& key) const override {
    std::vector<std::string> keys;
    for (const fs::directory_entry& member : fs::directory_iterator(root_ / key)) {
      if (member.is_directory()) keys.push_back(child_key(key, member.path().filename()));
    }
    return keys;
  }

 private:
  fs::path root_;
};

class ZipStore : public ZarrStore, public std::enable_shared_from_this<ZipStore> {
 public:
  explicit ZipStore(const std::string& path)
      : path_(path), archive_(zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard) {
    if (!archive_)
      reject("'{}' is truncated, or is neither a folder nor a zip file. Copy or write it again.",
             path);
    // Zarr appends a duplicate member when it rewrites one, so the last one is current.
    for (zip_int64_t i = 0; i < zip_get_num_entries(archive_.get(), 0); ++i) {
      const char* name = zip_get_name(archive_.get(), i, 0);
      if (name != nullptr) members_[name] = i;
    }
    // Zipping a store's folder puts that folder's name in front of every key.
    for (const std::string& folder : folders_under("")) {
      if (folder.ends_with(".zarr") && !members_.contains("zarr.json") &&
          !members_.contains(".zgroup"))
        root_ = root_.empty() ? folder + "/" : "/";
    }
    if (root_ == "/") root_.clear();
  }

  std::optional<StoreFile> open(const std::string& key) const override {
    const auto member = members_.find(root_ + key);
    if (member == members_.end()) return std::nullopt;
    const zip_int64_t index = member->second;
    const std::string path = child_key(path_, member->first);
    const std::scoped_lock turn(turns_);
    zip_stat_t facts = {};
    zip_stat_index(archive_.get(), index, 0, &facts);
    const auto size = static_cast<Index>(facts.size);
    if (facts.comp_method == ZIP_CM_STORE && size > max_whole_member_bytes) {
      return StoreFile{path,
                       {size, [self = shared_from_this(), index, path](
                                  Index offset, std::span<std::byte> target) {
                          self->read_part(index, offset, target, path);
                        }}};
    }
    if (size < 0 || size > max_inflated_bytes)
      reject("'{}' is past the limit of 1 GiB. Zip it without compression.", path);
    const Member file = open_member(index, path);
    // libzip verifies the CRC only when a read passes the end.
    const Bytes bytes = read_stream(size + 1, [&](std::byte* target, Index room) {
      const Index got = zip_fread(file.get(), target, room);
      if (got < 0) reject_damaged(path);
      return got;
    });
    return StoreFile{path, source_of(bytes)};
  }

  std::vector<std::string> folders_in(const std::string& key) const override {
    std::vector<std::string> keys;
    for (const std::string& name : folders_under(root_ + child_key(key, "")))
      keys.push_back(child_key(key, name));
    return keys;
  }

 private:
  using Member = std::unique_ptr<zip_file_t, int (*)(zip_file_t*)>;

  [[noreturn]] static void reject_damaged(const std::string& path) {
    reject("'{}' is truncated or damaged. Copy or write it again.", path);
  }

  std::set<std::string> folders_under(const std::string& prefix) const {
    std::set<std::string> names;
    for (auto member = members_.lower_bound(prefix);
         member != members_.end() && member->first.starts_with(prefix); ++member) {
      const std::size_t end = member->first.find('/', prefix.size());
      if (end != std::string::npos && end > prefix.size())
        names.insert(member->first.substr(prefix.size(), end - prefix.size()));
    }
    return names;
  }

  Member open_member(zip_int64_t index, const std::string& path) const {
    Member file(zip_fopen_index(archive_.get(), index, 0), zip_fclose);
    if (!file) reject("cannot read '{}': {}. Write it again.", path, zip_strerror(archive_.get()));
    return file;
  }

  void read_part(zip_int64_t index, Index offset, std::span<std::byte> target,
                 const std::string& path) const {
    const std::scoped_lock turn(turns_);
    const Member file = open_member(index, path);
    if (zip_fseek(file.get(), offset, SEEK_SET) != 0 ||
        zip_fread(file.get(), target.data(), target.size()) != std::ssize(target))
      reject_damaged(path);
  }

  std::string path_;
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive_;
  std::map<std::string, zip_int64_t> members_;
  /// The prefix that member names have before the keys.
  std::string root_;
  mutable std::mutex turns_;
};

}  // namespace

std::string StoreFile::read(Interval span) const {
  if (span.begin < 0 || span.end > size())
    reject("'{}' is truncated. Copy or write it again.", path);
  std::string text(span.size(), '\0');
  bytes.read(span.begin, std::as_writable_bytes(std::span(text)));
  return text;
}

std::shared_ptr<const ZarrStore> open_zarr_store(const std::string& path) {
  const OpenFile for_its_messages(path);
  if (fs::is_directory(path)) return std::make_shared<const FolderStore>(path);
  return std::make_shared<ZipStore>(path);
}

}  // namespace tilewise
