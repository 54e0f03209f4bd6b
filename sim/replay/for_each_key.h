#pragma once

#include <cstdint>

#include "core/id_numbering.h"
#include "core/portable/prefetch.h"

namespace embsim {

/// Calls `visit(i, by_key[keys[i]])` in order. Each entry is requested from memory well before.
template <class T, class Visit>
[[gnu::always_inline]] inline void for_each_key(View<const IdOrdinal> keys, HugeVector<T>& by_key,
                                                const Visit& visit) {
  constexpr std::int32_t kAhead = 96;
  T* entries = by_key.data();
  const auto count = static_cast<std::int32_t>(keys.size());
  for (std::int32_t i = 0; i < count; ++i) {
    if (i < count - kAhead) request_line(entries + keys[i + kAhead]);
    visit(i, entries[keys[i]]);
  }
}

}  // namespace embsim
