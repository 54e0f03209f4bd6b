#pragma once

#include <algorithm>
#include <limits>

#include "core/ops/operator_table.h"
#include "core/ops/preconditions.h"
#include "runtime/tables/checkpoint/reader.h"

namespace embsim {

/// Finds raw ids among one part's saved rows, and never changes. A managed-collision table has its
/// map for that, a key-value table an index of its keys, and a dense table only its range of rows.
class FrozenMap {
 public:
  /// In a dense or key-value table, an unseen id gets `fallback`, which may be `kPruned`.
  FrozenMap(Stream& stream, const checkpoint::TableReader& reader, const Part& part, Row fallback)
      : backend_(stream.backend()), range_(reader.rows_of(part)), fallback_(fallback) {
    const Module module = reader.table().spec.module;
    if (module == Module::kv) {
      index_keys(stream, reader);
    } else if (module != Module::dense) {
      map_ = make_collision_map(stream, reader.table().map_config(part));
      map_->load(stream, reader.read_map(part));
    }
  }

  /// Returns each id's row or `kPruned`, which stay valid until the next call, and adds to
  /// `unseen`. The ids and the rows are in the backend's memory, and there is at least one id.
  ConstAnyView find(Stream& stream, ConstRawIdView ids, std::int64_t& unseen) {
    if (map_) {
      map_->find(stream, ids, rows_.resize(ids.size()), owned_.resize(ids.size()));
      unseen += std::ranges::count(owned_.to_host(stream), 0);
      return rows_.view();
    }
    if (index_) {
      index_->find(stream, KeyBatch::of_table(ids, kOnlyTable), slots_.resize(ids.size()));
      std::vector<Slot> slots = slots_.to_host(stream);
      unseen += std::ranges::count(slots, kNoSlot);
      std::ranges::replace(slots, kNoSlot, static_cast<Slot>(fallback_));
      return slots_.assign(stream, slots);
    }
    std::vector<Row> rows = to_host(stream, ids);
    for (Row& row : rows) {
      const bool inside = row >= range_.first && row < range_.end();
      unseen += inside || row == kPruned ? 0 : 1;
      row = inside ? row - range_.first : row == kPruned ? kPruned : fallback_;
    }
    return rows_.assign(stream, rows);
  }

 private:
  static constexpr int kOnlyTable = 0;

  void index_keys(Stream& stream, const checkpoint::TableReader& reader) {
    index_ = implementation(stream, &OperatorTable::make_key_index, "key_index")(stream);
    if (range_.count > 0)
      require_count(range_.count, std::numeric_limits<Slot>::max(), "the keys of one shard");
    // The keys are distinct, so each takes the slot that is its row's number.
    RawIdBuffer keys(backend_);
    for (const RowRange& chunk : reader.chunks(range_)) {
      keys.assign(stream, reader.read<RawId>(checkpoint::Array::weight_id, chunk));
      index_->find_or_insert(stream, KeyBatch::of_table(keys.view(), kOnlyTable),
                             slots_.resize(keys.size()), {}, kUncounted);
    }
    stream.synchronize();
  }

  const Backend& backend_;
  RowRange range_;
  Row fallback_;
  std::unique_ptr<CollisionMap> map_;
  std::unique_ptr<KeyIndex> index_;
  RowIdBuffer rows_{backend_};
  Buffer<Slot> slots_{backend_};
  Buffer<std::uint8_t> owned_{backend_};
};

}  // namespace embsim
