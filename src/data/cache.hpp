#pragma once

#include <mutex>
#include "data/dataset.hpp"

namespace tilewise {

/// Caches the regions of samples that a rank has read, up to a capacity. Every epoch visits all
/// samples, so eviction would gain nothing.
class SampleCache {
 public:
  explicit SampleCache(Index capacity) : room_(capacity) {}

  /// Routes the data set's reads through this cache. The data set must have `is_stable` set.
  void serve(Dataset& dataset);

 private:
  struct Entry;
  using Key = std::pair<int, Index>;

  Sample open(Key key, const std::function<Sample()>& load);
  void read(Entry& entry, const Box& box, const Landing& landing,
            const std::function<Volume()>& load);
  bool reserve(Index bytes);

  std::mutex guard_;
  Index room_;
  int datasets_ = 0;
  std::map<Key, std::map<std::string, std::shared_ptr<Entry>>> samples_;
};

}  // namespace tilewise
