#pragma once

#include <cstdint>

#include "core/id_numbering.h"
#include "core/portable/prefetch.h"

namespace embsim {

/// Calls `visit(i, by_ordinal[ordinals[i]])` for each i in [first, end), in order. Each entry is
/// requested from memory well before, and so are those that follow `end`.
template <class T, class Visit>
[[gnu::always_inline]] inline void for_each_ordinal(View<const IdOrdinal> ordinals,
                                                    std::int32_t first, std::int32_t end,
                                                    HugeVector<T>& by_ordinal, const Visit& visit) {
  constexpr std::int32_t kAhead = 96;
  T* entries = by_ordinal.data();
  for (std::int64_t i = first; i < end; ++i) {
    if (i < ordinals.size() - kAhead) request_line(entries + ordinals[i + kAhead]);
    visit(static_cast<std::int32_t>(i), entries[ordinals[i]]);
  }
}

/// Visits the entries of all the ordinals.
template <class T, class Visit>
[[gnu::always_inline]] inline void for_each_ordinal(View<const IdOrdinal> ordinals,
                                                    HugeVector<T>& by_ordinal, const Visit& visit) {
  for_each_ordinal(ordinals, 0, static_cast<std::int32_t>(ordinals.size()), by_ordinal, visit);
}

}  // namespace embsim
