#include "core/base/huge_pages.h"

#include <sys/mman.h>

#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/portable/element_math.h"
#include "embsim/error.h"

namespace embsim {

void* allocate_on_huge_pages(std::size_t bytes, std::size_t huge_from) {
  constexpr std::size_t kCacheLineBytes = 64;
  const bool huge = bytes >= huge_from;
  const std::size_t alignment = huge ? kHugePageBytes : kCacheLineBytes;
  const std::size_t rounded = ceil_div(bytes, alignment) * alignment;
  void* data = fits_in_memory(bytes) ? std::aligned_alloc(alignment, rounded) : nullptr;
  if (data == nullptr) {
    throw Error("memory", fmt::format("cannot allocate {} MiB", bytes >> 20),
                "choose smaller tables, batches or caches");
  }
#ifdef MADV_HUGEPAGE
  if (huge) madvise(data, rounded, MADV_HUGEPAGE);
#endif
  return data;
}

}  // namespace embsim
