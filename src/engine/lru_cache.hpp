#pragma once

#include <algorithm>
#include <list>
#include <string>

namespace tilewise {

/// Keeps the values that were used most recently.
template <class Cached> class LruCache {
 public:
  explicit LruCache(std::size_t capacity) : capacity_(capacity) {}

  /// Null if the key is absent.
  const Cached* find(const std::string& key) {
    const auto found = std::ranges::find(entries_, key, &Entry::first);
    if (found == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found);
    return &found->second;
  }

  const Cached& insert(const std::string& key, Cached value) {
    entries_.remove_if([&](const Entry& entry) { return entry.first == key; });
    if (entries_.size() == capacity_) entries_.pop_back();
    return entries_.emplace_front(key, std::move(value)).second;
  }

  void clear() { entries_.clear(); }

 private:
  using Entry = std::pair<std::string, Cached>;

  std::size_t capacity_;
  std::list<Entry> entries_;
};

}  // namespace tilewise
