#include "runtime/tables/kv/row_pool.h"

#include <absl/container/flat_hash_set.h>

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

bool RowPool::can_spare(std::int64_t rows) const {
  constexpr std::int64_t kSpareBytes = std::int64_t{1} << 30;
  return rows * layout_.bytes() <= kSpareBytes;
}

void RowPool::grow(Stream& stream, std::int64_t size) {
  if (size <= size_) return;
  if (size_ == 0) {
    seeds_.assign(stream, fresh_.seeds);
    rounding_seeds_.assign(stream, fresh_.rounding_seeds);
  }
  reserve_headers(stream, size);
  extend(stream, weights_, size * layout_.weights_bytes());
  extend(stream, momentum1_, size * layout_.state.momentum1);
  extend(stream, momentum2_, size * layout_.state.momentum2);
  size_ = size;
}

View<TableKey> RowPool::reserve_headers(Stream& stream, std::int64_t size) {
  const std::int64_t before = tags_.size();
  if (size <= before) return tags_.view();
  if (size > std::numeric_limits<Slot>::max()) {
    throw Error("key-value rows", fmt::format("{} do not fit in 2^31 slots", with_commas(size)),
                "use more shards, a smaller cache, or a store below a cache");
  }
  extend(stream, usage_, size);
  extend(stream, tags_, size);
  stream.fill(tags_.view().subview(before, size - before), 0);
  return tags_.view();
}

TrainedTable RowPool::table() const {
  return {{weights_.data(), size() * layout_.dim, layout_.dtype, weights_.view().memory()},
          layout_.dim,
          momentum1_.view(),
          momentum2_.view()};
}

void RowPool::start(Stream& stream, View<const Slot> slots) {
  if (slots.empty()) return;
  implementation(stream, &OperatorTable::init_rows, "init_rows")(
      stream, {slots, tags_.data(), table(), layout_.state, seeds_.data(), fresh_.range,
               fresh_.first_column});
}

void RowPool::move(Stream& stream, RecordMoves moves) {
  if (moves.records.empty()) return;
  moves.arrays = {
      array_of(tags_, 1), array_of(usage_, 1), array_of(momentum1_, layout_.state.momentum1),
      array_of(momentum2_, layout_.state.momentum2), array_of(weights_, layout_.weights_bytes())};
  implementation(stream, &OperatorTable::move_records, "move_records")(stream, moves);
}

View<const std::uint8_t> RowPool::select_evicted(Stream& stream, const EvictionRound& round,
                                                 std::int64_t slots) {
  implementation(stream, &OperatorTable::select_evicted, "select_evicted")(
      stream,
      {tags().subview(0, slots), usage_.data(), table(), round, goes_.resize(slots).data()});
  return goes_.view();
}

std::int64_t RowPool::count_rows(Stream& stream, std::int64_t slots,
                                 std::int64_t most_count) const {
  const Buffer<std::int64_t> found(backend_, 1);
  stream.fill(found.view(), 0);
  implementation(stream, &OperatorTable::count_rows, "count_rows")(
      stream, {tags().subview(0, slots), usage_.data(), most_count, found.view()});
  return found.to_host(stream).front();
}

View<const std::uint8_t> RowPool::select_keys(Stream& stream, std::span<const TableKey> keys,
                                              std::int64_t slots) {
  absl::flat_hash_set<std::pair<int, RawId>> wanted;
  for (const TableKey& key : keys) wanted.emplace(key.table, key.key);
  std::vector<std::uint8_t> goes;
  for (const TableKey& tag : to_host(stream, tags().subview(0, slots)))
    goes.push_back(tag.valid != 0 && wanted.contains(std::pair(tag.table, tag.key)) ? 1 : 0);
  return goes_.assign(stream, goes);
}

Records RowPool::gather(Stream& stream, View<const Slot> slots) {
  Records records(layout_, slots.size());
  move_staged(stream, RecordMoves::gather, slots, records);
  stream.synchronize();
  return records;
}

void RowPool::scatter(Stream& stream, View<const Slot> slots, Records& records) {
  move_staged(stream, RecordMoves::scatter, slots, records);
}

void RowPool::move_staged(Stream& stream, RecordMoves::Direction direction, View<const Slot> slots,
                          Records& records) {
  const View<std::byte> bytes = records.bytes();
  if (backend_.memory() == Memory::host) return move(stream, {bytes, direction, slots.data()});

  const View<std::byte> staged = staged_records_.resize(bytes.size());
  if (direction == RecordMoves::scatter) stream.copy(bytes, staged);
  move(stream, {staged, direction, staged_slots_.assign(stream, slots).data()});
  if (direction == RecordMoves::gather) stream.copy(staged, bytes);
}

}  // namespace embsim
