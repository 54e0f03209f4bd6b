#include "check/ops/remap.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/names.h"
#include "core/ops/preconditions.h"

namespace embsim {
namespace {

CaseInputs fields_of(const MchOptions& options) {
  return {{"policy", std::string(name_of(options.policy))},
          {"eviction_interval", std::int64_t{options.eviction_interval}},
          {"decay_exponent", options.decay_exponent},
          {"filter", std::string(name_of(options.filter))},
          {"threshold_skew_multiplier", options.threshold_skew_multiplier},
          {"per_id_probability", options.per_id_probability},
          {"history_size", options.history_size}};
}

CaseInputs fields_of(const HashOptions& options) {
  return {{"max_probe", std::int64_t{options.max_probe}},
          {"eviction", std::string(name_of(options.eviction))},
          {"ttl", options.ttl},
          {"disable_fallback", options.disable_fallback}};
}

}  // namespace

RemapProblem::RemapProblem(RemapInputs inputs) : inputs_(std::move(inputs)) {
  if (!inputs_.identities.empty())
    require_size(std::ssize(inputs_.identities), inputs_.map.slots, "identities");
  expect(run(oracle()));
}

CaseInputs RemapProblem::case_inputs() const {
  const CollisionOptions& options = inputs_.map.options;
  CaseInputs fields =
      inputs_.map.module == Module::mch ? fields_of(options.mch) : fields_of(options.hash);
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

}  // namespace embsim
