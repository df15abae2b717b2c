#pragma once

#include <array>

#include "emulator/machine.hpp"

namespace tilewise::emulator {

/// A convolution as cuDNN's descriptors give it. Tensors are the image, the filter and the output.
struct Convolution {
  int result;
  DType dtype;
  std::array<Shape, 3> shapes;
  std::array<Strides, 3> strides;
  Shape steps;
  Shape dilations;
  Shape low_pads;
  Shape high_pads;
  double beta;

  /// True if the output has the extents that the rest give.
  bool is_consistent() const;
  void run(const std::array<void*, 3>& addresses, bool is_tf32) const;
};

}  // namespace tilewise::emulator
