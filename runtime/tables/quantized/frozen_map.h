#pragma once

#include <algorithm>
#include <limits>

#include "core/ops/operator_table.h"
#include "core/ops/preconditions.h"
#include "core/staging.h"
#include "runtime/tables/checkpoint/reader.h"

namespace embsim {

/// Finds raw ids among one part's saved rows, and never changes. A managed-collision table has its
/// map for that, a key-value table an index of its keys, and a dense table only its range of rows.
class FrozenMap {
 public:
  /// The map counts rows from the whole table's row `origin`. In a dense or key-value table, an
  /// unseen id gets `fallback`, which may be `kPruned`.
  FrozenMap(Stream& stream, const checkpoint::TableReader& reader, const Part& part, Row origin,
            Row fallback)
      : backend_(stream.backend()),
        range_(reader.rows_of(part)),
        first_(range_.first - origin),
        fallback_(fallback) {
    const Module module = reader.table().spec.module;
    if (module == Module::kv) {
      index_keys(stream, reader);
    } else if (module != Module::dense) {
      map_ = make_collision_map(stream, reader.table().map_config(part));
      map_->load(stream, reader.read_map(part));
    }
  }

  /// Gives each id its row or `kPruned`, and returns the number of unseen ids. There is at least
  /// one id. The ids are in the backend's memory, and the rows in the host's.
  std::int64_t find(Stream& stream, ConstRawIdView ids, View<Row> rows) {
    if (map_) {
      map_->find(stream, ids, rows_.resize(ids.size()), owned_.resize(ids.size()));
      std::ranges::transform(rows_.to_host(stream), rows.begin(),
                             [&](Row row) { return row == kPruned ? kPruned : first_ + row; });
      return std::ranges::count(owned_.to_host(stream), 0);
    }
    std::int64_t unseen = 0;
    const auto row_if = [&](bool is_seen, Row own) {
      unseen += is_seen ? 0 : 1;
      return is_seen ? first_ + own : fallback_;
    };
    if (index_) {
      index_->find(stream, KeyBatch::of_table(ids, kOnlyTable), slots_.resize(ids.size()));
      std::ranges::transform(slots_.to_host(stream), rows.begin(),
                             [&](Slot slot) { return row_if(slot != kNoSlot, slot); });
    } else {
      std::ranges::transform(to_host(stream, ids), rows.begin(), [&](RawId id) {
        const bool is_seen = id >= range_.first && id < range_.end();
        return id == kPruned ? kPruned : row_if(is_seen, is_seen ? id - range_.first : 0);
      });
    }
    return unseen;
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
  Row first_;  ///< What the map gives for the first row of `range_`.
  Row fallback_;
  std::unique_ptr<CollisionMap> map_;
  std::unique_ptr<KeyIndex> index_;
  RowIdBuffer rows_{backend_};
  Buffer<Slot> slots_{backend_};
  Buffer<std::uint8_t> owned_{backend_};
};

}  // namespace embsim
