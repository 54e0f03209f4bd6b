#include "check/any_input.h"
#include "check/exact_problem.h"
#include "embsim/quantize.h"

namespace embsim {
namespace {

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

TypedPruningMap any_pruning(Random& random, std::int64_t rows) {
  if (random.chance(0.2)) return {HostArray(DType::int64, {0}), false};
  const double pruned = random.pick({0.0, 0.5, 1.0});
  std::vector<Row> new_rows(rows);
  for (Row next = 0; Row & row : new_rows) row = random.chance(pruned) ? kPruned : next++;
  if (random.chance(0.5)) return {HostArray(make_pruning_hash_table(new_rows)), true};
  return {converted(new_rows, any_int_type(random)), false};
}

std::unique_ptr<Problem> awkward_pruned(std::uint64_t seed, int round) {
  Random random(seed, round);
  std::vector<std::int64_t> rows(random.pick({1, 2, 9, 40}));
  std::vector<TypedPruningMap> maps;
  for (std::int64_t& height : rows) {
    height = random.pick({1, 16, 17, 300});
    maps.push_back(any_pruning(random, height));
  }
  const JaggedBatch batch =
      any_batch(random, any_shape(random, static_cast<int>(rows.size()), 300, round % 3 == 1), 600,
                [&](int f) { return maps[f].hashed ? 2 * rows[f] : rows[f]; });
  const DType type = any_int_type(random);
  return exact_problem(PrunedInputs{maps, TypedBatch(batch, type, any_int_type(random))});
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
