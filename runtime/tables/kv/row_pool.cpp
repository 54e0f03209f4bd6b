#include "runtime/tables/kv/row_pool.h"

#include <limits>

#include "core/base/text.h"
#include "core/ops/operator_table.h"
#include "core/staging.h"

namespace embsim {
namespace {

template <class T>
RecordMoves::Array array_of(const Buffer<T>& buffer, int width) {
  return {reinterpret_cast<std::byte*>(buffer.data()), width * static_cast<int>(sizeof(T))};
}

}  // namespace

void RowPool::grow(Stream& stream, std::int64_t size) {
  const std::int64_t before = tags_.size();
  if (size <= before) return;
  if (size > std::numeric_limits<Slot>::max()) {
    throw Error("key-value rows", fmt::format("{} do not fit in 2^31 slots", with_commas(size)),
                "use more shards, a smaller cache, or a store below a cache");
  }
  extend(stream, weights_, size * layout_.dim * size_of(layout_.dtype));
  extend(stream, momentum1_, size * layout_.state.momentum1);
  extend(stream, momentum2_, size * layout_.state.momentum2);
  extend(stream, usage_, size);
  extend(stream, tags_, size);
  stream.fill(tags_.view().subview(before, size - before), 0);
}

TrainedTable RowPool::table() const {
  return {{weights_.data(), size() * layout_.dim, layout_.dtype, weights_.view().memory()},
          layout_.dim,
          momentum1_.view(),
          momentum2_.view()};
}

void RowPool::start(Stream& stream, int table, ConstRawIdView keys, View<const Slot> slots) {
  if (slots.empty()) return;
  implementation(stream, &OperatorTable::init_rows, "init_rows")(
      stream, {slots, keys, table, this->table(), layout_.state, fresh_.seed, fresh_.range,
               tags_.data(), usage_.data(), fresh_.first_column});
}

void RowPool::update_usage(Stream& stream, View<const Slot> slots, std::int64_t now) {
  if (slots.empty()) return;
  implementation(stream, &OperatorTable::update_usage, "update_usage")(stream,
                                                                       {slots, usage_.data(), now});
}

Records RowPool::gather(Stream& stream, View<const Slot> slots, bool whole) {
  Records records(whole ? layout_ : RecordLayout(), slots.size());
  move(stream, RecordMoves::gather, slots, records, whole);
  stream.synchronize();
  return records;
}

void RowPool::scatter(Stream& stream, View<const Slot> slots, Records& records, bool whole) {
  move(stream, RecordMoves::scatter, slots, records, whole);
}

void RowPool::move(Stream& stream, RecordMoves::Direction direction, View<const Slot> slots,
                   Records& records, bool whole) {
  if (slots.empty()) return;
  const RecordLayout moved = whole ? layout_ : RecordLayout();
  RecordMoves moves{
      slots,
      direction,
      {array_of(tags_, 1), array_of(usage_, 1), array_of(momentum1_, moved.state.momentum1),
       array_of(momentum2_, moved.state.momentum2),
       array_of(weights_, moved.dim * size_of(moved.dtype))},
      records.bytes()};
  const auto run = implementation(stream, &OperatorTable::move_records, "move_records");
  if (stream.backend().memory() == Memory::host) return run(stream, moves);

  moves.slots = staged_slots_.assign(stream, slots);
  moves.records = staged_records_.resize(moves.records.size());
  if (direction == RecordMoves::scatter) stream.copy(records.bytes(), moves.records);
  run(stream, moves);
  if (direction == RecordMoves::gather)
    stream.copy(moves.records, View<std::byte>(records.bytes()));
}

}  // namespace embsim
