#pragma once

#include "core/operator_table.h"

// The oracle: loops that read like the formulas and accumulate in fp64. It is never tuned and
// shares no arithmetic with the other backends, so that they cannot share a mistake. The one
// exception is in rows.h.

namespace embsim::plain {

const Backend& backend();

void tbe_forward(Stream& stream, const ForwardArgs& args, const CachedRows& cache, AnyView output);
void tbe_backward(Stream& stream, const BackwardArgs& args, const ForwardArgs& lookup,
                  const CachedRows& cache);

void bounds_check_indices(Stream& stream, const BoundsCheckArgs& args);

void linearize_cache_indices(Stream& stream, const CacheSpace& space, const JaggedView& batch,
                             View<LinearId> out, std::int64_t indices_base_offset);
void linearize_cache_indices_from_row_idx(Stream& stream, const CacheSpace& space,
                                          ConstAnyView features, ConstAnyView rows, AnyView out);

void get_unique_indices(Stream& stream, View<const LinearId> ids, LinearId max_index,
                        const UniqueIndices& out);

std::unique_ptr<CacheDirectory> make_cache_directory(Stream& stream, const CacheConfig& config);
void move_rows(Stream& stream, const RowMoves& moves);

}  // namespace embsim::plain
