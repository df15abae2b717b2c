#include "backend/gpu/text.hpp"

#include <cmath>
#include <numeric>

#include <fmt/format.h>

namespace tilewise::gpu {

std::string_view type_name(DType dtype) {
  return std::array{
      "float", "double", "Half",        "BFloat",        "Index",
      "int",   "short",  "signed char", "unsigned char", "bool"}[static_cast<int>(dtype)];
}

std::string literal(double number) {
  if (std::isnan(number)) return "T(NAN)";
  if (std::isinf(number)) return number > 0 ? "converted<T>(HUGE_VAL)" : "converted<T>(-HUGE_VAL)";
  return fmt::format("T({:a})", number);
}

std::string within(const std::string& index, Index extent) {
  return fmt::format("{0} >= 0 && {0} < {1}", index, extent);
}

std::string both(const std::string& one, const std::string& other) {
  return one.empty() || other.empty() ? one + other : fmt::format("{} && {}", one, other);
}

std::string unravel(const std::string& number, const std::vector<std::string>& names,
                    const Shape& extents, Index last_step) {
  const Strides strides = row_major_strides(extents);
  std::string code;
  for (int i = 0; i < count_of(names); ++i) {
    std::string place = strides[i] == 1 ? number : fmt::format("{} / {}", number, strides[i]);
    if (i > 0) place += fmt::format(" % {}", extents[i]);
    if (i + 1 == count_of(names) && last_step > 1) place += fmt::format(" * {}", last_step);
    code += fmt::format("const I {} = {};\n", names[i], place);
  }
  return code;
}

Index pack_size(DType dtype, Index most, Index misalignment, const Strides& strides) {
  Index alignment = std::gcd(16, misalignment);
  for (const Index stride : strides) alignment = std::gcd(alignment, stride * size_of(dtype));
  // A pack of more than 16 bytes is accessed in 16-byte parts.
  return alignment == 16 ? most : std::min(most, alignment / size_of(dtype));
}

}  // namespace tilewise::gpu
