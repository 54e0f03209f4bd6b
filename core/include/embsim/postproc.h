#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "embsim/backend.h"
#include "embsim/batch.h"

// Operators that rework a batch ahead of its lookup. Each reads a batch in the backend's memory and
// replaces `out`, which must be a different batch. Settings that are spans have an entry for each
// feature. Only `deduplicate_bags` waits for the stream. On a GPU, another operator gives a padded
// batch (see `JaggedView`) if its result's length depends on the offsets.

namespace embsim {

/// A buffer with an element for each id of a batch. If the batch is padded, `size`, `view` and
/// `to_host` wait for its length, and leave the padding out.
template <class T>
class PaddedBuffer : public Buffer<T> {
 public:
  using Buffer<T>::Buffer;
  PaddedBuffer(Buffer<T>&& elements) : Buffer<T>(std::move(elements)) {}

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): only the padding is hidden.
  /// Sets the size and forgets the contents. With a `length`, the size is only that length's bound.
  View<T> resize(std::int64_t size, std::shared_ptr<const PendingLength> length = nullptr) {
    length_ = std::move(length);
    return Buffer<T>::resize(size);
  }
  View<T> assign(Stream& stream, View<const T> values) {
    length_ = nullptr;
    return Buffer<T>::assign(stream, values);
  }
  std::vector<T> to_host(Stream& stream) const {
    std::vector<T> values(size());
    stream.copy(view(), View<T>(values));
    stream.synchronize();
    return values;
  }
  View<T> view() const { return padded().subview(0, size()); }
  std::int64_t size() const { return length_ ? length_->wait() : padded().size(); }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

  /// The elements and any padding, without a wait.
  View<T> padded() const { return Buffer<T>::view(); }
  /// Null unless there is padding.
  const std::shared_ptr<const PendingLength>& pending_length() const { return length_; }

 private:
  std::shared_ptr<const PendingLength> length_;
};

/// A batch that owns its arrays, in a backend's memory.
struct BackendBatch {
  explicit BackendBatch(const Backend& backend)
      : indices(backend), offsets(backend), per_sample_weights(backend), inverse_indices(backend) {}

  /// Empties the batch's shape and arrays, but keeps their memory.
  void clear();
  /// Replaces the contents with a copy of a batch on the host.
  void assign(Stream& stream, const JaggedBatch& batch);
  /// Waits for the stream, and returns a copy of the batch on the host.
  JaggedBatch to_host(Stream& stream) const;
  /// The batch as operators take it, with any padding.
  JaggedView view() const;

  BatchShape shape;
  PaddedBuffer<std::int64_t> indices;
  Buffer<std::int64_t> offsets;
  PaddedBuffer<float> per_sample_weights;
  /// After `deduplicate_bags`, [features, samples]: which of its feature's bags each sample has.
  Buffer<std::int64_t> inverse_indices;
};

/// Reorders features: feature f of the result is feature `order[f]` of the batch. Features may be
/// left out, or repeated.
void permute_features(Stream& stream, const JaggedView& batch, std::span<const int> order,
                      BackendBatch& out);

/// Which end of a bag `truncate_bags` keeps.
enum class Keep : std::uint8_t { first, last };

/// Cuts each bag down to its feature's entry of `max_lengths`.
void truncate_bags(Stream& stream, const JaggedView& batch,
                   std::span<const std::int64_t> max_lengths, Keep keep, BackendBatch& out);

/// Replaces each id by its hash, MurmurHash3's 64-bit finaliser, modulo its feature's `rows`. -1 is
/// hashed like any other id. A feature with 0 rows stays as it is.
void hash_ids(Stream& stream, const JaggedView& batch, std::span<const std::int64_t> rows,
              BackendBatch& out);

/// Replaces each id by the nearest of its feature's `rows`. `kPruned` stays, and so does a feature
/// with 0 rows.
void clamp_ids(Stream& stream, const JaggedView& batch, std::span<const std::int64_t> rows,
               BackendBatch& out);

/// The settings of `append_negatives`.
struct Negatives {
  int count = 1;  ///< The ids that are appended to each bag.
  std::uint64_t seed = 0;
  SampleNumbers samples{};
};

/// Appends uniformly drawn rows of weight 1 to each bag, as negative samples. The draws depend on
/// the seed, the feature and the sample alone. A feature with 0 rows stays as it is.
void append_negatives(Stream& stream, const JaggedView& batch, std::span<const std::int64_t> rows,
                      const Negatives& negatives, BackendBatch& out);

/// Multiplies each id's weight by that of its position in its bag. `weights` is [features,
/// positions], and later positions take the last.
void weigh_positions(Stream& stream, const JaggedView& batch, View<const float> weights,
                     BackendBatch& out);

// The steps of a chain for `edit_bags`. Each has the settings of the operator of its name.

struct PermuteFeatures {
  std::vector<int> order;
};
struct TruncateBags {
  std::vector<std::int64_t> max_lengths;
  Keep keep = Keep::first;
};
struct HashIds {
  std::vector<std::int64_t> rows;
};
struct ClampIds {
  std::vector<std::int64_t> rows;
};
struct AppendNegatives {
  std::vector<std::int64_t> rows;
  Negatives negatives{};
};
struct WeighPositions {
  View<const float> weights;
};

/// One of the operators that make each bag of their result from one bag of their input.
using BagEdit =
    std::variant<PermuteFeatures, TruncateBags, HashIds, ClampIds, AppendNegatives, WeighPositions>;

/// Gives what the edits of `chain` would give one after another, but in one pass over the ids. They
/// may come in any order, and may repeat. An empty chain copies the batch.
void edit_bags(Stream& stream, const JaggedView& batch, std::span<const BagEdit> chain,
               BackendBatch& out);

/// Keeps the first of each feature's bags that have the same ids and weights in the same order. A
/// batch of a fixed shape becomes a variable one (VBE) of one rank, with `inverse_indices`.
void deduplicate_bags(Stream& stream, const JaggedView& batch, BackendBatch& out);

/// How the pooled output of a deduplicated batch relates to that of the whole one.
struct Expansion {
  BatchShape shape;                          ///< The shape of the deduplicated batch.
  View<const std::int64_t> inverse_indices;  ///< As `deduplicate_bags` wrote them.
  std::span<const int> dims;                 ///< The width of each feature's output.
};

/// Turns the pooled output of a deduplicated batch into the [samples, sum of `dims`] that the whole
/// batch would have given.
void expand_pooled(Stream& stream, const Expansion& expansion, View<const float> pooled,
                   View<float> output);

/// The derivative of `expand_pooled`: sums the gradients of each bag's samples, in order and in
/// fp64.
void expand_pooled_backward(Stream& stream, const Expansion& expansion,
                            View<const float> grad_output, View<float> grad_pooled);

}  // namespace embsim
