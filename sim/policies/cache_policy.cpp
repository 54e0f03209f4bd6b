#include "sim/policies/cache_policy.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/names.h"

namespace embsim {

// Each of these is a file in policies/, and has an entry in `kPolicies`.
std::unique_ptr<CachePolicy> make_fbgemm(CacheAlgorithm algorithm, const PolicyOptions& options);
std::unique_ptr<CachePolicy> make_key_value(const PolicyOptions& options);
std::unique_ptr<CachePolicy> make_lru(const PolicyOptions& options);
std::unique_ptr<CachePolicy> make_lfu(const PolicyOptions& options);
std::unique_ptr<CachePolicy> make_fifo(const PolicyOptions& options);
std::unique_ptr<CachePolicy> make_sieve(const PolicyOptions& options);
std::unique_ptr<CachePolicy> make_s3_fifo(const PolicyOptions& options);
std::unique_ptr<CachePolicy> make_arc(const PolicyOptions& options);
std::unique_ptr<CachePolicy> make_static(const PolicyOptions& options);
std::unique_ptr<CachePolicy> make_lookahead(const PolicyOptions& options);
std::unique_ptr<CachePolicy> make_belady(const PolicyOptions& options);

namespace {

using enum PolicyKind::Lookahead;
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
    {"kv", make_key_value, /*by_batch=*/true, present, by_ids},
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

double PolicyKind::bytes(double rows, double ids, bool explains) const {
  if (has_fast_path != by_ids) return 4 * ids + 8 * std::min(rows, ids);
  // One id is enough to make a whole set of FBGEMM's.
  const bool is_lfu = name == name_of(CacheAlgorithm::lfu);
  const bool is_direct = name == name_of(CacheAlgorithm::direct_mapped);
  const double lines = rows * -std::expm1(-(is_direct ? 1 : kCacheWays) * ids / rows);
  const int line_bytes = is_lfu ? 20 : is_direct ? 16 : name == "kv" ? 24 : 6;
  return lines * (line_bytes + (explains ? 4 : 0)) + ids * ((is_lfu ? 8 : 0) + (explains ? 4 : 0));
}

std::span<const PolicyKind> policy_kinds() { return kPolicies; }

const PolicyKind& find_policy(std::string_view name) {
  std::vector<std::string_view> names;
  for (const PolicyKind& kind : kPolicies) names.push_back(kind.name);
  return kPolicies[choose(name, names, "policy")];
}

}  // namespace embsim
