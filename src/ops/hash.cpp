#include "ops/hash.hpp"

#include <algorithm>
#include <bit>
#include "ops/convert.hpp"

namespace tilewise {
namespace {
#include "scalar/hash.inc"
}  // namespace

std::string Hash::describe() const { return "hash of " + std::string(name_of(dtype)); }

Signature Hash::signature(const NodeTypes& types) const {
  const Accesses same = entrywise(types.result(), types.result());
  return {
      .loops = types.result(), .operands = {same}, .results = {same}, .work = 500 * entrywise_work};
}

Values Hash::gradients(const Backward& /*node*/) const { return Values(1); }

void Hash::evaluate(const NodeTypes& /*types*/, std::span<const Array> operands,
                    std::span<Array> results) const {
  std::ranges::transform(operands[0].values, results[0].values.begin(),
                         [&](double entry) { return of(entry); });
}

double Hash::of(double entry) const {
  return dtype == DType::f64
             ? md5_fraction(std::bit_cast<std::uint64_t>(entry), 8)
             : md5_fraction(std::bit_cast<std::uint32_t>(static_cast<float>(entry)), 4);
}

Value hash(Value x) {
  return convert(x.graph().add(std::make_shared<Hash>(x.dtype()), {convert(x, DType::f64)},
                               {DType::f64, x.shape()}),
                 x.dtype());
}

}  // namespace tilewise
