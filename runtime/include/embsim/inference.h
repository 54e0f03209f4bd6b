#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "embsim/backend.h"
#include "embsim/batch.h"
#include "embsim/checkpoint.h"
#include "embsim/communicator.h"
#include "embsim/fields.h"
#include "embsim/row_format.h"

namespace embsim {

struct InferenceOptions {
  std::vector<std::string>
      tables{};  ///< Of one width, and of any modules. Empty: all that were saved.
  std::vector<int> feature_table_map{};           ///< Each feature's table. Empty: f reads table f.
  std::optional<RowFormat> format = RowFormat();  ///< Without one, rows stay as they were saved.
  int shards = 1;
  std::optional<Pooling> pooling{};  ///< By default the tables' own, which must then be alike.
  /// If it is given, each of its ranks holds one shard and gives its own batch to every `forward`.
  /// Counts and bytes are then each rank's own.
  Communicator* ranks = nullptr;
  /// An unseen id of a dense or key-value table reads zeros, as under FBGEMM's
  /// `disable_random_init`.
  bool unseen_reads_zeros = false;
};
Fields fields_of(InferenceOptions& options);

/// TorchRec's sharded quantised embedding collection, with managed collision where a table has it.
/// It routes raw ids to shards, remaps them with frozen maps, looks them up, restores their order,
/// and only then pools. So every number of shards gives the same bits.
///
/// An unseen id is one with no row of its own. In MCH it reads its bucket's fallback row; in hash
/// ZCH its home slot, or zeros under `disable_fallback`; in key-value and dense tables, the first
/// row, since FBGEMM serves some other id's row or row 0. A dense table that was saved with
/// `IdMode::modulo` folds every id but `kPruned` into its rows.
class QuantizedCollection {
 public:
  QuantizedCollection(Stream& stream, const Checkpoint& checkpoint,
                      const InferenceOptions& options);
  QuantizedCollection(QuantizedCollection&&) noexcept;
  QuantizedCollection& operator=(QuantizedCollection&&) noexcept;
  ~QuantizedCollection();

  // As for an `EmbeddingModule`. The tables have the `features` that they were saved with.

  std::int64_t output_size(const JaggedView& batch) const;
  void forward(Stream& stream, const JaggedView& batch, AnyView output);

  /// By table: the last `forward`'s lookups of unseen ids.
  const std::vector<std::int64_t>& unseen() const;
  /// By shard: the lookups that it has served so far.
  const std::vector<std::int64_t>& shard_lookups() const;
  /// Of all shards' rows.
  std::int64_t bytes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace embsim
