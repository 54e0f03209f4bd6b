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

/// Tables of a fixed height, whose rows raw ids compete for. Indices are any 64 bits.
///
/// A batch is remapped in `prefetch`, and the maps keep what they learn even if it is released. A
/// slot with a new owner gets a fresh row and no optimizer state at the start of that batch's
/// `forward`, and no earlier batch updates it after that. The row depends on the seed, the table
/// and the id alone. In evaluation, an id without a slot reads its fallback row.
class ManagedCollisionEmbedding final : public EmbeddingModule {
 public:
  ManagedCollisionEmbedding(Stream& stream, ManagedCollisionOptions options);
  ManagedCollisionEmbedding(ManagedCollisionEmbedding&&) noexcept;
  ManagedCollisionEmbedding& operator=(ManagedCollisionEmbedding&&) noexcept;
  ~ManagedCollisionEmbedding() override;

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

  void set_learning_rate(float learning_rate) override;
  bool can_prefetch_ahead() const override;

 private:
  struct State;

  explicit ManagedCollisionEmbedding(std::unique_ptr<State> state);
  /// Makes the tables agree with the maps.
  void settle(Stream& stream, const char* action);

  std::shared_ptr<ModuleBatch> make_batch(const Backend& backend) override;
  void do_prefetch(Stream& stream, const JaggedView& batch, ModuleBatch& own) override;
  void do_take_again(Stream& stream, const JaggedView& batch, ModuleBatch& own) override;
  void do_forward(Stream& stream, ModuleBatch& own, AnyView output) override;
  void do_backward(Stream& stream, ModuleBatch& own, ConstAnyView grad_output,
                   View<float> grad_per_sample_weights) override;
  void do_release(Stream* stream, ModuleBatch& own, bool was_looked_up) override;

  std::unique_ptr<State> state_;
};

}  // namespace embsim
