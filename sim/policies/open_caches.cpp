#include "sim/policies/open_caches.h"

#include <stdexcept>
#include <utility>

#include "core/base/text.h"
#include "sim/policies/checked_policy.h"

namespace embsim {
namespace {

/// Serves one lookup after another.
class LookupCache final : public CachePolicy {
 public:
  LookupCache(std::string name, std::int64_t rows, std::unique_ptr<CheckedPolicy> policy)
      : CachePolicy(rows), name_(std::move(name)), policy_(std::move(policy)) {}

  void access(const Lookups& lookups, const History& history, Outcome& outcome) override {
    blaming(name_, history.now() - 1, [&] {
      const auto in_batch = during_batch(*policy_, lookups.known_ordinals);
      for (std::int32_t i = 0; i < std::ssize(lookups.ordinals); ++i) {
        const auto [hit, inserted, evicted] = policy_->look_up(lookups.ordinals[i]);
        if (!hit)
          outcome.add(i, Outcome::missed | (inserted ? Outcome::fetched : Outcome::uncached));
        if (evicted != kNoKey) outcome.evicted.push_back(evicted);
      }
    });
  }

 private:
  std::string name_;
  std::unique_ptr<CheckedPolicy> policy_;
};

/// Gives a `LookupPolicy` batch turns, in the manner of FBGEMM's caches. The policy first sees the
/// lookups that hit, and then those that missed. Once the cache holds only rows of this batch, the
/// remaining misses stay out.
class BatchTurns final : public BatchPolicy {
 public:
  BatchTurns(std::int64_t rows, std::unique_ptr<CheckedPolicy> policy)
      : rows_(rows), policy_(std::move(policy)) {}

  void begin_batch(CacheKey key_bound) override {
    roles_.resize(key_bound);
    policy_->begin_batch(key_bound);
  }
  void end_batch() noexcept override { policy_->end_batch(); }

  std::vector<CacheKey> update(std::span<const CacheKey> keys,
                               std::span<const std::uint8_t> hits) override {
    std::int64_t held = 0;  // The cached rows that this batch uses.
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (hits[i] == 0) continue;
      held += std::exchange(roles_[keys[i]], Role::hit) == Role::unused ? 1 : 0;
      policy_->look_up(keys[i]);
    }
    std::vector<CacheKey> leaving;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (hits[i] != 0) continue;
      roles_[keys[i]] = Role::missed;
      const auto [hit, inserted, evicted] = policy_->look_up(keys[i], /*may_insert=*/held < rows_);
      held += inserted ? 1 : 0;
      if (evicted == kNoKey) continue;
      held -= roles_[evicted] != Role::unused ? 1 : 0;
      if (roles_[evicted] != Role::missed) leaving.push_back(evicted);
    }
    for (const CacheKey key : keys) {
      if (std::exchange(roles_[key], Role::unused) == Role::missed && !policy_->is_cached(key))
        leaving.push_back(key);
    }
    return leaving;
  }

 private:
  enum class Role : std::uint8_t { unused, hit, missed };

  std::int64_t rows_;
  std::unique_ptr<CheckedPolicy> policy_;
  HugeVector<Role> roles_;  ///< By key: what the row is to the batch in hand.
};

/// Judges all of a batch's lookups, and then lets the policy choose the rows that stay. The batch's
/// rows that do not stay are served from host memory, and a missed one of those is never fetched.
class BatchCache final : public CachePolicy {
 public:
  BatchCache(std::string name, std::int64_t rows, std::unique_ptr<BatchPolicy> policy)
      : CachePolicy(rows), name_(std::move(name)), policy_(std::move(policy)) {}

  void access(const Lookups& lookups, const History& history, Outcome& outcome) override {
    const std::vector<CacheKey>& keys = lookups.ordinals;
    states_.resize(lookups.known_ordinals);
    hits_.resize(keys.size());
    for_each_ordinal(keys, states_, [&](std::int32_t i, State& state) {
      hits_[i] = state == State::cached ? 1 : 0;
      if (state != State::absent) return;
      state = State::incoming;
      --room_;
    });
    blaming(name_, history.now() - 1, [&] {
      const auto in_batch = during_batch(*policy_, lookups.known_ordinals);
      remove(policy_->update(keys, hits_), outcome);
    });
    for_each_ordinal(keys, states_, [&](std::int32_t i, State& state) {
      std::uint32_t flags = hits_[i] == 0 ? Outcome::missed : 0U;
      if (state == State::absent) flags |= Outcome::uncached;
      if (state == State::incoming) {
        flags |= Outcome::fetched;
        state = State::cached;
      }
      outcome.add_if(flags != 0, i, flags);
    });
  }

 private:
  enum class State : std::uint8_t { absent, cached, incoming };

  void remove(const std::vector<CacheKey>& keys, Outcome& outcome) {
    for (const CacheKey key : keys) {
      if (key < 0 || key >= std::ssize(states_) || states_[key] == State::absent) {
        throw std::logic_error(
            fmt::format("update() gave {}, which is not in the cache or was given twice", key));
      }
      if (std::exchange(states_[key], State::absent) == State::cached)
        outcome.evicted.push_back(key);
      ++room_;
    }
    if (room_ < 0) {
      throw std::logic_error(
          fmt::format("update() has left {} rows in a cache of {}", rows() - room_, rows()));
    }
  }

  std::string name_;
  std::unique_ptr<BatchPolicy> policy_;
  HugeVector<State> states_;
  std::vector<std::uint8_t> hits_;  ///< By lookup.
};

}  // namespace

std::unique_ptr<CachePolicy> make_lookup_cache(const std::string& name,
                                               const Plugins::Factory<LookupPolicy>& make,
                                               const Plugins::Factory<AdmissionRule>& make_rule,
                                               Turn turn, const PolicyOptions& options) {
  const std::int64_t rows = options.rows;
  auto policy = blaming(name, std::nullopt, [&] {
    return std::make_unique<CheckedPolicy>(rows, not_null(make(rows)),
                                           make_rule ? not_null(make_rule(rows)) : nullptr);
  });
  if (turn == Turn::lookup) return std::make_unique<LookupCache>(name, rows, std::move(policy));
  return std::make_unique<BatchCache>(name, rows,
                                      std::make_unique<BatchTurns>(rows, std::move(policy)));
}

double lookup_cache_bytes(double rows, double ids, bool explains) {
  return usual_policy_bytes(rows, ids, explains) + 12 * ids;
}

std::unique_ptr<CachePolicy> make_batch_cache(
    const std::string& name,
    const std::function<std::unique_ptr<BatchPolicy>(const PolicyOptions&)>& make,
    const PolicyOptions& options) {
  return std::make_unique<BatchCache>(
      name, options.rows, blaming(name, std::nullopt, [&] { return not_null(make(options)); }));
}

}  // namespace embsim
