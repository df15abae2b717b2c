#include "backend/cpu/simd/targets.hpp"

#include <hwy/targets.h>

#include "backend/cpu/cpu_backend.hpp"

namespace tilewise {

std::string cpu_instruction_set() {
  return hwy::TargetName(hwy::SupportedAndGeneratedTargets().front());
}

}  // namespace tilewise
