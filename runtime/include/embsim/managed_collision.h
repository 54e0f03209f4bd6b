#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "embsim/collision.h"
#include "embsim/embedding.h"
#include "embsim/fields.h"

namespace embsim {

struct ManagedCollisionOptions {
  /// Each table's module is `mch` or `hash`, and its rows are its slots.
  EmbeddingOptions embedding;
  std::vector<CollisionOptions> collision{};  ///< One for each table, or for all, or none.
  /// For hash ZCH: the time of the batch that is being remapped. By default, its number from 1.
  std::function<std::int64_t()> clock{};
};
Fields fields_of(ManagedCollisionOptions& options);

/// Tables of a fixed height, whose rows raw ids compete for. Calls are as for
/// `TableBatchedEmbedding`, but indices are any 64 bits.
///
/// A batch is remapped in `prefetch`, or else in `forward`. A slot with a new owner gets a fresh
/// row and no optimizer state at the start of that batch's `forward`. The row depends on the seed,
/// the table and the id alone.
class ManagedCollisionEmbedding {
 public:
  ManagedCollisionEmbedding(Stream& stream, ManagedCollisionOptions options);
  ManagedCollisionEmbedding(ManagedCollisionEmbedding&&) noexcept;
  ManagedCollisionEmbedding& operator=(ManagedCollisionEmbedding&&) noexcept;
  ~ManagedCollisionEmbedding();

  std::int64_t output_size(const JaggedView& batch) const;
  void prefetch(Stream& stream, const JaggedView& batch);
  void forward(Stream& stream, const JaggedView& batch, AnyView output);
  void backward(Stream& stream, ConstAnyView grad_output, View<float> grad_per_sample_weights = {});
  void release();
  /// The maps keep what they learnt from the batches that it forgets.
  void release_all();

  /// Between steps, with no batch prefetched.
  void save(Stream& stream, CheckpointWriter& checkpoint);
  void load(Stream& stream, const Checkpoint& checkpoint);

  /// The rows of the last `forward`'s ids, in the backend's memory. They count from the part's
  /// first.
  View<const Row> remapped() const;
  /// The id in each of the part's rows. An empty one has 2^63 - 1 in MCH, and -1 in hash ZCH.
  std::vector<RawId> ids(Stream& stream, int index) const;
  /// The lookups so far that MCH did not count, because their bucket's history was full.
  std::int64_t uncounted(int index) const;
  /// Flushes first. Between steps, with no batch prefetched.
  StoredTable table(Stream& stream, int index);

  std::int64_t step() const;
  void set_learning_rate(float learning_rate);

 private:
  friend class CollisionShard;
  struct State;

  /// With `ahead`, the batch before still gets its `backward`, but not in the slots that this one
  /// takes over.
  void look_up(Stream& stream, const JaggedView& batch, AnyView output, bool ahead);

  std::unique_ptr<State> state_;
};

}  // namespace embsim
