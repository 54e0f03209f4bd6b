#include "runtime/tables/quantized/frozen_map.h"

#include <algorithm>
#include <limits>

#include "core/ops/operator_table.h"
#include "core/ops/preconditions.h"

namespace embsim {
namespace {

class DenseBlock final : public FrozenMap {
 public:
  DenseBlock(const Backend& backend, const RowRange& range, Row fallback)
      : range_(range), fallback_(fallback), rows_(backend) {}

  ConstAnyView find(Stream& stream, View<const RawId> ids, std::int64_t& unseen) override {
    std::vector<Row> rows = to_host(stream, ids);
    for (Row& row : rows) {
      const bool inside = row >= range_.first && row < range_.end();
      unseen += inside || row == kPruned ? 0 : 1;
      row = inside ? row - range_.first : row == kPruned ? kPruned : fallback_;
    }
    return rows_.assign(stream, rows);
  }

 private:
  RowRange range_;
  Row fallback_;
  Buffer<Row> rows_;
};

class FrozenKeys final : public FrozenMap {
 public:
  FrozenKeys(Stream& stream, const checkpoint::TableReader& reader, const RowRange& range,
             Row fallback)
      : fallback_(static_cast<Slot>(fallback)),
        index_(implementation(stream, &OperatorTable::make_key_index, "key_index")(stream)),
        slots_(stream.backend()) {
    if (range.count > 0)
      require_count(range.count, std::numeric_limits<Slot>::max(), "the keys of one shard");
    Buffer<KeyEntry> staged(stream.backend());
    for (Slot slot = 0; const RowRange& chunk : reader.chunks(range)) {
      std::vector<KeyEntry> entries;
      for (const RawId key : reader.read<RawId>(checkpoint::Array::weight_id, chunk))
        entries.push_back({key, slot++});
      index_->insert(stream, staged.assign(stream, entries));
    }
    stream.synchronize();
  }

  ConstAnyView find(Stream& stream, View<const RawId> ids, std::int64_t& unseen) override {
    index_->find(stream, ids, slots_.resize(ids.size()));
    std::vector<Slot> slots = slots_.to_host(stream);
    unseen += std::ranges::count(slots, kNoSlot);
    std::ranges::replace(slots, kNoSlot, fallback_);
    return slots_.assign(stream, slots);
  }

 private:
  Slot fallback_;
  std::unique_ptr<KeyIndex> index_;
  Buffer<Slot> slots_;
};

class FrozenSlots final : public FrozenMap {
 public:
  FrozenSlots(Stream& stream, const checkpoint::TableReader& reader, const Part& part)
      : map_(make_collision_map(stream, reader.table().map_config(part))),
        rows_(stream.backend()),
        owned_(stream.backend()) {
    map_->load(stream, reader.read_map(part));
  }

  ConstAnyView find(Stream& stream, View<const RawId> ids, std::int64_t& unseen) override {
    map_->find(stream, ids, rows_.resize(ids.size()), owned_.resize(ids.size()));
    unseen += std::ranges::count(owned_.to_host(stream), 0);
    return rows_.view();
  }

 private:
  std::unique_ptr<CollisionMap> map_;
  Buffer<Row> rows_;
  Buffer<std::uint8_t> owned_;
};

}  // namespace

std::unique_ptr<FrozenMap> make_frozen_map(Stream& stream, const checkpoint::TableReader& reader,
                                           const Part& part, Row fallback) {
  const Module module = reader.table().spec.module;
  if (module == Module::dense)
    return std::make_unique<DenseBlock>(stream.backend(), reader.rows_of(part), fallback);
  if (module == Module::kv)
    return std::make_unique<FrozenKeys>(stream, reader, reader.rows_of(part), fallback);
  return std::make_unique<FrozenSlots>(stream, reader, part);
}

}  // namespace embsim
