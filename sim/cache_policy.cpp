#include "sim/cache_policy.h"

#include <array>
#include <vector>

#include "core/names.h"

namespace embsim {
namespace {

struct Entry {
  std::string_view name;
  std::unique_ptr<CachePolicy> (*make)(Stream&, const PolicyOptions&);
};

template <CacheAlgorithm kAlgorithm>
constexpr Entry kFbgemm{kNames<CacheAlgorithm>[static_cast<int>(kAlgorithm)],
                        [](Stream& stream, const PolicyOptions& options) {
                          return make_fbgemm_cache(kAlgorithm, stream, options);
                        }};

constexpr std::array kPolicies{kFbgemm<CacheAlgorithm::lru>, kFbgemm<CacheAlgorithm::lfu>,
                               kFbgemm<CacheAlgorithm::direct_mapped>};

}  // namespace

std::unique_ptr<CachePolicy> make_cache_policy(std::string_view name, Stream& stream,
                                               const PolicyOptions& options) {
  std::vector<std::string_view> names;
  for (const Entry& entry : kPolicies) names.push_back(entry.name);
  return kPolicies[choose(name, names, "--policy")].make(stream, options);
}

}  // namespace embsim
