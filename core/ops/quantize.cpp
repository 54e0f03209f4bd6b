#include "embsim/quantize.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/ops/operator_table.h"
#include "core/ops/padding.h"
#include "core/ops/preconditions.h"
#include "core/portable/element_math.h"

namespace embsim {

void quantize_rows(Stream& stream, const TableView& rows, const RowFormat& format,
                   View<std::uint8_t> out) {
  const auto run = implementation(stream, &OperatorTable::quantize_rows, "quantize_rows");
  require_floats(stream, rows.weights, rows.weights.size(), "rows");
  require_table(rows, "rows");
  require_row_format(format);
  require_view(stream, out, rows.rows() * format.row_bytes(rows.dim), "out");
  if (!out.empty()) run(stream, rows, format, out);
}

std::vector<std::int64_t> make_pruning_hash_table(ConstRowIdView new_rows) {
  const auto capacity = ceil_div<std::int64_t>(2 * new_rows.size(), 32) * 32;
  std::vector<std::int64_t> pairs(2 * capacity, -1);
  for (Row row = 0; row < new_rows.size(); ++row) {
    if (new_rows[row] == kPruned) continue;
    std::uint64_t slot = fmix64(row) % capacity;
    while (pairs[2 * slot] != -1) slot = (slot + 1) % capacity;
    pairs[2 * slot] = row;
    pairs[2 * slot + 1] = new_rows[row];
  }
  return pairs;
}

void pruned_lookup(Stream& stream, std::span<const PruningMap> maps, const JaggedView& batch,
                   RowIdView out) {
  const auto run = implementation(stream, &OperatorTable::pruned_lookup, "pruned_lookup");
  require_size(std::ssize(maps), batch.shape.features(), "maps");
  for (std::size_t f = 0; f < maps.size(); ++f) {
    if (maps[f].entries.size() == 0) continue;
    try {
      require_integers(maps[f].entries, "entries");
      require_view(stream, maps[f].entries, "entries");
      if (maps[f].hashed && maps[f].entries.size() % 2 != 0)
        throw Error("entries", "are odd in number", "a hash table holds pairs");
    } catch (const Error& error) {
      throw error.within(fmt::format("maps[{}]", f));
    }
  }
  refuse_captured_padding(stream, batch);
  const JaggedView fitted = fitted_to(out.size(), batch);
  require_batch(stream, fitted, {fitted.indices.size()});
  require_view(stream, out, fitted.indices.size(), "out");
  if (!out.empty()) run(stream, maps, fitted, out);
}

}  // namespace embsim
