#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "check/problem.h"

// Seeded problems at the sizes where kernels go wrong: around the widths of vectors, warps and
// blocks, with empty bags, features, ranks and batches, pruned ids, and ids past 32 bits.
// Successive rounds step through the widths, types and modes; all else is drawn from the seed.

namespace embsim {

/// Enough rounds to meet every width with every stored type. Four seeds in a row then meet each of
/// those with every pooling mode.
inline constexpr int kAwkwardRounds = 75;

std::unique_ptr<Problem> awkward_forward(std::uint64_t seed, int round);
std::unique_ptr<Problem> awkward_backward(std::uint64_t seed, int round);
/// Either of those, through a cache with rows.
std::unique_ptr<Problem> awkward_cached(std::uint64_t seed, int round);
std::unique_ptr<Problem> awkward_bounds(std::uint64_t seed, int round);
std::unique_ptr<Problem> awkward_linearize(std::uint64_t seed, int round);
std::unique_ptr<Problem> awkward_row_idx(std::uint64_t seed, int round);
std::unique_ptr<Problem> awkward_unique(std::uint64_t seed, int round);
std::unique_ptr<Problem> awkward_prefetch(std::uint64_t seed, int round);

std::unique_ptr<Problem> awkward_quantize(std::uint64_t seed, int round);
std::unique_ptr<Problem> awkward_quantized_forward(std::uint64_t seed, int round);
std::unique_ptr<Problem> awkward_pruned(std::uint64_t seed, int round);
std::unique_ptr<Problem> awkward_bucketize(std::uint64_t seed, int round);

std::unique_ptr<Problem> awkward_mch(std::uint64_t seed, int round);
std::unique_ptr<Problem> awkward_hash(std::uint64_t seed, int round);
std::unique_ptr<Problem> awkward_key_value(std::uint64_t seed, int round);

std::unique_ptr<Problem> awkward_postproc(std::uint64_t seed, int round);
std::unique_ptr<Problem> awkward_expansion(std::uint64_t seed, int round);

inline constexpr std::array kAwkwardShapes{awkward_forward,   awkward_backward,
                                           awkward_cached,    awkward_bounds,
                                           awkward_linearize, awkward_row_idx,
                                           awkward_unique,    awkward_prefetch,
                                           awkward_quantize,  awkward_quantized_forward,
                                           awkward_pruned,    awkward_bucketize,
                                           awkward_mch,       awkward_hash,
                                           awkward_key_value, awkward_postproc,
                                           awkward_expansion};

}  // namespace embsim
