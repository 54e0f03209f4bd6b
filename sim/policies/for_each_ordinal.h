#pragma once

#include <cstdint>

#include "core/id_numbering.h"
#include "core/portable/prefetch.h"

namespace embsim {

/// Calls `visit(i, by_ordinal[ordinals[i]])` in order. Each entry is requested from memory well
/// before.
template <class T, class Visit>
[[gnu::always_inline]] inline void for_each_ordinal(View<const IdOrdinal> ordinals,
                                                    HugeVector<T>& by_ordinal, const Visit& visit) {
  constexpr std::int32_t kAhead = 96;
  T* entries = by_ordinal.data();
  const auto count = static_cast<std::int32_t>(ordinals.size());
  for (std::int32_t i = 0; i < count; ++i) {
    if (i < count - kAhead) request_line(entries + ordinals[i + kAhead]);
    visit(i, entries[ordinals[i]]);
  }
}

}  // namespace embsim
