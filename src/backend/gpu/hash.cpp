#include "ops/hash.hpp"
#include <fmt/format.h>
#include "backend/gpu/lowering.hpp"
#include "backend/gpu/sweep.hpp"

namespace tilewise::gpu {

Recipe lower_hash(const Call& call, const Settings& settings) {
  const View result = View::of(call, 1);
  Sweep sweep(DType::f64, settings);
  const auto [at, running] = walk(sweep, result);
  const std::string entry = sweep.read(entry_of(View::of(call, 0), at, running));
  sweep.write(entry_of(result, at, running),
              op_of<Hash>(call).dtype == DType::f64
                  ? fmt::format("md5_fraction(__double_as_longlong({}), 8)", entry)
                  : fmt::format("md5_fraction(__float_as_uint(float({})), 4)", entry));
  Recipe recipe;
  sweep.append_to(recipe);
  return recipe;
}

}  // namespace tilewise::gpu
