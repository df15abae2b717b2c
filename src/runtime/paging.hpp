#pragma once

#include <algorithm>

#include "base/scratch_file.hpp"
#include "compiler/paging.hpp"

namespace tilewise {

/// Makes the transfers that come before a step.
inline void page_for(Index step, const Paging& paging, const ScratchFile& file, std::byte* memory) {
  for (const PageTransfer& one :
       std::ranges::equal_range(paging.transfers, step, {}, &PageTransfer::step)) {
    const std::span bytes(memory + one.in_memory, one.bytes);
    one.is_store ? file.write(one.in_file, bytes) : file.read(one.in_file, bytes);
  }
}

}  // namespace tilewise
