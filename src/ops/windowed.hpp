#pragma once

#include <functional>
#include <string>

#include "geometry/window.hpp"

/// Helpers for convolution and pooling, whose tensors are samples x channels x spatial axes.
namespace tilewise {

inline constexpr int first_spatial_axis = 2;
inline constexpr int max_spatial_axes = 3;

Shape window_sizes(const Windows& windows);

/// `input` with its spatial extents replaced by the windows' output extents.
Shape windowed_shape(Shape input, const Windows& windows);

/// For the output at `at`, visits each tap that falls inside `input`, in row-major order. The
/// sample and channel of the visited position are those of `at`.
void for_each_tap(const Windows& windows, const Shape& input, const Position& at,
                  const std::function<void(const Position& tap, const Position& source)>& visit);

std::string format_windows(const Windows& windows);

}  // namespace tilewise
