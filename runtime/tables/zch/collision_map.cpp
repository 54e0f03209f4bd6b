#include "runtime/tables/zch/collision_map.h"

#include <limits>

#include "core/base/text.h"
#include "core/names.h"
#include "core/ops/preconditions.h"
#include "runtime/settings.h"

namespace embsim {
namespace {

constexpr std::int64_t kMostInt32 = std::numeric_limits<std::int32_t>::max();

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
      layout_{config.buckets(), {config.slots, config.options.buckets}, 0},
      reassigned_(backend),
      staged_ids_(backend) {
  layout_.first_row = layout_.slots.first(buckets_.first);
}

std::vector<Reassignment> CollisionMap::learn(Stream& stream, ConstRawIdView ids,
                                              std::int64_t now) {
  require_time(now, "clock");
  require_countable(ids.size());
  buckets_.require_own(stream, ids);
  if (step_ == kMostInt32 - 1) throw Error("step", "has reached 2^31", "start a new map");
  ++step_;
  return do_learn(stream, ids, now);
}

void CollisionMap::find(Stream& stream, ConstRawIdView ids, RowIdView rows,
                        View<std::uint8_t> owned) {
  require_countable(ids.size());
  buckets_.require_own(stream, ids);
  require_view(stream, rows, ids.size(), "rows");
  require_view(stream, owned, ids.size(), "owned");
  if (!ids.empty())
    do_find(stream, {staged_ids_.stage<RawId>(stream, ids),
                     layout_,
                     {},
                     {},
                     config_.options.hash,
                     rows,
                     owned});
}

std::unique_ptr<CollisionMap> make_collision_map(Stream& stream, const MapConfig& config) {
  if (config.module != Module::mch && config.module != Module::hash) {
    throw Error("module", fmt::format("{} has no map", name_of(config.module)),
                "choose mch or hash");
  }
  require_map_config(config);
  return (config.module == Module::mch ? make_mch_map : make_hash_map)(stream, config);
}

}  // namespace embsim
