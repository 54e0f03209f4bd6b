#pragma once

#include "sim/policies/cache_policy.h"

// The caches that run a policy through the public interfaces. They hold it to its promises, and
// turn whatever it throws into an error with its `name` and the batch.

namespace embsim {

/// Makes the cache of a `LookupPolicy`. `make_rule` may be empty.
std::unique_ptr<CachePolicy> make_lookup_cache(const std::string& name,
                                               const Plugins::Factory<LookupPolicy>& make,
                                               const Plugins::Factory<AdmissionRule>& make_rule,
                                               Turn turn, const PolicyOptions& options);

/// About the memory of such a cache, with a policy and a rule like the built-in ones.
double lookup_cache_bytes(double rows, double ids, bool explains);

/// Makes the cache of a `BatchPolicy`.
std::unique_ptr<CachePolicy> make_batch_cache(
    const std::string& name,
    const std::function<std::unique_ptr<BatchPolicy>(const PolicyOptions&)>& make,
    const PolicyOptions& options);

}  // namespace embsim
