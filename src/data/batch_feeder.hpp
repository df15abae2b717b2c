#pragma once

#include "data/data.hpp"
#include "data/mixup.hpp"
#include "data/scatter.hpp"

namespace tilewise {

/// The part of a mini-batch that one run of a graph takes.
struct MicroBatch {
  MiniBatch samples;
  /// Where the samples begin in their mini-batch, and its size.
  Index first_sample = 0;
  Index whole_batch = 0;
  /// Keys the random numbers.
  Index step = 0;
  /// The boxes of the samples' fields that this rank reads. Runs of one graph share the object.
  std::shared_ptr<const std::vector<Need>> needs;

  bool operator==(const MicroBatch&) const = default;
};

/// Gives this rank its boxes of each micro-batch: read, prefetched or scattered, and then mixed up.
class BatchFeeder {
 public:
  /// `io_threads` prefetch slow samples. With `on_all_threads`, the rank's compute threads share
  /// large reads. It keeps references to `data` and `ranks`.
  BatchFeeder(const Data& data, Communicator& ranks, std::optional<Mixup> mixup, int io_threads,
              bool on_all_threads);

  // All ranks call these two together.

  /// Starts reading the first few of the micro-batches that run next.
  void prefetch(std::span<const MicroBatch> upcoming);
  /// Comes before `read`. Samples from code may differ each time that they are opened, so this
  /// reads all their fields at once.
  void begin(const MicroBatch& batch);

  void read(const MicroBatch& batch, const Need& need, std::byte* target);
  /// Drops all references to samples.
  void clear();

  bool prefetches() const { return loader_.reads_ahead(); }

  /// Calls add the time that they spend on getting samples.
  double seconds = 0;

 private:
  const std::shared_ptr<const Dataset>& dataset_of(const MicroBatch& batch) const;
  const Scatter& scatter_for(const MicroBatch& batch);
  std::vector<Draw> mixup_partners(const Mixup& mixup, const MicroBatch& batch) const;
  void blend(const Mixup& mixup, const MicroBatch& batch, const Need& need, std::byte* target);

  const Data& data_;
  Communicator& ranks_;
  std::optional<Mixup> mixup_;
  bool on_all_threads_;
  Loader loader_;
  std::map<std::shared_ptr<const std::vector<Need>>, Scatter> scatters_;
  /// What `begin` has loaded.
  struct {
    MicroBatch batch;
    std::shared_ptr<const Delivery> samples;
    std::shared_ptr<const Delivery> partners;
  } loaded_;
};

}  // namespace tilewise
