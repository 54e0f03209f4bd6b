#pragma once

#include "check/problem.h"
#include "embsim/bounds_check.h"
#include "embsim/cache.h"
#include "embsim/linearize.h"

// The problems of the operators that take a batch to a cache, for callers with inputs of their own.

namespace embsim {

/// A cache with a directory for each stream, made on first use. Copies share those directories, so
/// problems that are given copies of one cache follow one another.
struct CheckedCache {
  using Directories = std::map<const Stream*, std::unique_ptr<CacheDirectory>>;

  CacheConfig config{};
  int prefetch_depth = 0;  ///< How many earlier batches are still locked at each prefetch.
  std::shared_ptr<Directories> directories = std::make_shared<Directories>();
};

/// The problem of `bounds_check_indices`.
std::unique_ptr<Problem> bounds_problem(std::vector<std::int64_t> rows_per_table, TypedBatch batch,
                                        BoundsCheckMode mode);

/// The problem of `linearize_cache_indices`.
std::unique_ptr<Problem> linearize_problem(CacheSpace space, TypedBatch batch);
/// The right answer to `linearize_problem`.
std::vector<LinearId> linear_ids(const CacheSpace& space, const TypedBatch& batch);

/// The problem of `get_unique_indices`.
std::unique_ptr<Problem> unique_problem(std::vector<LinearId> ids, LinearId max_index);

/// The problem of `cache_prefetch`, which may run only once on each stream, since the cache keeps
/// what the batches bring.
std::unique_ptr<Problem> prefetch_problem(CheckedCache cache,
                                          std::vector<std::vector<LinearId>> batches);

}  // namespace embsim
