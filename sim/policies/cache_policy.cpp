#include "sim/policies/cache_policy.h"

#include <algorithm>
#include <array>

#include "core/base/text.h"
#include "core/names.h"
#include "sim/policies/admission.h"
#include "sim/policies/open_caches.h"

namespace embsim {

extern const PolicyKind kFbgemmLru, kFbgemmLfu, kFbgemmDirect, kKeyValue, kLru, kLfu, kFifo, kSieve,
    kS3Fifo, kArc, kStatic, kLookahead, kBelady;

namespace {

/// Throws unless the name is that of one policy, built in or among the plugins.
void require_policy(const std::string& name, const Plugins& plugins) {
  std::vector<std::string_view> names;
  for (const PolicyKind& kind : policy_kinds()) names.push_back(kind.name);
  for (const auto& [own, make] : plugins.lookup_policies) names.emplace_back(own);
  for (const auto& [own, make] : plugins.batch_policies) names.emplace_back(own);
  choose(name, names, "policy");
  if (std::ranges::count(names, name) > 1)
    throw Error("policy", in_quotes(name) + " names two policies", "give yours another name");
}

}  // namespace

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

ChosenPolicy::ChosenPolicy(const PolicyChoice& choice) : name(choice.name) {
  const Plugins none;
  const Plugins& plugins = choice.plugins != nullptr ? *choice.plugins : none;
  require_policy(name, plugins);
  const auto make_rule = find_admission_rule(choice.admission, choice.admit_count, plugins);

  std::function<std::unique_ptr<BatchPolicy>(const PolicyOptions&)> make_batch_policy;
  may_refuse = true;
  if (plugins.lookup_policies.contains(name)) {
    make_lookup_policy = plugins.lookup_policies.at(name);
  } else if (plugins.batch_policies.contains(name)) {
    kind.by_batch = true;
    make_batch_policy = [own = plugins.batch_policies.at(name)](const PolicyOptions& options) {
      return own(options.rows);
    };
  } else {
    kind = find_policy(name);
    make = kind.make;
    make_lookup_policy = kind.make_lookup_policy;
    make_batch_policy = kind.make_batch_policy;
    may_refuse = false;
  }
  kind.by_batch |= choice.turn == Turn::batch;
  takes_admission = make_lookup_policy != nullptr;
  if (takes_admission && make_rule) {
    name += "+" + choice.admission;
    kind.eviction = PolicyKind::Eviction::other;
    may_refuse = true;
  }

  if (make_batch_policy && kind.by_batch) {
    make = std::bind_front(make_batch_cache, name, make_batch_policy);
  } else if (make_lookup_policy && (kind.by_batch || may_refuse)) {
    make = std::bind_front(make_lookup_cache, name, make_lookup_policy, make_rule, choice.turn);
    kind.has_fast_path = PolicyKind::Counting::no;
    kind.bytes = lookup_cache_bytes;
  }
}

double usual_policy_bytes(double rows, double ids, bool /*explains*/) {
  return 4 * ids + 8 * std::min(rows, ids);
}

}  // namespace embsim
