#pragma once

#include "io/formats/encoding.hpp"

namespace tilewise {

/// What an array holds. Labels are read as palette indices, and rounded to undo quantization error.
enum class Content : std::uint8_t { values, labels };

/// The mapping from stored numbers to values, from a NIfTI header or CF attributes.
struct Packing {
  double scale = 1;
  double offset = 0;
  /// Stored numbers that mark missing data.
  std::vector<double> missing;
  /// If set, overrides the signedness of the stored integer type.
  std::optional<bool> is_unsigned;
};

/// `attribute` returns the numbers of a named attribute, or none. True and false are 1 and 0.
Packing cf_packing(const std::function<std::vector<double>(const std::string&)>& attribute,
                   const std::string& name);

/// What NetCDF puts in the unwritten entries of a variable without `_FillValue`, for the types in
/// which that is no plausible value.
std::optional<double> netcdf_default_fill(Encoding encoding, const Packing& packing);

/// Applies `packing` to the stored numbers. Missing data becomes NaN.
Volume unpacked(Volume stored, Encoding encoding, Packing packing, Content content);

}  // namespace tilewise
