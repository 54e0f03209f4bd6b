#include "sim/policies/cache_policy.h"

#include <algorithm>
#include <array>

#include "core/names.h"

namespace embsim {

extern const PolicyKind kFbgemmLru, kFbgemmLfu, kFbgemmDirect, kKeyValue, kLru, kLfu, kFifo, kSieve,
    kS3Fifo, kArc, kStatic, kLookahead, kBelady;

std::span<const PolicyKind> policy_kinds() {
  static const std::array kinds{kFbgemmLru, kFbgemmLfu, kFbgemmDirect, kKeyValue, kLru,
                                kLfu,       kFifo,      kSieve,        kS3Fifo,   kArc,
                                kStatic,    kLookahead, kBelady};
  return kinds;
}

const PolicyKind& find_policy(std::string_view name) {
  std::vector<std::string_view> names;
  for (const PolicyKind& kind : policy_kinds()) names.push_back(kind.name);
  return policy_kinds()[choose(name, names, "policy")];
}

double usual_policy_bytes(double rows, double ids, bool /*explains*/) {
  return 4 * ids + 8 * std::min(rows, ids);
}

}  // namespace embsim
