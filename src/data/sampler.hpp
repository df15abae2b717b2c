#pragma once

#include <memory>
#include <scalar/philox.hpp>
#include "data/dataset.hpp"

namespace tilewise {

/// A permutation that depends on the stream and the step alone, on every platform.
void shuffle(std::vector<Index>& items, RandomStream stream, Index step);

/// The samples of one mode and their order in each pass, which is the same on every rank.
class Sampler {
 public:
  /// With a `shuffler`, each pass after the first has a new order.
  Sampler(std::shared_ptr<const Dataset> dataset, std::vector<Index> samples,
          std::optional<RandomStream> shuffler, bool is_plain)
      : dataset_(std::move(dataset)),
        samples_(std::move(samples)),
        shuffler_(shuffler),
        is_plain_(is_plain) {}

  Index size() const { return std::ssize(samples_); }
  const std::shared_ptr<const Dataset>& dataset() const { return dataset_; }
  /// `other` must have the same samples.
  void replace_dataset(std::shared_ptr<const Dataset> other) { dataset_ = std::move(other); }

  /// The draws at positions `places` of a pass. They depend on `pass` only, not on earlier calls.
  std::vector<Draw> draws(Index pass, Interval places) const;

 private:
  const std::vector<Index>& order_of(Index pass) const;

  std::shared_ptr<const Dataset> dataset_;
  std::vector<Index> samples_;
  std::optional<RandomStream> shuffler_;
  bool is_plain_;
  /// The orders of the latest even and odd passes, since prefetching reaches into the next pass.
  mutable std::array<std::pair<Index, std::vector<Index>>, 2> orders_;
};

}  // namespace tilewise
