#pragma once

// Include this before Highway. It keeps AVX-512, AVX2, NEON and the baseline, chosen at run time.
// Targets with sizeless vectors are disabled, since such vectors cannot be members of a struct.
#define HWY_DISABLED_TARGETS                                                                   \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_RVV | \
   HWY_ALL_SVE | HWY_NEON_BF16)
