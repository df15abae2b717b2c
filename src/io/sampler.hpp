#pragma once

#include <memory>

#include "geometry/layout.hpp"
#include "io/dataset.hpp"
#include "scalar/philox.hpp"

namespace tilewise {

/// A permutation that depends on the stream and the step alone, on every platform.
void shuffle(std::vector<Index>& items, RandomStream stream, Index step);

/// The samples of one mode, in the order of the current pass. It is the same on every rank.
class Sampler {
 public:
  /// With a `shuffler`, each pass after the first has a new order.
  Sampler(std::shared_ptr<const Dataset> dataset, std::vector<Index> samples,
          std::optional<RandomStream> shuffler);

  Index size() const { return std::ssize(order_); }
  const Dataset& dataset() const { return *dataset_; }

  /// The order depends on the number alone, not on the passes before it.
  void begin_pass(Index pass);

  /// Reads one box of the mini-batch that begins at place `first` of the pass, into dense row-major
  /// memory. `shape` is the mini-batch's, with the field's samples in any shape. With
  /// `on_all_threads`, a large box is shared among them.
  void read(const std::string& field, Index first, const Shape& shape, const Layout& box,
            std::byte* target, bool on_all_threads) const;

 private:
  std::shared_ptr<const Dataset> dataset_;
  std::vector<Index> samples_;
  std::optional<RandomStream> shuffler_;
  std::vector<Index> order_;
  Index pass_ = 0;
};

}  // namespace tilewise
