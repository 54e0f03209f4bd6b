#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <cmath>

#include "core/portable/element_math.h"
#include "sim/policies/cache_policy.h"
#include "sim/policies/for_each_ordinal.h"

namespace embsim {
namespace {

/// Stands for a cache without sets that holds the rows with the highest scores. A row's score
/// starts at 0, and only rises. Rows with one score are held either all or not at all.
class Shadow {
 public:
  explicit Shadow(std::int64_t rows) : room_(rows) {}

  bool holds(std::int32_t score) const { return score >= least_; }

  /// Rows give up their scores, in order to `join` higher ones.
  void leave(View<const std::int32_t> scores) {
    std::int64_t held = 0;
    for (const std::int32_t score : scores) {
      --rows_with_[score];
      held += holds(score) ? 1 : 0;
    }
    room_ += held;
  }

  void join(std::int32_t score, std::int64_t rows) {
    if (score >= std::ssize(rows_with_)) rows_with_.resize(score + 1);
    rows_with_[score] += static_cast<std::int32_t>(rows);
    room_ -= holds(score) ? rows : 0;
  }

  /// Drops the lowest scores until the rows fit. Call this once all of a batch's rows have joined.
  void drop_lowest() {
    for (; room_ < 0; ++least_) room_ += rows_with_[least_];
  }

 private:
  std::int64_t room_;
  std::int64_t least_ = 1;
  std::vector<std::int32_t> rows_with_{0};
};

/// Drives the backend's own directory, so that a simulated hit rate is the kernel's. What became of
/// each lookup is read from the line that the directory gives it, and from who had that line
/// before.
class Fbgemm final : public CachePolicy {
 public:
  Fbgemm(std::unique_ptr<Stream> stream, std::unique_ptr<CacheDirectory> directory, int depth)
      : CachePolicy(directory->config().sets * directory->config().ways()),
        stream_(std::move(stream)),
        directory_(std::move(directory)),
        config_(directory_->config()),
        depth_(depth),
        known_lines_(config_.sparse ? 0 : rows()),
        staged_ids_(stream_->backend()),
        staged_lines_(stream_->backend()),
        shadow_(rows()) {}

  std::int64_t sets() const override { return config_.sets; }
  std::optional<UvmCacheStats> uvm_cache_stats() const override {
    return directory_->counters(*stream_).uvm;
  }

  CacheCounts count(const Lookups& lookups) override {
    prefetch(lookups.ids);
    const CacheCounters now = directory_->counters(*stream_);
    const CacheCounters before = std::exchange(counted_, now);
    return {now.lookups - before.lookups, now.misses - before.misses,
            now.distinct_lookups - before.distinct_lookups,
            now.distinct_misses - before.distinct_misses};
  }

  void access(const Lookups& lookups, const History& history, Outcome& outcome) override {
    const bool is_lfu = config_.algorithm == CacheAlgorithm::lfu;
    if (is_lfu) uses_.resize(lookups.known_ordinals);
    conflicts_.clear();
    lines_.resize(lookups.ids.size());
    prefetch(lookups.ids);
    if (config_.sparse && !lines_.empty())
      known_lines_ = std::max<std::int64_t>(known_lines_, std::ranges::max(lines_) + 1);
    owner_after_.resize(known_lines_ + 1, kNobody);
    const std::int64_t length = config_.multipass.pass_length(std::ssize(lookups.ids));
    std::int32_t end = 0;
    std::int32_t distinct_so_far = 0;
    for (std::int64_t first = 0; first < std::ssize(lookups.ids); first += length) {
      const std::int32_t start = end;
      end =
          drop_sentinels(lookups, first, std::min(length, std::ssize(lookups.ids) - first), start);
      const std::span<Outcome::Event> events =
          follow_pass(lookups.ordinals, start, end, history.now(), outcome);
      if (is_lfu) {
        explain_by_uses(lookups, events);
      } else {
        const std::int32_t distinct = history.count_firsts(start, end);
        explain_by_age(lookups, events, history,
                       history.last_batches().subview(distinct_so_far, distinct));
        distinct_so_far += distinct;
      }
    }
    if (is_lfu) excuse_evicted_hits(lookups, outcome);
    if (config_.locking) explain_locks(lookups, history.now(), outcome);
  }

 private:
  static constexpr IdOrdinal kNobody = -1;
  static constexpr std::int32_t kAhead = 32;

  /// Fills `lines_`, unless that is empty.
  void prefetch(const std::vector<LinearId>& ids) {
    if (directory_->locked_batches() > depth_) directory_->release();
    if (stream_->backend().memory() == Memory::host)
      return directory_->prefetch(*stream_, ids, lines_);
    directory_->prefetch(*stream_, staged_ids_.assign(*stream_, ids),
                         staged_lines_.resize(std::ssize(lines_)));
    lines_ = staged_lines_.to_host(*stream_);
  }

  /// Moves a pass's lines to their lookups' places, from `lookup` on. Returns the end of those.
  std::int32_t drop_sentinels(const Lookups& lookups, std::int64_t first, std::int64_t count,
                              std::int32_t lookup) {
    if (lookups.ids.size() == lookups.ordinals.size())
      return static_cast<std::int32_t>(first + count);
    for (std::int64_t i = first; i < first + count; ++i) {
      if (lookups.ids[i] != config_.sentinel) lines_[lookup++] = lines_[i];
    }
    return lookup;
  }

  /// Returns the pass's events.
  std::span<Outcome::Event> follow_pass(View<const IdOrdinal> ordinals, std::int32_t first,
                                        std::int32_t end, std::int32_t now, Outcome& outcome) {
    const CacheLine* lines = lines_.data();
    IdOrdinal* owners = owner_after_.data() + 1;  // Nobody owns `kNotCached`.
    const std::size_t known_events = outcome.events().size();
    // A row that an earlier pass fetched was still absent before the batch.
    const bool multipass = config_.multipass.num_passes > 1;
    if (multipass) filled_in_.resize(known_lines_);
    for (std::int32_t i = first; i < end; ++i) {
      if (i < end - kAhead) __builtin_prefetch(owners + lines[i + kAhead]);
      const bool absent = owners[lines[i]] != ordinals[i];
      outcome.add_if(multipass ? absent || filled_in_[lines[i]] == now : absent, i,
                     Outcome::missed);
    }
    for (auto& [lookup, flags] : outcome.events().subspan(known_events)) {
      const CacheLine line = lines[lookup];
      if (line == kNotCached) {
        flags |= Outcome::uncached;
      } else if (const IdOrdinal before = std::exchange(owners[line], ordinals[lookup]);
                 before != ordinals[lookup]) {
        flags |= Outcome::fetched;
        if (before != kNobody) outcome.evicted.push_back(before);
        if (multipass) filled_in_[line] = now;
      }
    }
    return outcome.events().subspan(known_events);
  }

  /// A miss is a conflict if an LRU without sets would have had the row. That shadow then takes the
  /// pass's distinct rows, which were last used in `last_batches`.
  void explain_by_age(const Lookups& lookups, std::span<Outcome::Event> events,
                      const History& history, View<const std::int32_t> last_batches) {
    for (auto& [lookup, flags] : events) {
      const IdOrdinal ordinal = lookups.ordinals[lookup];
      if (history.is_first(lookup) && shadow_.holds(history.last_batch(lookup))) {
        flags |= Outcome::conflict;
        conflicts_.insert(ordinal);
      } else if (!history.is_first(lookup) && conflicts_.contains(ordinal)) {
        flags |= Outcome::conflict;
      }
    }
    shadow_.join(history.now(), last_batches.size());
    shadow_.leave(last_batches);
    shadow_.drop_lowest();
  }

  /// A miss is a conflict if an LFU without sets would have had the row. That shadow then takes the
  /// batch's lookups.
  void explain_by_uses(const Lookups& lookups, std::span<Outcome::Event> events) {
    constexpr std::int32_t kMostUses = 1 << 16;
    missed_ordinals_.clear();
    for (const auto [lookup, flags] : events) missed_ordinals_.push_back(lookups.ordinals[lookup]);
    for_each_ordinal(missed_ordinals_, uses_, [&](std::int32_t e, std::int32_t uses) {
      events[e].flags |= shadow_.holds(uses) ? Outcome::conflict : 0U;
    });
    for_each_ordinal(lookups.ordinals, uses_, [&](std::int32_t /*lookup*/, std::int32_t& uses) {
      if (uses == kMostUses) return;
      shadow_.leave({&uses, 1});
      shadow_.join(++uses, 1);
    });
    shadow_.drop_lowest();
  }

  /// LFU may evict a row that this batch hit. Its lookups are then uncached, but no misses.
  void excuse_evicted_hits(const Lookups& lookups, Outcome& outcome) {
    marks_.resize(lookups.known_ordinals);
    for (const IdOrdinal ordinal : outcome.evicted) marks_[ordinal] = 1;
    for (auto& [lookup, flags] : outcome.events()) {
      if (marks_[lookups.ordinals[lookup]] != 0) flags = Outcome::uncached;
    }
    for (const IdOrdinal ordinal : outcome.evicted) marks_[ordinal] = 0;
  }

  /// Locks have kept a row out if its set had a line that the batch did not use.
  void explain_locks(const Lookups& lookups, std::int32_t now, Outcome& outcome) {
    const int ways = config_.ways();
    marks_.resize(lookups.known_ordinals);
    used_in_.resize(known_lines_);
    for (auto& [lookup, flags] : outcome.events()) {
      if ((flags & Outcome::conflict) != 0 && marks_[lookups.ordinals[lookup]] != 0)
        flags ^= Outcome::conflict | Outcome::locked;
    }
    const SetHash set_of(config_.sets);
    const auto for_each_lookup = [&](const auto& visit) {
      for (std::size_t i = 0; const LinearId id : lookups.ids) {
        if (id != config_.sentinel) visit(id, i++);
      }
    };
    absl::flat_hash_map<std::int32_t, int> used_ways;  // Of the sets that have kept a row out.
    for_each_lookup([&](LinearId id, std::size_t i) {
      marks_[lookups.ordinals[i]] = 0;
      if (lines_[i] == kNotCached) used_ways[set_of(id)] = 0;
    });
    if (used_ways.empty()) return;
    for_each_lookup([&](LinearId id, std::size_t i) {
      if (lines_[i] == kNotCached || std::exchange(used_in_[lines_[i]], now) == now) return;
      if (const auto set = used_ways.find(set_of(id)); set != used_ways.end()) ++set->second;
    });
    for_each_lookup([&](LinearId id, std::size_t i) {
      marks_[lookups.ordinals[i]] = lines_[i] == kNotCached && used_ways[set_of(id)] < ways ? 1 : 0;
    });
  }

  std::unique_ptr<Stream> stream_;
  std::unique_ptr<CacheDirectory> directory_;
  CacheConfig config_;
  int depth_;
  std::int64_t known_lines_;  ///< Above every line that the directory has given so far.
  CacheCounters counted_;
  LinearIdBuffer staged_ids_;
  Buffer<CacheLine> staged_lines_;
  std::vector<CacheLine> lines_;  ///< By lookup.

  HugeVector<IdOrdinal> owner_after_;   ///< By line, after one spare entry.
  HugeVector<std::int32_t> filled_in_;  ///< By line, with multipass: a batch.
  HugeVector<std::int32_t> used_in_;    ///< By line, with locking: a batch.
  HugeVector<std::int32_t> uses_;       ///< By ordinal, for LFU: its lookups.
  HugeVector<std::uint8_t> marks_;  ///< By ordinal: LFU has just evicted it, or locks kept it out.
  absl::flat_hash_set<IdOrdinal> conflicts_;  ///< The rows that the batch missed by a conflict.
  std::vector<IdOrdinal> missed_ordinals_;
  Shadow shadow_;
};

template <CacheAlgorithm kAlgorithm>
std::unique_ptr<CachePolicy> make_fbgemm(const PolicyOptions& options) {
  CacheConfig config{.sentinel = options.sentinel,
                     .algorithm = kAlgorithm,
                     .locking = options.prefetch_depth > 0,
                     .multipass = options.multipass,
                     .wide_sets = options.wide_sets};
  config.sets = ceil_div<std::int64_t>(options.rows, config.ways());
  // LFU also has a count for every row, which is a third as large as a line.
  const std::int64_t size =
      std::max(options.rows, kAlgorithm == CacheAlgorithm::lfu ? options.sentinel / 3 : 0);
  config.sparse = options.backend->memory() == Memory::host && size > options.most_dense_lines;
  auto stream = options.backend->make_stream({.threads = 1, .seed = options.seed});
  auto directory = make_cache_directory(*stream, config);
  return std::make_unique<Fbgemm>(std::move(stream), std::move(directory), options.prefetch_depth);
}

std::unique_ptr<CachePolicy> make_key_value(const PolicyOptions& options) {
  const CacheConfig config{.sets = ceil_div<std::int64_t>(options.rows, kCacheWays),
                           .sentinel = options.sentinel,
                           .sparse = options.backend->memory() == Memory::host &&
                                     options.rows > options.most_dense_lines};
  auto stream = options.backend->make_stream({.threads = 1, .seed = options.seed});
  auto directory = std::make_unique<KeyDirectory>(*stream, config, options.tables);
  return std::make_unique<Fbgemm>(std::move(stream), std::move(directory), /*depth=*/0);
}

/// About the memory of a directory. One id is enough to make a whole set of its lines.
template <int kWays, int kLineBytes, int kIdBytes = 0>
double directory_bytes(double rows, double ids, bool explains) {
  const double lines = rows * -std::expm1(-kWays * ids / rows);
  return lines * (kLineBytes + (explains ? 4 : 0)) + ids * (kIdBytes + (explains ? 4 : 0));
}

constexpr PolicyKind directory_kind(std::string_view name, decltype(PolicyKind::make) make,
                                    decltype(PolicyKind::bytes) bytes,
                                    PolicyKind::Eviction eviction = PolicyKind::Eviction::lru) {
  using enum History::Detail;
  return {.name = name,
          .make = make,
          .by_batch = true,
          .has_fast_path = PolicyKind::Counting::by_ids,
          .history = eviction == PolicyKind::Eviction::lru ? last_batches : marks,
          .bytes = bytes,
          .eviction = eviction};
}

using enum CacheAlgorithm;

}  // namespace

extern constexpr PolicyKind kFbgemmLru =
    directory_kind("fbgemm-lru", make_fbgemm<lru>, directory_bytes<kCacheWays, 6>);
extern constexpr PolicyKind kFbgemmLfu =
    directory_kind("fbgemm-lfu", make_fbgemm<lfu>, directory_bytes<kCacheWays, 20, 8>,
                   PolicyKind::Eviction::other);
extern constexpr PolicyKind kFbgemmDirect =
    directory_kind("fbgemm-direct", make_fbgemm<direct_mapped>, directory_bytes<1, 16>);
extern constexpr PolicyKind kKeyValue =
    directory_kind("kv", make_key_value, directory_bytes<kCacheWays, 24>);

}  // namespace embsim
