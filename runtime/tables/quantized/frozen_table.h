#pragma once

#include <optional>
#include <span>
#include <vector>

#include "embsim/forward.h"
#include "embsim/inference.h"
#include "runtime/tables/quantized/frozen_map.h"

namespace embsim {

/// A saved table as it is served: the quantised rows of the shards that this process holds, in one
/// array, and each of those shards' maps.
class FrozenTable {
 public:
  FrozenTable(Stream& stream, const checkpoint::TableReader& reader,
              const InferenceOptions& options);

  const TableView& view() const { return view_; }
  /// The same kind of table over other bytes.
  TableView view_of(View<const std::uint8_t> bytes) const;
  /// The size of the shards' own rows.
  std::int64_t bytes() const { return held_.count * row_bytes_; }

  /// Gives each of a shard's ids its row of `view()`, or `kPruned`, and returns how many were
  /// unseen. The ids are in the backend's memory, and the rows in the host's.
  std::int64_t find(Stream& stream, int shard, ConstRawIdView ids, View<Row> rows);

  /// A row's bytes. Only a table that is served by several ranks can give them, since it keeps its
  /// rows in the host's memory, from where they are sent.
  std::span<const std::uint8_t> bytes_of(Row row) const {
    return {bytes_.data() + row * row_bytes_, static_cast<std::size_t>(row_bytes_)};
  }
  std::int64_t row_bytes() const { return row_bytes_; }

 private:
  void load(Stream& stream, const checkpoint::TableReader& reader, bool with_first_row);

  std::optional<RowFormat> format_;
  std::int64_t row_bytes_;
  RowRange held_;
  Buffer<std::uint8_t> bytes_;
  TableView view_;
  std::vector<std::optional<FrozenMap>> maps_;  ///< By shard; empty for those of other ranks.
};

}  // namespace embsim
