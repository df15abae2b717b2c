#pragma once

#include "io/formats/encoding.hpp"

namespace tilewise {

/// What an array holds. Class numbers are read without a palette's colours or a scale's rounding.
enum class Content : std::uint8_t { values, labels };

/// How stored numbers stand for values, as in NIfTI's header and the CF conventions' attributes.
struct Packing {
  double scale = 1;
  double offset = 0;
  /// Stored numbers that mark missing data.
  std::vector<double> missing;
  /// Set if stored integers have another signedness than their type may say.
  std::optional<bool> is_unsigned;
};

/// `attribute` gives the numbers of an array's attribute, or none. True and false are 1 and 0.
Packing cf_packing(const std::function<std::vector<double>(const std::string&)>& attribute,
                   const std::string& name);

/// The values that an array of that encoding stands for, with NaN for missing data.
Volume unpacked(Volume stored, Encoding encoding, Packing packing, Content content);

}  // namespace tilewise
