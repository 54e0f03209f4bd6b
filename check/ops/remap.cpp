#include <algorithm>

#include "check/any_input.h"
#include "check/exact_problem.h"
#include "core/base/zipf.h"
#include "core/ops/preconditions.h"
#include "runtime/tables/zch/collision_map.h"

namespace embsim {
namespace {

/// Batches through a map of either kind. The outputs are "remapped"; "owned", 1 where an id has
/// that row to itself; "reassigned", each batch's rows that got a new owner, ascending; and
/// "identities", the id in each row at the end. The parts are the batches.
struct RemapInputs {
  MapConfig map;
  std::vector<std::vector<RawId>> batches{};  ///< Batch b comes at time b + 1.
  std::vector<RawId> identities{};            ///< The id in each slot of hash ZCH at the start.
  bool readonly = false;

  std::string_view op() const { return map.module == Module::mch ? "mch_remap" : "hash_remap"; }
  Parts parts() const { return all_parts(std::ssize(batches)); }
  RemapInputs only(const Parts& kept) const {
    RemapInputs fewer{map, {}, identities, readonly};
    for (const std::int64_t b : kept) fewer.batches.push_back(batches[b]);
    return fewer;
  }

  void describe(CaseIo& io) {
    CollisionOptions& options = map.options;
    io.required("zch_size", map.slots, [](const Value& size) {
      return size.as<Row>({1, 1 << 26});
    });
    io.required("batches", batches, read_integer_rows);
    if (io.writes()) options.input_hash_size = map.input_hash_size();
    const Fields routing = embsim::only(fields_of(options), {"buckets", "input_hash_size"});
    io.settings(formerly(io.object(), routing, "buckets", "total_num_buckets"));
    if (map.module == Module::mch) {
      const Fields own = formerly(io.object(), fields_of(options.mch), "mch_policy", "policy");
      return io.settings(formerly(io.object(), own, "mch_filter", "filter"));
    }
    io.settings(formerly(io.object(), fields_of(options.hash), "hash_eviction", "eviction"));
    io.optional("readonly", readonly, readonly);
    io.optional("identities", identities, !identities.empty(), read_integer_list);
    if (!identities.empty()) require_size(std::ssize(identities), map.slots, "identities");
  }

  Outputs run(Stream& stream) const {
    const auto remapper = make_collision_map(stream, map);
    if (!identities.empty())
      remapper->load(stream, {0, identities, std::vector<Usage>(remapper->rows())});

    std::vector<Row> remapped, reassigned;
    std::vector<std::int64_t> owners;
    for (std::int64_t now = 1; const std::vector<RawId>& ids : batches) {
      const auto earlier = std::ssize(reassigned);
      if (!readonly) {
        for (const Reassignment& entry : remapper->learn(stream, ids, now++).to_host(stream))
          reassigned.push_back(entry.row);
      }
      std::sort(reassigned.begin() + earlier, reassigned.end());

      CallArrays arrays(stream);
      remapper->find(stream, ids, arrays.output<Row>("rows", std::ssize(ids)),
                     arrays.output<std::uint8_t>("owned", std::ssize(ids)));
      Outputs found = arrays.take_outputs();
      std::ranges::copy(found["rows"].integers(), std::back_inserter(remapped));
      std::ranges::copy(found["owned"].integers(), std::back_inserter(owners));
    }
    return {{"remapped", HostArray(remapped)},
            {"owned", HostArray(owners)},
            {"reassigned", HostArray(reassigned)},
            {"identities", HostArray(remapper->state(stream).ids)}};
  }

  std::string place_in(const std::string& name, std::int64_t position) const {
    if (name != "remapped" && name != "owned") return fmt::format("{}[{}]", name, position);
    const auto [b, i] = locate(batches, position);
    return fmt::format("{}, batch {}, position {} (id {})", name, b, i, batches[b][i]);
  }
};

/// Popular ids that drift, of which there may be far more than slots.
RemapInputs any_remap(Random& random, Module module, Draw& draw) {
  RemapInputs inputs{{module, std::array{1, 2, 5, 32, 33, 100, 300}[draw.round % 7]}};
  if (draw.given) inputs.map.slots = 1 + std::ssize(draw.given->batch.indices);
  CollisionOptions& options = inputs.map.options;
  options.buckets =
      static_cast<int>(std::min<std::int64_t>(inputs.map.slots, random.pick({1, 1, 2, 7})));
  if (random.chance(0.5)) options.input_hash_size = random.pick({0, 100});
  draw.choose(only(fields_of(options), {"buckets"}));
  inputs.map.slots = std::max<Row>(inputs.map.slots, options.buckets);
  if (draw.given) {  // The second batch has other ids, which compete for the slots.
    inputs.batches.assign(3, draw.given->batch.indices);
    for (RawId& id : inputs.batches[1]) id = ~id;
    return inputs;
  }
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

std::unique_ptr<Problem> awkward_mch(Draw& draw) {
  Random random(draw.seed, draw.round);
  RemapInputs inputs = any_remap(random, Module::mch, draw);
  inputs.map.options.mch = {static_cast<MchPolicy>((draw.seed + draw.round) % 3),
                            random.pick({1, 1, 2, 3}),
                            random.pick({1.0, 1.0, 0.5, 2.0}),
                            random.chance(0.5) ? MchFilter::none : any_of<MchFilter>(random),
                            1.5,
                            0.3,
                            random.pick({0, 0, 1000})};
  draw.choose(fields_of(inputs.map.options.mch));
  return exact_problem(std::move(inputs));
}

std::unique_ptr<Problem> awkward_hash(Draw& draw) {
  Random random(draw.seed, draw.round);
  RemapInputs inputs = any_remap(random, Module::hash, draw);
  inputs.map.options.hash = {random.pick({1, 3, 32, 33, 128}),
                             static_cast<HashEviction>((draw.seed + draw.round) % 3),
                             random.pick({0, 1, 2}), random.chance(0.3)};
  draw.choose(fields_of(inputs.map.options.hash));
  return exact_problem(std::move(inputs));
}

/// Training's remap of all features through one map, with a slot for a fifth of the first table's
/// rows. The data's rows stand for raw ids.
Workload time_remap(Module module, Arena& arena, const WorkloadData& data) {
  const CollisionOptions options{.hash = {.eviction = HashEviction::lru, .ttl = 4}};
  const std::shared_ptr map =
      make_collision_map(arena.stream, {module, 1 + data.tables.front().rows / 5, options});
  const View rows = arena.per_index<Row>();
  const View owned = arena.per_index<std::uint8_t>();
  std::int64_t now = 0;
  return arena.workload(17 * data.lookups(), [=](Stream& stream, const TimedBatch& batch) mutable {
    map->learn(stream, batch.indices, ++now);
    map->find(stream, batch.indices, batch.per_index(rows), batch.per_index(owned));
  });
}

}  // namespace

CheckedOperator mch_check() {
  return exact_operator(RemapInputs{{Module::mch, 1}}, awkward_mch,
                        std::bind_front(time_remap, Module::mch), "remapped",
                        {.remembers_ids = true});
}

CheckedOperator hash_check() {
  return exact_operator(RemapInputs{{Module::hash, 1}}, awkward_hash,
                        std::bind_front(time_remap, Module::hash), "remapped",
                        {.remembers_ids = true});
}

}  // namespace embsim
