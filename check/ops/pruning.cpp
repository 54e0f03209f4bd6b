#include "check/any_input.h"
#include "check/cases/shared_keys.h"
#include "check/registry.h"
#include "core/staging.h"
#include "embsim/quantize.h"

namespace embsim {
namespace {

struct TypedPruningMap {
  HostArray entries;
  bool hashed;
};

/// Its one output is "indices", and its parts are its indices.
class PrunedProblem final : public ExactProblem {
 public:
  PrunedProblem(std::vector<TypedPruningMap> maps, TypedBatch batch);

  std::string_view op() const override { return "pruned_lookup"; }
  CaseInputs case_inputs() const override;
  Outputs run(Stream& stream) const override;

  Parts parts() const override { return all_parts(batch_.indices.size()); }
  std::optional<std::int64_t> part_of(const WrongValue& value) const override {
    return value.position;
  }
  Slice slice(const Parts& parts, const Outputs& outputs) const override;

 private:
  std::vector<TypedPruningMap> maps_;
  TypedBatch batch_;
};

PrunedProblem::PrunedProblem(std::vector<TypedPruningMap> maps, TypedBatch batch)
    : maps_(std::move(maps)), batch_(std::move(batch)) {
  expect(run(oracle()));
}

CaseInputs PrunedProblem::case_inputs() const {
  CaseInputs fields{{"indices", batch_.indices}, {"offsets", batch_.offsets}};
  batch_.add_b_offsets(fields);
  for (std::size_t f = 0; f < maps_.size(); ++f) {
    fields.emplace_back(fmt::format("maps[{}].entries", f), maps_[f].entries);
    fields.emplace_back(fmt::format("maps[{}].hashed", f), maps_[f].hashed);
  }
  return fields;
}

Outputs PrunedProblem::run(Stream& stream) const {
  std::vector<StagedArray> staged;
  std::vector<PruningMap> maps;
  maps.reserve(maps_.size());
  for (const auto& [entries, hashed] : maps_)
    maps.push_back({staged.emplace_back(stream.backend()).stage(stream, entries.view()), hashed});
  StagedBatch batch(stream.backend());
  const OutputArray out(stream, DType::int64, batch_.indices.size());
  pruned_lookup(stream, maps, batch.stage(stream, batch_.view()), out.as<Row>());
  return {{"indices", out.to_host(stream)}};
}

Slice PrunedProblem::slice(const Parts& parts, const Outputs& outputs) const {
  Slice slice{std::make_unique<PrunedProblem>(maps_, batch_.only(parts))};
  for (const auto& [name, output] : outputs) slice.outputs[name] = pick(output, parts);
  return slice;
}

std::unique_ptr<Problem> read_pruned(const CaseSource& source) {
  const Value& inputs = source.inputs;
  inputs.allow_keys({"maps", "indices", "offsets", "B_offsets"});
  std::vector<TypedPruningMap> maps;
  for (const Value& map : inputs["maps"].items()) {
    map.allow_keys({"entries", "hashed"});
    maps.push_back({read_all_integers(map["entries"]), false});
    map.read_key("hashed", maps.back().hashed);
  }
  if (maps.empty()) throw inputs["maps"].error("is empty");
  TypedBatch batch = read_batch_with_b_offsets(inputs, std::ssize(maps));
  return std::make_unique<PrunedProblem>(std::move(maps), std::move(batch));
}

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
  return std::make_unique<PrunedProblem>(std::move(maps),
                                         TypedBatch(batch, type, any_int_type(random)));
}

}  // namespace

CheckedOperator pruning_check() {
  return {{"pruned_lookup"}, read_pruned, awkward_pruned, "indices"};
}

}  // namespace embsim
