#pragma once

#include <cstdint>
#include <span>

#include "embsim/backend.h"
#include "embsim/batch.h"

// Operators that rework a batch ahead of its lookup. Each reads a batch in the backend's memory and
// replaces `out`, which must be another. Settings that are spans have an entry for each feature.
// Those whose result's length depends on the offsets wait for the stream.

namespace embsim {

/// A batch that owns its arrays, in a backend's memory.
struct BackendBatch {
  explicit BackendBatch(const Backend& backend)
      : indices(backend), offsets(backend), per_sample_weights(backend), inverse_indices(backend) {}

  /// Leaves it without a shape or arrays, but keeps their room.
  void clear();
  void assign(Stream& stream, const JaggedBatch& batch);
  /// Waits for the stream.
  JaggedBatch to_host(Stream& stream) const;
  JaggedView view() const {
    return {shape, indices.view(), offsets.view(), per_sample_weights.view()};
  }

  BatchShape shape;
  Buffer<std::int64_t> indices;
  Buffer<std::int64_t> offsets;
  Buffer<float> per_sample_weights;
  /// After `deduplicate_bags`, [features, samples]: which of its feature's bags each sample has.
  Buffer<std::int64_t> inverse_indices;
};

/// Feature f of the result is feature `order[f]`. Features may be left out, or repeated.
void permute_features(Stream& stream, const JaggedView& batch, std::span<const int> order,
                      BackendBatch& out);

enum class Keep : std::uint8_t { first, last };

void truncate_bags(Stream& stream, const JaggedView& batch,
                   std::span<const std::int64_t> max_lengths, Keep keep, BackendBatch& out);

// In these three, a feature with 0 rows stays as it is.

/// MurmurHash3's 64-bit finaliser, modulo the rows. -1 is an id like any other.
void hash_ids(Stream& stream, const JaggedView& batch, std::span<const std::int64_t> rows,
              BackendBatch& out);

/// To the nearest of the rows. `kPruned` stays.
void clamp_ids(Stream& stream, const JaggedView& batch, std::span<const std::int64_t> rows,
               BackendBatch& out);

struct Negatives {
  int count = 1;  ///< For each bag.
  std::uint64_t seed = 0;
  SampleNumbers samples{};
};

/// Appends uniform rows, of weight 1. They depend on the seed, the feature and the sample alone.
void append_negatives(Stream& stream, const JaggedView& batch, std::span<const std::int64_t> rows,
                      const Negatives& negatives, BackendBatch& out);

/// Multiplies each id's weight by that of its position in its bag. `weights` is [features,
/// positions], and later positions take the last.
void weigh_positions(Stream& stream, const JaggedView& batch, View<const float> weights,
                     BackendBatch& out);

/// Keeps the first of each feature's bags that have the same ids and weights in the same order. A
/// batch of a fixed shape becomes a variable one (VBE) of one rank, with `inverse_indices`.
void deduplicate_bags(Stream& stream, const JaggedView& batch, BackendBatch& out);

/// How the pooled output of a deduplicated batch relates to that of the whole one.
struct Expansion {
  BatchShape shape;  ///< The deduplicated batch's.
  View<const std::int64_t> inverse_indices;
  std::span<const int> dims;
};

/// Writes [samples, sum of `dims`], as the whole batch would have given it.
void expand_pooled(Stream& stream, const Expansion& expansion, View<const float> pooled,
                   View<float> output);

/// Its derivative: sums the gradients of each bag's samples, in order and in fp64.
void expand_pooled_backward(Stream& stream, const Expansion& expansion,
                            View<const float> grad_output, View<float> grad_pooled);

}  // namespace embsim
