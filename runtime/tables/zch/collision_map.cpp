#include "runtime/tables/zch/collision_map.h"

#include <algorithm>
#include <array>
#include <limits>

#include "core/base/text.h"
#include "core/names.h"
#include "core/ops/preconditions.h"
#include "runtime/settings.h"

namespace embsim {
namespace {

constexpr std::int64_t kMostInt32 = std::numeric_limits<std::int32_t>::max();

const MapKind& kind_of(const MapConfig& config) {
  return config.module == Module::mch ? kMchKind : kHashKind;
}

}  // namespace

void require_map_config(const MapConfig& config) {
  require_count(config.slots, kMostInt32, "slots");
  CollisionOptions options = config.options;
  require_bounds(collision_fields(options, config.module));
  require_part(config.part);
  if (config.slots < config.options.buckets) {
    throw Error("slots",
                fmt::format("{} are too few for {} buckets", config.slots, config.options.buckets),
                "each bucket needs one");
  }
}

CollisionMap::CollisionMap(const Backend& backend, const MapConfig& config)
    : config_(config),
      buckets_(config.buckets(), config.part),
      layout_{config.buckets(),
              {config.slots, config.options.buckets},
              0,
              buckets_.first,
              buckets_.size()},
      reassigned_(backend),
      staged_ids_(backend) {
  layout_.first_row = layout_.slots.first(buckets_.first);
}

const ReassignmentList& CollisionMap::learn(Stream& stream, ConstRawIdView ids, std::int64_t now) {
  require_time(now, "clock");
  require_countable(ids.size());
  buckets_.require_own(stream, ids);
  const std::array runs{IdRun{0, 0, ids.size()}};
  learn_together(stream, std::array{this}, {staged_ids_.stage<RawId>(stream, ids), runs}, now,
                 reassigned_);
  return reassigned_;
}

void CollisionMap::find(Stream& stream, ConstRawIdView ids, RowIdView rows,
                        View<std::uint8_t> owned) {
  require_countable(ids.size());
  buckets_.require_own(stream, ids);
  require_view(stream, rows, ids.size(), "rows");
  require_view(stream, owned, ids.size(), "owned");
  const std::array runs{IdRun{0, 0, ids.size()}};
  find_together(stream, std::array{this},
                {{staged_ids_.stage<RawId>(stream, ids), runs}, rows, owned});
}

void CollisionMap::learn_together(Stream& stream, MapGroup maps, const MapBatch& batch,
                                  std::int64_t now, ReassignmentList& reassigned) {
  if (maps.front()->step_ == kMostInt32 - 1)
    throw Error("step", "has reached 2^31", "start a new map");
  for (CollisionMap* map : maps) ++map->step_;
  kind_of(maps.front()->config_).learn(stream, maps, batch, now, reassigned);
}

void CollisionMap::find_together(Stream& stream, MapGroup maps, const MapLookup& lookup) {
  if (std::ranges::any_of(lookup.runs, &IdRun::count))
    kind_of(maps.front()->config_).find(stream, maps, lookup);
}

std::unique_ptr<CollisionMap> make_collision_map(Stream& stream, const MapConfig& config) {
  if (config.module != Module::mch && config.module != Module::hash) {
    throw Error("module", fmt::format("{} has no map", name_of(config.module)),
                "choose mch or hash");
  }
  require_map_config(config);
  return kind_of(config).make(stream, config);
}

}  // namespace embsim
