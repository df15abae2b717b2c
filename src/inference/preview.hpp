#pragma once

#include "io/formats/image.hpp"
#include "io/formats/scan.hpp"

namespace tilewise {

/// The classes of a prediction of samples, channels and space: the greatest channel, or with one
/// channel where it is above 0.
Volume classes_of(const Volume& prediction);

/// Three orthogonal slices of the first sample and channel of `scan`, through the most foreground
/// of `classes`, which lie over them in colour. A 2-D sample is one slice. The geometry of the
/// scan, if there is one, gives the proportions, and the directions of a neurologist's view.
Image preview(const Volume& scan, const Volume& classes, const std::optional<Geometry>& geometry);

}  // namespace tilewise
