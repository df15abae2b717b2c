#pragma once

#include <scalar/philox.hpp>
#include "data/dataset.hpp"
#include "proto/readers.pb.h"
#include "schema/messages.hpp"

namespace tilewise {

/// The random generator of one transform for one draw. Every rank gets the same numbers.
class Dice {
 public:
  Dice(RandomStream stream, Draw draw)
      : stream_{stream.bits(draw.pass, draw.sample)}, is_plain_(draw.is_plain) {}

  bool is_plain() const { return is_plain_; }
  double between(double low, double high) {
    return low + (high - low) * static_cast<double>(roll() >> 11) * 0x1p-53;
  }
  bool happens(double probability) { return !is_plain_ && between(0, 1) < probability; }
  /// A random integer in [0, `room`], or the midpoint if the draw is plain.
  Index offset(Index room) {
    return is_plain_ ? room / 2 : static_cast<Index>(roll() % (room + 1));
  }

 private:
  std::uint64_t roll() { return stream_.bits(0, rolls_++); }

  RandomStream stream_;
  bool is_plain_;
  Index rolls_ = 0;
};

using Transform = std::function<void(Sample&, Draw, Dice&)>;

/// `is_stable` means that the transform's input is the same in every pass.
Transform volume_transform(const proto::Transform& spec, bool is_stable);
/// A transform that works on an image's planes and rounds to bytes. Null for other kinds.
Transform image_transform(const proto::Transform& spec, Pixels pixels);

/// Applies a reader's transforms, in order.
void add_transforms(const proto::Reader& reader, RandomStream stream, Dataset& dataset);

/// The frame that centres `extent` entries in `size`, as `crop_or_pad` does.
inline Interval centred_frame(Index extent, Index size) {
  const Index begin = (extent - size) / 2;
  return {begin, begin + size};
}

}  // namespace tilewise
