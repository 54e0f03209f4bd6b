#include "sim/cache_policy.h"

#include <array>
#include <vector>

#include "core/names.h"

namespace embsim {
namespace {

struct Entry {
  std::string_view name;
  std::unique_ptr<CachePolicy> (*make)(Stream&, const CacheSize&);
};

constexpr std::array kPolicies{Entry{"fbgemm-lru", make_fbgemm_lru}};

}  // namespace

std::unique_ptr<CachePolicy> make_cache_policy(std::string_view name, Stream& stream,
                                               const CacheSize& size) {
  std::vector<std::string_view> names;
  for (const Entry& entry : kPolicies) names.push_back(entry.name);
  return kPolicies[choose(name, names, "--policy")].make(stream, size);
}

}  // namespace embsim
