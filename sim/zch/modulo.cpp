#include <absl/container/flat_hash_map.h>

#include "sim/zch/scheme.h"

namespace embsim {
namespace {

class ModuloScheme final : public Scheme {
 public:
  explicit ModuloScheme(const SchemeConfig& config) : Scheme(config) {}

 private:
  void do_serve(ConstRawIdView ids, std::int64_t /*now*/) override {
    for (const RawId id : ids) {
      const auto [owner, is_new] = owners_.try_emplace(fold(id, config_.slots), id);
      if (is_new) admitted(id);
      if (owner->second != id) collided(id);
    }
  }

  absl::flat_hash_map<Row, RawId> owners_;
};

}  // namespace

std::unique_ptr<Scheme> make_modulo_scheme(const SchemeConfig& config) {
  return std::make_unique<ModuloScheme>(config);
}

}  // namespace embsim
