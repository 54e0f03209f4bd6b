#include "core/portable/move_rows.h"

#include <cstring>

#include "core/base/threads.h"
#include "core/portable/half.h"
#include "core/portable/stochastic_rounding.h"
#include "reference/host_backend.h"
#include "reference/simd/operators.h"

namespace embsim::simd {
namespace {

/// Copies one row between its table and its line.
void move_row(const RowMoves& moves, LinearId id, CacheLine line, bool fetches) {
  const CachedTable table = portable::table_of(moves, id);
  const Row row = id - table.first_id;
  const StoredRow home = row_of(table.weights, table.dtype, row, table.dim);
  const StoredRow from = fetches ? home : moves.lines[line];
  const StoredRow to = fetches ? moves.lines[line] : home;
  if (from.dtype == to.dtype) {
    std::memcpy(to.data, from.data, static_cast<std::size_t>(table.dim) * size_of(to.dtype));
    return;
  }
  const portable::StochasticRounding round(to.dtype, moves.step_key(), table.number, row);
  const bool rounds = moves.stochastic && !fetches && to.dtype != DType::fp32;
  for (int c = 0; c < table.dim; ++c) {
    const float value = load_element(from.data, from.dtype, c);
    store_element(to.data, to.dtype, c, rounds ? round(value, c) : value);
  }
}

}  // namespace

void move_rows(Stream& stream, const RowMoves& moves) {
  constexpr std::int64_t kWorthThreads = 1 << 12;
  constexpr std::int64_t kGrain = 256;
  const std::int64_t n = portable::count_changes(moves);
  const int threads = n >= kWorthThreads ? threads_of(stream) : 1;
  run_ranges(n, kGrain, threads, [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t i = first; i < last; ++i) {
      const portable::LineChange change = portable::change_at(moves, i);
      if (change.written_back >= 0) move_row(moves, change.written_back, change.line, false);
      if (change.fetched < 0) continue;
      move_row(moves, change.fetched, change.line, true);
      moves.owners[change.line] = change.fetched;
    }
  });
}

}  // namespace embsim::simd
