#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "embsim/cache_counts.h"
#include "runtime/tables/kv/key_directory.h"
#include "sim/policies/history.h"
#include "sim/policies/next_uses.h"
#include "sim/policies/policy_choice.h"

namespace embsim {

struct PolicyOptions {
  std::int64_t rows = 0;  ///< The cache's size as asked for, which a policy may round up.
  LinearId sentinel = 0;
  std::vector<KeyRange> tables{};  ///< The keys that each table's linear ids stand for.

  // The options below are for FBGEMM's caches.
  const Backend* backend = nullptr;
  std::uint64_t seed = 0;
  bool wide_sets = false;
  int prefetch_depth = 0;  ///< The batches before this one whose lines are still locked.
  Multipass multipass{};
  /// The most lines that are made at the start. A larger cache makes each set when it is first
  /// used.
  std::int64_t most_dense_lines = 0;

  /// The first batches, from which a static cache chooses its rows.
  std::int64_t learning_batches = 0;
  std::int64_t lookahead = 0;
  /// Every lookup's next use, if the policy sees the whole trace.
  const NextUses* future = nullptr;
};

/// What a cache did with one batch. It lists only the lookups that were not plain hits, in order.
class Outcome {
 public:
  enum Flag : std::uint32_t {
    missed = 1,
    fetched = 2,   ///< This lookup brought its row in.
    uncached = 4,  ///< The lookup was served from host memory.
    conflict = 8,  ///< The lookup missed only because the cache has sets.
    locked = 16,   ///< The lookup missed only because locks had kept its row out.
  };

  struct Event {
    std::int32_t lookup;
    std::uint32_t flags;
  };

  void start(std::size_t lookups) {
    if (events_.size() < lookups) events_.resize(lookups);
    count_ = 0;
    evicted.clear();
    preloaded.clear();
  }

  void add(std::int32_t lookup, std::uint32_t flags) { events_[count_++] = {lookup, flags}; }
  /// Adds an event if it is `wanted`, without a branch that would be guessed badly.
  void add_if(bool wanted, std::int32_t lookup, std::uint32_t flags) {
    events_[count_] = {lookup, flags};
    count_ += wanted ? 1 : 0;
  }
  std::span<Event> events() { return {events_.data(), count_}; }

  std::vector<IdOrdinal> evicted;
  std::vector<IdOrdinal> preloaded;  ///< The rows that were fetched for no lookup.

 private:
  std::vector<Event> events_;
  std::size_t count_ = 0;
};

/// One cache under simulation. Its rows are known by their ordinals.
class CachePolicy {
 public:
  explicit CachePolicy(std::int64_t rows) : room_(rows), rows_(rows) {}
  virtual ~CachePolicy() = default;

  /// The rows that the cache really holds.
  std::int64_t rows() const { return rows_; }
  virtual std::int64_t sets() const { return 1; }

  /// Shows the policy each batch `PolicyOptions::lookahead` batches before `access` does.
  virtual void observe_future(const Lookups& /*lookups*/) {}
  virtual void access(const Lookups& lookups, const History& history, Outcome& outcome) = 0;
  /// Serves a batch more quickly than `access`, but gives only the lookups and misses, plain and
  /// distinct. A policy that `has_fast_path` gets the whole trace through one or the other.
  virtual CacheCounts count(const Lookups& /*lookups*/) { return {}; }
  /// FBGEMM's own counters since the start, if the policy has them.
  virtual std::optional<UvmCacheStats> uvm_cache_stats() const { return std::nullopt; }

 protected:
  /// Takes one of the rows that have never been used. If none is left, a miss must evict.
  bool take_free_row() {
    if (room_ == 0) return false;
    --room_;
    return true;
  }

  std::int64_t room_;  ///< The rows that have never been used.

 private:
  std::int64_t rows_;
};

template <class Policy>
std::unique_ptr<CachePolicy> make_policy(const PolicyOptions& options) {
  return std::make_unique<Policy>(options);
}

/// About the memory of a policy that keeps a little for each id, and a little more for each row.
double usual_policy_bytes(double rows, double ids, bool explains);

/// A policy as users choose it. Each file of policies/ defines one, which cache_policy.cpp lists.
struct PolicyKind {
  enum class Lookahead : std::uint8_t { present, next_batches, whole_trace };
  enum class Counting : std::uint8_t { no, by_ordinals, by_ids };
  enum class Eviction : std::uint8_t { other, lru, never };

  std::string_view name;
  std::unique_ptr<CachePolicy> (*make)(const PolicyOptions&);
  /// Whether all of a batch's lookups have their turn at once, and not one after another.
  bool by_batch = false;
  Lookahead lookahead = Lookahead::present;
  /// Whether the policy has a `count`, and whether that reads the lookups' ordinals or only their
  /// ids.
  Counting has_fast_path = Counting::no;
  /// What `access` needs to know of earlier lookups.
  History::Detail history = History::Detail::marks;
  /// About the memory of a cache of so many rows, once it has met so many ids.
  double (*bytes)(double rows, double ids, bool explains) = usual_policy_bytes;
  /// The rule within a set, as far as an estimate of the steady state must know it.
  Eviction eviction = Eviction::other;
  /// The policy behind the public interfaces, if it is written to one of them. That is how it takes
  /// batch turns, and an admission rule.
  std::unique_ptr<LookupPolicy> (*make_lookup_policy)(std::int64_t rows) = nullptr;
  std::unique_ptr<BatchPolicy> (*make_batch_policy)(const PolicyOptions&) = nullptr;
};

std::span<const PolicyKind> policy_kinds();
const PolicyKind& find_policy(std::string_view name);

/// A built-in policy or a user's, with its turn and its admission rule.
struct ChosenPolicy {
  /// Throws if the policy or the rule is not known.
  explicit ChosenPolicy(const PolicyChoice& choice);

  std::string name;   ///< As results show it, such as "lru+tinylfu".
  PolicyKind kind{};  ///< The traits of the policy as it was chosen.
  std::function<std::unique_ptr<CachePolicy>(const PolicyOptions&)> make;
  /// Empty unless the policy can take one lookup at a time.
  Plugins::Factory<LookupPolicy> make_lookup_policy;
  bool takes_admission = false;  ///< Whether the policy can have a rule. Others ignore theirs.
  bool may_refuse = false;       ///< Whether a miss may stay out although the cache has room.
};

}  // namespace embsim
