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

 private:
  std::vector<Reassignment> do_learn(Stream& stream, ConstRawIdView ids,
                                     std::int64_t now) override {
    if (ids.empty()) return {};
    const std::int64_t written = implementation(stream, &OperatorTable::hash_insert, "hash_insert")(
        stream, {staged_ids_.stage<RawId>(stream, ids), layout_, config_.options.hash, now,
                 held_.view(), expiries_.view(), reassigned_.resize(ids.size())});
    std::vector<Reassignment> reassigned = to_host(stream, reassigned_.view().subview(0, written));
    std::erase_if(reassigned, [](const Reassignment& entry) { return entry.row < 0; });
    return reassigned;
  }

  void do_find(Stream& stream, MapLookup lookup) override {
    lookup.held = held_.view();
    implementation(stream, &OperatorTable::hash_find, "hash_find")(stream, lookup);
  }

  RawIdBuffer held_;
  Buffer<std::int64_t> expiries_;
};

}  // namespace

std::unique_ptr<CollisionMap> make_hash_map(Stream& stream, const MapConfig& config) {
  return std::make_unique<HashMap>(stream, config);
}

}  // namespace embsim
