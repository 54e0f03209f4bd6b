#include "check/problem.h"
#include "runtime/tables/zch/collision_map.h"

#include <algorithm>

#include "check/any_input.h"
#include "check/cases/shared_keys.h"
#include "check/registry.h"
#include "core/base/text.h"
#include "core/base/zipf.h"
#include "core/names.h"
#include "core/ops/preconditions.h"

namespace embsim {

struct RemapInputs {
  MapConfig map;
  std::vector<std::vector<RawId>> batches{};  ///< Batch b comes at time b + 1.
  std::vector<RawId> identities{};            ///< For hash ZCH: the id in each slot at the start.
  bool readonly = false;
};

/// Batches through a map of either kind. Its outputs are "remapped"; "owned", 1 where an id has
/// that row to itself; "reassigned", each batch's rows that got a new owner, ascending; and
/// "identities", the id in each row at the end. Its parts are its batches.
class RemapProblem final : public ExactProblem {
 public:
  explicit RemapProblem(RemapInputs inputs);

  std::string_view op() const override {
    return inputs_.map.module == Module::mch ? "mch_remap" : "hash_remap";
  }
  CaseInputs case_inputs() const override;
  Outputs run(Stream& stream) const override;

  Parts parts() const override { return all_parts(std::ssize(inputs_.batches)); }
  Slice slice(const Parts& parts, const Outputs& outputs) const override;

 private:
  std::string place_in(const std::string& name, std::int64_t position) const override;

  RemapInputs inputs_;
};

RemapProblem::RemapProblem(RemapInputs inputs) : inputs_(std::move(inputs)) {
  if (!inputs_.identities.empty())
    require_size(std::ssize(inputs_.identities), inputs_.map.slots, "identities");
  expect(run(oracle()));
}

CaseInputs RemapProblem::case_inputs() const {
  CollisionOptions options = inputs_.map.options;
  CaseInputs fields;
  add_fields("",
             inputs_.map.module == Module::mch ? fields_of(options.mch) : fields_of(options.hash),
             fields);
  fields.emplace_back("zch_size", inputs_.map.slots);
  fields.emplace_back("total_num_buckets", std::int64_t{options.buckets});
  fields.emplace_back("input_hash_size", inputs_.map.input_hash_size());
  if (!inputs_.identities.empty()) fields.emplace_back("identities", HostArray(inputs_.identities));
  if (inputs_.readonly) fields.emplace_back("readonly", true);
  for (std::size_t b = 0; b < inputs_.batches.size(); ++b)
    fields.emplace_back(fmt::format("batches[{}]", b), HostArray(inputs_.batches[b]));
  return fields;
}

Outputs RemapProblem::run(Stream& stream) const {
  const auto map = make_collision_map(stream, inputs_.map);
  if (!inputs_.identities.empty())
    map->load(stream, {0, inputs_.identities, std::vector<Usage>(map->rows())});

  std::vector<Row> remapped, reassigned;
  std::vector<std::int64_t> owners;
  for (std::int64_t now = 1; const std::vector<RawId>& ids : inputs_.batches) {
    const auto earlier = std::ssize(reassigned);
    if (!inputs_.readonly) {
      for (const Reassignment& entry : map->learn(stream, ids, now++))
        reassigned.push_back(entry.row);
    }
    std::sort(reassigned.begin() + earlier, reassigned.end());

    const OutputArray rows(stream, DType::int64, std::ssize(ids));
    const OutputArray owned(stream, DType::uint8, std::ssize(ids));
    map->find(stream, ids, rows.as<Row>(), owned.as<std::uint8_t>());
    std::ranges::copy(rows.to_host(stream).integers(), std::back_inserter(remapped));
    std::ranges::copy(owned.to_host(stream).integers(), std::back_inserter(owners));
  }
  const MapState state = map->state(stream);
  return {{"remapped", HostArray(remapped)},
          {"owned", HostArray(owners)},
          {"reassigned", HostArray(reassigned)},
          {"identities", HostArray(state.ids)}};
}

Slice RemapProblem::slice(const Parts& parts, const Outputs& /*outputs*/) const {
  RemapInputs fewer = inputs_;
  fewer.batches.clear();
  for (const std::int64_t b : parts) fewer.batches.push_back(inputs_.batches[b]);
  return {std::make_unique<RemapProblem>(std::move(fewer))};
}

std::string RemapProblem::place_in(const std::string& name, std::int64_t position) const {
  if (name != "remapped" && name != "owned") return Problem::place_in(name, position);
  std::size_t b = 0;
  while (position >= std::ssize(inputs_.batches[b])) position -= std::ssize(inputs_.batches[b++]);
  return fmt::format("{}, batch {}, position {} (id {})", name, b, position,
                     inputs_.batches[b][position]);
}

namespace {

std::unique_ptr<Problem> read_remap(const CaseSource& source) {
  const Value& inputs = source.inputs;
  const Module module = source.op == "mch_remap" ? Module::mch : Module::hash;
  RemapInputs remap{{module, inputs["zch_size"].as<std::int64_t>({1, 1 << 26})},
                    read_integer_rows(inputs["batches"])};
  CollisionOptions& options = remap.map.options;
  const Fields routing = renamed(only(fields_of(options), {"buckets", "input_hash_size"}),
                                 "buckets", "total_num_buckets");
  if (module == Module::mch) {
    const Fields own = formerly(inputs, fields_of(options.mch), "mch_policy", "policy");
    read_fields(inputs, routing + formerly(inputs, own, "mch_filter", "filter"),
                {"zch_size", "batches"});
  } else {
    read_fields(inputs,
                routing + formerly(inputs, fields_of(options.hash), "hash_eviction", "eviction"),
                {"zch_size", "batches", "identities", "readonly"});
    inputs.read_key("readonly", remap.readonly);
    if (const auto ids = inputs.find("identities"))
      remap.identities = read_all_integers(*ids).integers();
  }
  return std::make_unique<RemapProblem>(std::move(remap));
}

/// Popular ids that drift, of which there may be far more than slots.
RemapInputs any_remap(Random& random, Module module, int round) {
  RemapInputs inputs{{module, std::array{1, 2, 5, 32, 33, 100, 300}[round % 7]}};
  CollisionOptions& options = inputs.map.options;
  options.buckets =
      static_cast<int>(std::min<std::int64_t>(inputs.map.slots, random.pick({1, 1, 2, 7})));
  if (random.chance(0.5)) options.input_hash_size = random.pick({0, 100});
  const bool wide = random.chance(0.5);
  const ZipfRows popular(inputs.map.slots * random.pick({1, 2, 10}), random.pick({0.0, 1.1}));
  const std::int64_t drift = random.pick({0, 3});
  inputs.batches.resize(random.between(2, 6));
  for (std::int64_t shift = 0; std::vector<RawId> & ids : inputs.batches) {
    ids.resize(random.pick({0, 1, 33, 100, 257}));
    for (RawId& id : ids) id = wide ? spread(popular(random) + shift) : popular(random) + shift;
    shift += drift;
  }
  return inputs;
}

std::unique_ptr<Problem> awkward_mch(std::uint64_t seed, int round) {
  Random random(seed, round);
  RemapInputs inputs = any_remap(random, Module::mch, round);
  inputs.map.options.mch = {static_cast<MchPolicy>((seed + round) % 3),
                            random.pick({1, 1, 2, 3}),
                            random.pick({1.0, 1.0, 0.5, 2.0}),
                            random.chance(0.5) ? MchFilter::none : any_of<MchFilter>(random),
                            1.5,
                            0.3,
                            random.pick({0, 0, 1000})};
  return std::make_unique<RemapProblem>(std::move(inputs));
}

std::unique_ptr<Problem> awkward_hash(std::uint64_t seed, int round) {
  Random random(seed, round);
  RemapInputs inputs = any_remap(random, Module::hash, round);
  inputs.map.options.hash = {random.pick({1, 3, 32, 33, 128}),
                             static_cast<HashEviction>((seed + round) % 3), random.pick({0, 1, 2}),
                             random.chance(0.3)};
  return std::make_unique<RemapProblem>(std::move(inputs));
}

}  // namespace

CheckedOperator mch_check() { return {{"mch_remap"}, read_remap, awkward_mch, "remapped"}; }

CheckedOperator hash_check() { return {{"hash_remap"}, read_remap, awkward_hash, "remapped"}; }

}  // namespace embsim
