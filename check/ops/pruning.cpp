#include <algorithm>
#include <limits>

#include "check/any_input.h"
#include "check/exact_problem.h"
#include "embsim/quantize.h"

namespace embsim {
namespace {

/// About the most rows that the maps of a drawn problem have together.
constexpr int kMostEntries = 500'000;

struct TypedPruningMap {
  HostArray entries;
  bool hashed;

  void describe(CaseIo& io) {
    io.required("entries", entries, read_all_integers);
    io.optional("hashed", hashed);
  }
};

/// The one output is "indices", and the parts are the batch's indices.
struct PrunedInputs {
  std::vector<TypedPruningMap> maps;
  TypedBatch batch;

  static std::string_view op() { return "pruned_lookup"; }
  Parts parts() const { return all_parts(batch.indices.size()); }
  static std::int64_t part_of(const WrongValue& value) { return value.position; }
  PrunedInputs only(const Parts& kept) const { return {maps, batch.only(kept)}; }

  void describe(CaseIo& io) {
    io.required("maps", maps, CaseIo::nonempty);
    describe_batch(io, batch, std::ssize(maps));
  }

  Outputs run(Stream& stream) const {
    CallArrays arrays(stream);
    std::vector<PruningMap> views;
    for (const auto& [entries, hashed] : maps)
      views.push_back({arrays.input(entries.view()), hashed});
    pruned_lookup(stream, views, arrays.input(batch),
                  arrays.output<Row>("indices", batch.indices.size()));
    return arrays.take_outputs();
  }
};

TypedPruningMap any_pruning(Random& random, Draw& draw, std::int64_t rows) {
  const bool may_hash = draw.allows("hashed");
  if (random.chance(0.2)) return {HostArray(DType::int64, {0}), false};
  const double pruned = random.pick({0.0, 0.5, 1.0});
  std::vector<Row> new_rows(rows);
  for (Row next = 0; Row & row : new_rows) row = random.chance(pruned) ? kPruned : next++;
  if (random.chance(0.5) && may_hash) return {HostArray(make_pruning_hash_table(new_rows)), true};
  return {converted(new_rows, draw.index_type(any_int_type(random))), false};
}

std::unique_ptr<Problem> awkward_pruned(Draw& draw) {
  Random random(draw.seed, draw.round);
  const int features = draw.features(random.pick({1, 2, 9, 40}));
  std::vector<std::int64_t> rows(features);
  std::vector<TypedPruningMap> maps;
  for (int f = 0; f < features; ++f) {
    const Row most = std::max(300, kMostEntries / features);
    rows[f] = std::min(most, draw.rows(f, random.pick({1, 16, 17, 300})));
    maps.push_back(any_pruning(random, draw, rows[f]));
  }
  JaggedBatch batch = any_batch(random, draw, {features, 300, 600, draw.round % 3 == 1},
                                [&](int f) { return maps[f].hashed ? 2 * rows[f] : rows[f]; });
  for (int f = 0; f < features; ++f) {  // Only an array has a height that ids must stay below.
    if (maps[f].hashed || maps[f].entries.size() == 0) rows[f] = std::numeric_limits<Row>::max();
  }
  fold_ids(batch, rows);
  const DType type = draw.index_type(any_int_type(random));
  return exact_problem(
      PrunedInputs{maps, TypedBatch(batch, type, draw.offset_type(any_int_type(random)))});
}

/// The maps are arrays, and not hash tables.
Workload time_pruned(Arena& arena, const WorkloadData& data) {
  std::vector<PruningMap> by_table, maps;
  for (const TableSpec& table : data.tables)
    by_table.push_back({arena.array<std::int32_t>(table.rows)});
  for (const int table : data.feature_table_map) maps.push_back(by_table[table]);
  const View out = arena.per_index<Row>();
  return arena.workload(16 * data.lookups(), [=](Stream& stream, const TimedBatch& batch) {
    pruned_lookup(stream, maps, batch.jagged, batch.per_index(out));
  });
}

}  // namespace

CheckedOperator pruning_check() {
  return exact_operator(PrunedInputs{}, awkward_pruned, time_pruned, "indices");
}

}  // namespace embsim
