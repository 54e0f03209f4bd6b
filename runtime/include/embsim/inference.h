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
  /// The names of the tables to serve, which may be of any modules. Without pooling, they must
  /// have one width. The default is all that were saved.
  std::vector<std::string> tables{};
  /// Each feature's table. By default, feature f reads table f.
  std::vector<int> feature_table_map{};
  /// The format that rows are quantised to. Without a format, rows stay as they were saved.
  std::optional<RowFormat> format = RowFormat();
  int shards = 1;
  /// How bags are pooled. The default is the tables' own pooling, which must then be alike.
  std::optional<Pooling> pooling{};
  /// The ranks that serve together, if there are several. Each holds one shard, and gives its own
  /// batch to every `forward`. Counts and bytes are then each rank's own.
  Communicator* ranks = nullptr;
  /// An unseen id of a dense or key-value table reads zeros, as under FBGEMM's
  /// `disable_random_init`.
  bool unseen_reads_zeros = false;
};
Fields fields_of(InferenceOptions& options);

/// TorchRec's sharded quantised embedding collection, with managed collision where a table has it.
/// It routes raw ids to shards, finds their rows with frozen maps, restores their order, and only
/// then pools. So every number of shards gives the same bits.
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

  // Batches are taken as by an `EmbeddingModule`. Tables have the `features` that they were saved
  // with.

  std::int64_t output_size(const JaggedView& batch) const;
  void forward(Stream& stream, const JaggedView& batch, AnyView output);

  /// For each table, the last `forward`'s lookups of unseen ids.
  const std::vector<std::int64_t>& unseen() const;
  /// For each shard, the lookups that it has served so far.
  const std::vector<std::int64_t>& shard_lookups() const;
  /// The size of all shards' rows.
  std::int64_t bytes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace embsim
