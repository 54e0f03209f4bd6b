#include "runtime/tables/zch/collision_map.h"
#include "sim/zch/scheme.h"

namespace embsim {
namespace {

class MapScheme final : public Scheme {
 public:
  MapScheme(const Backend& backend, const SchemeConfig& config)
      : Scheme(config),
        stream_(backend.make_stream({.threads = 1})),
        map_(make_collision_map(
            *stream_,
            {config.module, config.simulated_slots(), config.collision, {}, config.seed})),
        rows_(backend),
        owned_(backend) {
    reserved_id_ = map_->config().empty();
  }

  std::int64_t uncounted() const override { return map_->uncounted(*stream_); }

 private:
  void do_serve(ConstRawIdView ids, std::int64_t now) override {
    for (const Reassignment& entry : map_->learn(*stream_, ids, now).to_host(*stream_)) {
      if (entry.former_id != reserved_id_) evicted(entry.former_id);
      admitted(entry.id);
    }
    map_->find(*stream_, ids, rows_.resize(ids.size()), owned_.resize(ids.size()));
    const std::vector<std::uint8_t> owned = owned_.to_host(*stream_);
    for (std::int64_t i = 0; i < ids.size(); ++i) {
      if (owned[i] == 0) collided(ids[i]);
    }
  }

  std::unique_ptr<Stream> stream_;
  std::unique_ptr<CollisionMap> map_;
  RowIdBuffer rows_;
  Buffer<std::uint8_t> owned_;
};

}  // namespace

std::unique_ptr<Scheme> make_map_scheme(const Backend& backend, const SchemeConfig& config) {
  return std::make_unique<MapScheme>(backend, config);
}

}  // namespace embsim
