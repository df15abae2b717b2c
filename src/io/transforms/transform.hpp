#pragma once

#include <scalar/philox.hpp>
#include "io/dataset.hpp"
#include "proto/readers.pb.h"
#include "schema/messages.hpp"

namespace tilewise {

/// The random numbers of one transform for one draw. Every rank gets the same.
class Dice {
 public:
  Dice(RandomStream stream, Draw draw)
      : stream_{stream.bits(draw.pass, draw.sample)}, is_plain_(draw.is_plain) {}

  bool is_plain() const { return is_plain_; }
  double between(double low, double high) {
    return low + (high - low) * static_cast<double>(roll() >> 11) * 0x1p-53;
  }
  bool happens(double probability) { return !is_plain_ && between(0, 1) < probability; }
  /// From 0 to `room`. A plain draw gets the middle.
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

/// `is_stable` says that its input is the same in every pass.
Transform volume_transform(const proto::Transform& spec, bool is_stable);
/// It works on the planes of an image, and rounds to bytes. Null if `spec` is of another kind.
Transform image_transform(const proto::Transform& spec, Pixels pixels);

/// Applies a reader's transforms, in order.
void add_transforms(const proto::Reader& reader, RandomStream stream, Dataset& dataset);

/// The frame that centres `extent` entries in `size`, as `crop_or_pad` does.
inline Interval centred_frame(Index extent, Index size) {
  const Index begin = (extent - size) / 2;
  return {begin, begin + size};
}

}  // namespace tilewise
