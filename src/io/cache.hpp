#pragma once

#include <mutex>
#include "io/dataset.hpp"

namespace tilewise {

/// Keeps what a rank has read of its samples, until it is full. Passes go through all samples, so
/// dropping one for another would gain nothing.
class SampleCache {
 public:
  explicit SampleCache(Index capacity) : room_(capacity) {}

  /// From now on the data set, which is stable, reads through this cache.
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
