#pragma once

#include "io/formats/encoding.hpp"

namespace tilewise {

// Each undoes one of numcodecs' filters, on the entries of a chunk in the order of storage.

/// The bytes of all entries were sorted by their place in an entry of `size` bytes.
std::string unshuffled(const std::string& bytes, Index size);

/// Each entry but the first is a difference. Sums wrap or round as `plain` does.
std::string summed(const std::string& bytes, Encoding stored, Encoding plain);

/// Each entry x becomes `x / scale + offset`.
std::string rescaled(const std::string& bytes, Encoding stored, Encoding plain, double scale,
                     double offset);

/// A byte for each bit. The first byte counts the bits of padding at the end.
std::string unpacked_bits(const std::string& bytes);

}  // namespace tilewise
