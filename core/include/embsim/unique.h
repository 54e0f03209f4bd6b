#pragma once

#include <cstdint>

#include "embsim/backend.h"

namespace embsim {

/// The arrays that `get_unique_indices` writes. All but `length` are as long as the input, and the
/// entries of `indices` and `counts` past `length` are unspecified.
struct UniqueIndices {
  LinearIdView indices;         ///< The distinct values, ascending.
  View<std::int32_t> length;    ///< One element: the number of distinct values.
  View<std::int32_t> counts{};  ///< Optional: how often each distinct value occurs.
  View<std::int32_t> order{};   ///< Optional: the stable argsort, which FBGEMM calls the inverse.
};

/// Lists the distinct values among fewer than 2^31 ids in [0, max_index]. Any other id is an error.
void get_unique_indices(Stream& stream, ConstLinearIdView ids, LinearId max_index,
                        const UniqueIndices& out);

}  // namespace embsim
