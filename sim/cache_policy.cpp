#include "sim/cache_policy.h"

#include <array>

#include "core/names.h"

namespace embsim {
namespace {

using enum PolicyKind::Sight;
using enum PolicyKind::Counting;

template <CacheAlgorithm kAlgorithm>
constexpr PolicyKind kFbgemm{
    kNames<CacheAlgorithm>[static_cast<int>(kAlgorithm)],
    [](const PolicyOptions& options) { return make_fbgemm(kAlgorithm, options); },
    /*by_batch=*/true, present, by_ids};

constexpr auto kPolicies = std::to_array<PolicyKind>({
    kFbgemm<CacheAlgorithm::lru>,
    kFbgemm<CacheAlgorithm::lfu>,
    kFbgemm<CacheAlgorithm::direct_mapped>,
    {"lru", make_lru, /*by_batch=*/false, present, by_keys},
    {"lfu", make_lfu},
    {"fifo", make_fifo},
    {"sieve", make_sieve},
    {"s3-fifo", make_s3_fifo},
    {"arc", make_arc},
    {"static", make_static, /*by_batch=*/true},
    {"lookahead", make_lookahead, /*by_batch=*/true, next_batches},
    {"belady", make_belady, /*by_batch=*/false, whole_trace},
});

}  // namespace

std::span<const PolicyKind> policy_kinds() { return kPolicies; }

const PolicyKind& find_policy(std::string_view name) {
  std::vector<std::string_view> names;
  for (const PolicyKind& kind : kPolicies) names.push_back(kind.name);
  return kPolicies[choose(name, names, "--policy")];
}

}  // namespace embsim
