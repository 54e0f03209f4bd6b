#include "runtime/tables/quantized/frozen_table.h"

#include <utility>

#include "core/base/text.h"
#include "core/staging.h"
#include "embsim/quantize.h"

namespace embsim {
namespace {

Part part_held(const InferenceOptions& options) {
  return options.ranks == nullptr ? Part() : Part{options.ranks->rank(), options.shards};
}

}  // namespace

FrozenTable::FrozenTable(Stream& stream, const checkpoint::TableReader& reader,
                         const InferenceOptions& options)
    : format_(options.format),
      held_(reader.rows_of(part_held(options))),
      bytes_(stream.backend(), 0, options.ranks == nullptr ? Residence::device : Residence::host),
      maps_(options.shards) {
  const TableSpec& spec = reader.table().spec;
  row_bytes_ = format_ ? format_->row_bytes(spec.dim) : spec.dim * size_of(spec.dtype);
  view_ = {
      {nullptr, 0, format_ ? DType::uint8 : spec.dtype}, spec.dim, format_.value_or(RowFormat())};

  // Unseen ids read the whole table's first row, so a rank that lacks it keeps a copy after its
  // own.
  const bool falls_back = !options.unseen_reads_zeros && reader.rows_of({}).count > 0 &&
                          (spec.module == Module::dense || spec.module == Module::kv);
  const bool has_first_row = held_.first == 0 && held_.count > 0;
  load(stream, reader, falls_back && !has_first_row);
  const Row fallback = !falls_back ? kPruned : has_first_row ? 0 : held_.count;
  for (int shard = 0; shard < options.shards; ++shard) {
    if (options.ranks != nullptr && shard != options.ranks->rank()) continue;
    maps_[shard].emplace(stream, reader, Part{shard, options.shards}, held_.first, fallback);
  }
}

void FrozenTable::load(Stream& stream, const checkpoint::TableReader& reader, bool with_first_row) {
  const TableSpec& spec = reader.table().spec;
  std::vector<RowRange> chunks = reader.chunks(held_);
  if (with_first_row) chunks.push_back({0, 1});
  const View<std::uint8_t> all = bytes_.resize(bytes() + (with_first_row ? row_bytes_ : 0));
  view_ = view_of(all);

  StagedArray staged(stream.backend());
  for (Row next = 0; const RowRange& chunk : chunks) {
    const auto saved = reader.read<std::uint8_t>(checkpoint::Array::weight, chunk);
    const View to =
        all.subview(std::exchange(next, next + chunk.count) * row_bytes_, chunk.count * row_bytes_);
    try {
      if (format_) {
        const ConstAnyView values(saved.data(), chunk.count * spec.dim, spec.dtype);
        quantize_rows(stream, {staged.stage(stream, values), spec.dim}, *format_, to);
      } else {
        stream.copy(saved, to);
      }
      stream.synchronize();
    } catch (const Error& error) {
      throw error.within(
          fmt::format("table {}, counting from row {}", in_quotes(spec.name), chunk.first));
    }
  }
}

TableView FrozenTable::view_of(View<const std::uint8_t> bytes) const {
  const DType dtype = view_.weights.dtype();
  return {{bytes.data(), bytes.size() / size_of(dtype), dtype, bytes.memory()},
          view_.dim,
          view_.format};
}

std::int64_t FrozenTable::find(Stream& stream, int shard, ConstRawIdView ids, View<Row> rows) {
  std::optional<FrozenMap>& map = maps_[shard];
  return ids.empty() || !map ? 0 : map->find(stream, ids, rows);
}

}  // namespace embsim
