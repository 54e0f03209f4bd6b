#include "runtime/tables/kv/saved_rows.h"

#include <algorithm>
#include <array>

namespace embsim {
namespace {

using checkpoint::Array;

/// The bytes of a record that go to one array.
struct Column {
  Array array;
  int first;
  int end;
};

std::array<Column, 5> columns_of(const RecordLayout& layout) {
  return {{{Array::weight_id, 0, sizeof(RawId)},
           {Array::metadata, sizeof(TableKey), RecordLayout::kMomentum1At},
           {Array::momentum1, RecordLayout::kMomentum1At, layout.momentum2_at()},
           {Array::momentum2, layout.momentum2_at(), layout.weights_at()},
           {Array::weight, layout.weights_at(), layout.bytes()}}};
}

}  // namespace

void save_rows(Stream& stream, KeyedRows& rows, int table, const Part& part,
               checkpoint::TableWriter& writer) {
  const OwnedBuckets buckets(rows.config().tables[table], part);
  const std::array columns = columns_of(rows.config().layout);
  std::vector<std::int64_t> counts(buckets.size());
  rows.scan(stream, {.table = table, .ordered = true}, [&](Record record) {
    for (const Column& column : columns)
      writer.append(column.array,
                    {record.bytes().data() + column.first, column.end - column.first});
    ++counts[buckets.all.of(record.tag().key) - buckets.first];
    return false;
  });
  for (const std::int64_t count : counts) writer.append_row(Array::bucket, {count});
}

void load_rows(Stream& stream, KeyedRows& rows, int table, const Part& part,
               const checkpoint::TableReader& reader) {
  const RowRange range = reader.rows_of(part);
  rows.reserve(stream, rows.size() + range.count);
  for (const RowRange& chunk : reader.chunks(range)) {
    Records records(rows.config().layout, chunk.count);
    for (std::int64_t i = 0; i < chunk.count; ++i) records[i].set(TableKey{0, table, 1});
    for (const auto [array, first, end] : columns_of(rows.config().layout)) {
      const auto bytes = reader.read<std::byte>(array, chunk);
      for (std::int64_t i = 0; i < chunk.count; ++i)
        std::copy_n(bytes.data() + i * (end - first), end - first,
                    records[i].bytes().data() + first);
    }
    rows.insert(stream, records);
  }
}

}  // namespace embsim
