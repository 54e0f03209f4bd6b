#pragma once

#include "core/ops/operator_table.h"

// The fast CPU path. Highway compiles each kernel for several instruction sets and picks one at
// run time.

namespace embsim::simd {

const Backend& backend();

/// Throws for the first id that is outside its table.
void require_rows_exist(const ForwardArgs& args);

void tbe_forward(Stream& stream, const ForwardArgs& args, const CachedRows& cache, AnyView output);
void tbe_backward(Stream& stream, const BackwardArgs& args, const ForwardArgs& lookup,
                  const CachedRows& cache);

void linearize_cache_indices(Stream& stream, const CacheSpace& space, const JaggedView& batch,
                             View<LinearId> out, std::int64_t indices_base_offset);

std::unique_ptr<CacheDirectory> make_lru_directory(Stream& stream, const CacheConfig& config);
std::unique_ptr<CacheDirectory> make_lfu_directory(Stream& stream, const CacheConfig& config);
std::unique_ptr<CacheDirectory> make_direct_directory(Stream& stream, const CacheConfig& config);

std::unique_ptr<KeyIndex> make_key_index(Stream& stream);
void update_usage(Stream& stream, const UsageUpdate& notes);

}  // namespace embsim::simd
