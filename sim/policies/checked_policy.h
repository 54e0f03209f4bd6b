#pragma once

#include <absl/cleanup/cleanup.h>

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "core/base/huge_pages.h"
#include "core/base/text.h"
#include "embsim/error.h"
#include "embsim/policy.h"

// What holds a policy to the promises of the public interfaces.

namespace embsim {

inline constexpr CacheKey kNoKey = -1;

/// Runs a policy's code, and blames the policy for what that throws. Without a `batch`, the policy
/// is being made.
template <class Work>
auto blaming(const std::string& name, std::optional<std::int64_t> batch, const Work& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    throw Error("policy " + in_quotes(name) + (batch ? fmt::format(", batch {}", *batch) : ""),
                error.what());
  }
}

template <class T>
std::unique_ptr<T> not_null(std::unique_ptr<T> made) {
  if (!made) throw std::logic_error("its factory has returned null");
  return made;
}

/// Tells a listener that a batch begins, and returns a guard that tells it of the end.
inline auto during_batch(BatchListener& listener, CacheKey key_bound) {
  listener.begin_batch(key_bound);
  return absl::Cleanup([&listener] { listener.end_batch(); });
}

/// A `LookupPolicy` with its admission rule, and the rows that they have cached.
class CheckedPolicy final : public BatchListener {
 public:
  /// What became of one lookup.
  struct Step {
    bool hit = false;
    bool inserted = false;
    CacheKey evicted = kNoKey;
  };

  CheckedPolicy(std::int64_t rows, std::unique_ptr<LookupPolicy> policy,
                std::unique_ptr<AdmissionRule> rule)
      : policy_(std::move(policy)), rule_(std::move(rule)), room_(rows) {}

  void begin_batch(CacheKey key_bound) override {
    cached_.resize(key_bound);
    auto policy_in_batch = during_batch(*policy_, key_bound);
    if (rule_) rule_->begin_batch(key_bound);
    std::move(policy_in_batch).Cancel();
  }

  void end_batch() noexcept override {
    if (rule_) rule_->end_batch();
    policy_->end_batch();
  }

  bool is_cached(CacheKey key) const { return cached_[key] != 0; }

  Step look_up(CacheKey key, bool may_insert = true) {
    if (rule_) rule_->record(key);
    const bool is_held = is_cached(key) && key != victim_;
    if (policy_->hit(key) != is_held) {
      throw std::logic_error(fmt::format("hit({}) is {}, but that row {}", key, !is_held,
                                         is_held ? "is in the cache" : "is not in the cache"));
    }
    if (key == victim_) policy_->insert(std::exchange(victim_, kNoKey));
    if (is_cached(key)) return {.hit = true};
    if (!may_insert || !policy_->admit(key) || (rule_ && !rule_->admit(key))) return {};

    Step step{.inserted = true};
    if (room_ > 0) {
      --room_;
    } else {
      if (victim_ == kNoKey) victim_ = evict();
      if (rule_ && !rule_->prefer(key, victim_)) return {};
      step.evicted = std::exchange(victim_, kNoKey);
      cached_[step.evicted] = 0;
    }
    policy_->insert(key);
    cached_[key] = 1;
    return step;
  }

 private:
  CacheKey evict() {
    const CacheKey key = policy_->evict();
    if (key < 0 || key >= std::ssize(cached_) || !is_cached(key))
      throw std::logic_error(fmt::format("evict() gave {}, which is not in the cache", key));
    return key;
  }

  std::unique_ptr<LookupPolicy> policy_;
  std::unique_ptr<AdmissionRule> rule_;
  std::int64_t room_;
  HugeVector<std::uint8_t> cached_;
  /// The row that the policy has evicted, but that stays cached because the rule prefers it.
  CacheKey victim_ = kNoKey;
};

}  // namespace embsim
