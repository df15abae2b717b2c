#include "io/formats/packing.hpp"

#include <cmath>

namespace tilewise {

namespace {

/// Like `changed`, but evaluates `rule` on doubles even if the caller reads floats.
template <class Rule> Volume changed_exactly(Volume source, const Rule& rule) {
  source.read = [exact = changed(source, rule)](const Box& box, const Landing& landing) {
    if (std::holds_alternative<double*>(landing.corner)) return exact.read(box, landing);
    const std::vector<double> values = exact.template values<double>(box);
    decode(encoding_of(DType::f64), reinterpret_cast<const std::byte*>(values.data()),
           row_major_strides(shape_of(box)), shape_of(box), landing);
  };
  return source;
}

}  // namespace

Packing cf_packing(const std::function<std::vector<double>(const std::string&)>& attribute,
                   const std::string& name) {
  const auto number = [&](const std::string& key, double unset) {
    const std::vector<double> found = attribute(key);
    if (found.size() > 1 || (found.size() == 1 && !std::isfinite(found[0])))
      reject("{} has the {} [{}]. Give it one finite number.", name, key, fmt::join(found, ", "));
    return found.empty() ? unset : found[0];
  };
  Packing packing{number("scale_factor", 1), number("add_offset", 0),
                  joined(attribute("_FillValue"), attribute("missing_value"))};
  if (const double flag = number("_Unsigned", -1); flag >= 0) packing.is_unsigned = flag > 0;
  return packing;
}

std::optional<double> netcdf_default_fill(Encoding encoding, const Packing& packing) {
  if (encoding.kind == 'f') return 9.969209968386869e36;
  // Packed integers use their whole range.
  const bool has_spare_integer = encoding.kind == 'i' &&
                                 (encoding.size == 2 || encoding.size == 4) && packing.scale == 1 &&
                                 !packing.is_unsigned.value_or(false);
  if (!has_spare_integer) return std::nullopt;
  return 1 - std::ldexp(1.0, 8 * encoding.size - 1);
}

Volume unpacked(Volume stored, Encoding encoding, Packing packing, Content content) {
  const bool is_integer = encoding.kind == 'i' || encoding.kind == 'u';
  const bool wraps = is_integer && packing.is_unsigned == (encoding.kind == 'i');
  std::erase_if(packing.missing, [](double x) { return std::isnan(x); });
  if (packing.scale == 1 && packing.offset == 0 && packing.missing.empty() && !wraps) return stored;

  const auto meant = [wraps, to_unsigned = encoding.kind == 'i',
                      range = std::ldexp(1.0, 8 * encoding.size)](double x) {
    if (!wraps) return x;
    if (to_unsigned) return x < 0 ? x + range : x;
    return x >= range / 2 ? x - range : x;
  };
  const bool is_float = encoding.kind == 'f' && encoding.size == 4;
  // The attribute may have a wider type than the stored entries.
  for (double& mark : packing.missing) mark = is_float ? static_cast<float>(mark) : meant(mark);
  // Quantization shifts each class number by up to half a step, and the scale itself is rounded.
  const double step = std::abs(packing.scale);
  const double slack = content == Content::labels && is_integer && step < 1
                           ? 0.51 * step + 1e-6 * std::abs(packing.offset)
                           : 0;
  const auto rule = [meant, slack, packing](double number) -> double {
    const double x = meant(number);
    if (std::ranges::find(packing.missing, x) != packing.missing.end()) return NAN;
    const double value = x * packing.scale + packing.offset;
    return slack > 0 && std::abs(value - std::round(value)) <= slack ? std::round(value) + 0.0
                                                                     : value;
  };
  const bool fits_float = is_float || encoding.size <= 2;
  return fits_float ? changed(std::move(stored), rule) : changed_exactly(std::move(stored), rule);
}

}  // namespace tilewise
