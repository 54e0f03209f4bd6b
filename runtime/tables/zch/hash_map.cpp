#include "core/ops/operator_table.h"
#include "core/staging.h"
#include "runtime/tables/zch/collision_map.h"

namespace embsim {
namespace {

class HashMap final : public CollisionMap {
 public:
  HashMap(Stream& stream, const MapConfig& config)
      : CollisionMap(stream.backend(), config),
        held_(stream.backend(), rows()),
        expiries_(stream.backend(), rows()) {
    stream.fill(held_.view(), 0xff);
    stream.fill(expiries_.view(), 0);
  }

  MapState state(Stream& stream) const override {
    MapState state{step_, held_.to_host(stream)};
    for (const std::int64_t expiry : expiries_.to_host(stream)) state.usage.push_back({expiry, 0});
    return state;
  }

  void load(Stream& stream, const MapState& state) override {
    std::vector<std::int64_t> expiries;
    expiries.reserve(state.usage.size());
    for (const Usage& usage : state.usage) expiries.push_back(usage.last_seen);
    stream.copy(state.ids, held_.view());
    stream.copy(expiries, expiries_.view());
    step_ = state.step;
  }

  HashTable table() const {
    return {layout_, config_.options.hash, held_.data(), expiries_.data()};
  }

 private:
  RawIdBuffer held_;
  Buffer<std::int64_t> expiries_;
};

std::vector<HashTable> tables_of(MapGroup maps) {
  std::vector<HashTable> tables;
  for (const CollisionMap* map : maps) tables.push_back(static_cast<const HashMap*>(map)->table());
  return tables;
}

std::unique_ptr<CollisionMap> make(Stream& stream, const MapConfig& config) {
  return std::make_unique<HashMap>(stream, config);
}

void learn(Stream& stream, MapGroup maps, const MapBatch& batch, std::int64_t now,
           ReassignmentList& reassigned) {
  std::int64_t ids = 0;
  for (const IdRun& run : batch.runs) ids += run.count;
  reassigned.rewrite(ids, [&](const Reassignments& room) {
    return implementation(stream, &OperatorTable::hash_insert, "hash_insert")(
        stream, tables_of(maps), {batch, now, room});
  });
}

void find(Stream& stream, MapGroup maps, const MapLookup& lookup) {
  implementation(stream, &OperatorTable::hash_find, "hash_find")(stream, tables_of(maps), lookup);
}

}  // namespace

constexpr MapKind kHashKind{make, learn, find};

}  // namespace embsim
