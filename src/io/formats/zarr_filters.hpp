#pragma once

#include "io/formats/encoding.hpp"

namespace tilewise {

// Each function decodes one numcodecs filter, on a chunk's entries in storage order.

/// Decodes "shuffle", which groups bytes by their position in an entry of `size` bytes.
std::string unshuffled(const std::string& bytes, Index size);

/// Decodes "delta" by a cumulative sum, which wraps or rounds as the type `plain` does.
std::string summed(const std::string& bytes, Encoding stored, Encoding plain);

/// Each entry x becomes `x / scale + offset`.
std::string rescaled(const std::string& bytes, Encoding stored, Encoding plain, double scale,
                     double offset);

/// Decodes "packbits" to one byte per bit. The first input byte counts the trailing padding bits.
std::string unpacked_bits(const std::string& bytes);

}  // namespace tilewise
