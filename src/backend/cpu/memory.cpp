#include "backend/cpu/memory.hpp"

#include <sys/mman.h>

#include <cstdlib>

#include "base/error.hpp"
#include "base/text.hpp"

namespace tilewise::cpu {

Memory allocate_on_host(Index bytes) {
  const Index alignment = bytes >= huge_page ? huge_page : memory_alignment;
  const Index size = round_up(std::max<Index>(bytes, 1), alignment);
  auto* memory = static_cast<std::byte*>(std::aligned_alloc(alignment, size));
  if (memory == nullptr) {
    reject("cannot allocate {} on one rank. Use a smaller mini-batch, or split over more ranks.",
           format_bytes(bytes));
  }
#ifdef MADV_HUGEPAGE
  if (alignment == huge_page) madvise(memory, bytes / huge_page * huge_page, MADV_HUGEPAGE);
#endif
  return {memory, std::free};
}

}  // namespace tilewise::cpu
