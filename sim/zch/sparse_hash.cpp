#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "core/portable/hash_zch.h"
#include "runtime/tables/zch/collision_map.h"
#include "sim/zch/scheme.h"

namespace embsim {
namespace {

/// An array of which only the elements that were written take memory.
struct SparseArray {
  std::int64_t operator[](Row row) const {
    const auto found = written.find(row);
    return found == written.end() ? otherwise : found->second;
  }

  std::int64_t otherwise;
  absl::flat_hash_map<Row, std::int64_t> written{};
};

/// Probes as hash ZCH's operators do, in the same order.
class SparseHashScheme final : public Scheme {
 public:
  explicit SparseHashScheme(const SchemeConfig& config) : Scheme(config) {
    const MapConfig map{config.module, config.slots, config.collision};
    require_map_config(map);
    layout_ = {map.buckets(), {config.slots, config.collision.buckets}, 0};
    reserved_id_ = kHashEmpty;
  }

 private:
  void do_serve(ConstRawIdView ids, std::int64_t now) override {
    const HashOptions& options = config_.collision.hash;
    const auto probe = [&](RawId id) { return portable::Probe(layout_, options.max_probe, id); };
    std::vector<RawId> newcomers;
    for (const RawId id : ids) {
      const Row row = probe(id).find(held_, id);
      if (row >= 0) expiries_.written[row] = std::max(expiries_[row], now + options.ttl);
      if (row < 0) newcomers.push_back(id);
    }
    std::ranges::sort(newcomers);
    for (const RawId id : newcomers) {
      if (probe(id).find(held_, id) >= 0) continue;
      const Row row =
          id == kHashEmpty ? -1 : probe(id).choose(held_, expiries_, options.eviction, now);
      if (row < 0) {
        collided(id);
        continue;
      }
      if (held_[row] != kHashEmpty) evicted(held_[row]);
      admitted(id);
      held_.written[row] = id;
      expiries_.written[row] = now + options.ttl;
    }
  }

  MapLayout layout_{};
  SparseArray held_{kHashEmpty};
  SparseArray expiries_{0};
};

}  // namespace

std::unique_ptr<Scheme> make_sparse_hash_scheme(const SchemeConfig& config) {
  return std::make_unique<SparseHashScheme>(config);
}

}  // namespace embsim
