#include "sim/replay/simulation.h"

#include <algorithm>
#include <array>
#include <bit>
#include <deque>

#include "core/base/threads.h"
#include "core/portable/element_math.h"
#include "sim/replay/cache_fill.h"
#include "sim/replay/job_memory.h"
#include "sim/replay/simulated_cache.h"

namespace embsim {
namespace {

using Lookahead = PolicyKind::Lookahead;
using Counting = PolicyKind::Counting;

/// The lookups that one cache serves, or those of one TBE's host tables.
struct CacheInput {
  Tbe tbe;
  bool cached;
  Linearizer linearizer;
  std::vector<Lookups> window{};  ///< By batch, around a ring.
  History history{};
  NextUses future{};

  Lookups& lookups(std::int64_t batch) { return window[batch % window.size()]; }
};

/// Whether a policy takes the quick way. Multipass spoils a directory's own count of misses.
bool has_fast_path(const CacheChoice& choice, const SimulationOptions& options) {
  return !options.explain && options.policy.multipass.num_passes == 1 &&
         find_policy(choice.policy).has_fast_path != Counting::no;
}

std::int64_t policies_with_keys(const std::vector<CacheChoice>& choices,
                                const SimulationOptions& options) {
  return std::ranges::count_if(choices, [&](const CacheChoice& choice) {
    return !has_fast_path(choice, options) ||
           find_policy(choice.policy).has_fast_path == Counting::by_keys;
  });
}

std::deque<CacheInput> make_inputs(const TraceSchema& schema, const ShardingPlan& plan,
                                   bool with_host, KeyBudget budget, std::int64_t window) {
  std::deque<CacheInput> inputs;
  for (const Tbe& tbe : plan.tbes()) {
    for (const Placement placement : {Placement::cached, Placement::host}) {
      if (placement == Placement::host && !with_host) continue;
      Linearizer linearizer(schema, plan, tbe, placement, budget);
      if (linearizer.shards().empty()) continue;
      inputs.push_back({tbe, placement == Placement::cached, std::move(linearizer),
                        std::vector<Lookups>(window)});
    }
  }
  return inputs;
}

std::int64_t rows_of(const CacheChoice& choice, const ShardingPlan& plan, const CacheInput& input) {
  return choice.rows
             ? *choice.rows
             : plan.cache_rows_of(input.tbe, input.linearizer.sentinel(), choice.load_factor);
}

/// About what all the caches take, if each table has so many distinct `ids`.
double bytes_needed(const TraceReader& trace, const ShardingPlan& plan,
                    const std::deque<CacheInput>& inputs, const std::vector<CacheChoice>& choices,
                    const SimulationOptions& options, const std::vector<double>& ids) {
  constexpr double kBytesToNumber = 28;
  double bytes = 0;
  for (const CacheInput& input : inputs) {
    double own = 0;
    for (const Shard& shard : input.linearizer.shards())
      own += ids[shard.table] * ratio(shard.rows, plan.tables[shard.table].spec.rows);
    bytes += policies_with_keys(choices, options) > 0 ? kBytesToNumber * own : 0;
    for (const CacheChoice& choice : choices) {
      if (input.cached)
        bytes += find_policy(choice.policy)
                     .bytes(static_cast<double>(rows_of(choice, plan, input)), own,
                            !has_fast_path(choice, options));
    }
  }
  const bool knows_future = std::ranges::any_of(choices, [](const CacheChoice& choice) {
    return find_policy(choice.policy).lookahead == Lookahead::whole_trace;
  });
  return bytes + (knows_future ? 8 * static_cast<double>(trace.lookups()) : 0);
}

CacheCounts without_explanation(const CacheCounts& counts) {
  return {counts.lookups, counts.misses, counts.distinct_lookups, counts.distinct_misses};
}

/// Counts the samples that are named, each once.
class SampleSet {
 public:
  void start(std::int64_t samples) {
    marks_.resize(samples);
    ++round_;
    others_ = samples;
  }

  void add(std::span<const std::int32_t> samples) {
    for (const std::int32_t sample : samples)
      others_ -= std::exchange(marks_[sample], round_) != round_ ? 1 : 0;
  }

  void count_in(CacheCounts& counts) const {
    counts.samples += std::ssize(marks_);
    counts.samples_all_hit += others_;
  }

 private:
  std::vector<std::int64_t> marks_;
  std::int64_t round_ = 0;
  std::int64_t others_ = 0;
};

/// One choice: a cache for each input, and their totals.
class Run {
 public:
  Run(const TraceReader& trace, const ShardingPlan& plan, const std::deque<CacheInput>& inputs,
      const CacheChoice& choice, const SimulationOptions& options)
      : takes_fast_path(has_fast_path(choice, options)),
        explains_(options.explain),
        inputs_(inputs),
        segments_of_table_(plan.tables.size()),
        segments_of_rank_(plan.ranks) {
    const PolicyKind& kind = find_policy(choice.policy);
    result_.policy = choice.policy;
    result_.by_batch = kind.by_batch;
    result_.explained = options.explain;
    result_.load_factor = choice.load_factor;
    result_.ranks.resize(plan.ranks);
    for (const ShardedTable& table : plan.tables) result_.tables.push_back({{}, table.spec.name});
    for (const CacheInput& input : inputs) {
      std::unique_ptr<CachePolicy> policy;
      if (input.cached) {
        PolicyOptions own = options.policy;
        own.sentinel = input.linearizer.sentinel();
        own.rows = rows_of(choice, plan, input);
        own.most_dense_lines = IdNumbering::most_span(trace.lookups()) / std::ssize(inputs);
        own.future = &input.future;
        policy = kind.make(own);
        result_.cache_rows = saturating_add(result_.cache_rows, policy->rows());
        result_.cache_sets += policy->sets();
        std::int64_t& of_rank = result_.ranks[input.tbe.rank].cache_rows;
        of_rank = saturating_add(of_rank, policy->rows());
      }
      fills_.emplace_back(policy ? std::min(policy->rows(), input.linearizer.sentinel()) : 0,
                          trace.batches());
      std::vector<RowBytes> row_bytes;
      for (const Shard& shard : input.linearizer.shards())
        row_bytes.emplace_back(plan, shard, options.optimizer);
      const SimulatedCache& cache = caches.emplace_back(std::move(policy), kind.by_batch,
                                                        input.linearizer, std::move(row_bytes));
      for (std::size_t s = 0; s < input.linearizer.segments().size(); ++s) {
        segments_of_table_[input.linearizer.segments()[s].part.table].emplace_back(&cache, s);
        segments_of_rank_[input.tbe.rank].emplace_back(&cache, s);
      }
    }
  }

  /// Every batch fills the caches, whether or not it is counted.
  void follow_fill() {
    for (std::size_t l = 0; l < inputs_.size(); ++l) {
      std::int64_t missed = 0;
      for (const CacheCounts& counts : caches[l].counts()) missed += counts.distinct_misses;
      fills_[l].add_batch(missed);
    }
  }

  /// Adds the batch that the caches have just seen.
  void count(std::int64_t batch, std::int64_t samples, bool starts_run) {
    CacheCounts total;
    for (std::size_t l = 0; l < inputs_.size(); ++l) {
      for (std::size_t s = 0; s < caches[l].counts().size(); ++s) {
        const Shard& shard = inputs_[l].linearizer.shards()[s];
        const CacheCounts counts =
            explains_ ? caches[l].counts()[s] : without_explanation(caches[l].counts()[s]);
        for (CacheCounts* sum : std::array<CacheCounts*, 3>{&total, &result_.tables[shard.table],
                                                            &result_.ranks[shard.rank]}) {
          *sum += counts;
        }
      }
    }
    if (explains_) {
      count_samples(segments_of_table_, samples, result_.tables);
      count_samples(segments_of_rank_, samples, result_.ranks);
      missed_.start(samples);
      for (const Segments& segments : segments_of_rank_) add_missed(segments);
      missed_.count_in(total);
    }

    result_ += total;
    if (starts_run) result_.history.push_back({{}, batch});
    result_.history.back() += total;
    result_.history.back().batches += 1;
  }

  void end_warmup() { after_warmup_ = uvm_totals(); }

  CacheResult finish() {
    if (const auto totals = uvm_totals()) {
      Counters net = *totals;
      for (std::size_t i = 0; after_warmup_ && i < net.size(); ++i) net[i] -= (*after_warmup_)[i];
      result_.uvm_cache_stats = std::bit_cast<UvmCacheStats>(net);
    }
    std::erase_if(fills_, std::mem_fn(&CacheFill::is_idle));
    result_.filled = std::ranges::all_of(fills_, &CacheFill::is_filled);
    for (const CacheFill& fill : fills_) {
      if (fill.is_filled() == result_.filled)
        result_.batches_to_fill = std::max(result_.batches_to_fill, fill.batches_to_fill());
    }
    if (!explains_) result_.tables.clear();
    return std::move(result_);
  }

  const bool takes_fast_path;
  std::deque<SimulatedCache> caches;  ///< By input.

 private:
  using Segments = std::vector<std::pair<const SimulatedCache*, std::size_t>>;
  using Counters = decltype(UvmCacheStats().values());

  void add_missed(const Segments& segments) {
    for (const auto& [cache, segment] : segments) missed_.add(cache->missed_samples(segment));
  }

  template <class Counts>
  void count_samples(const std::vector<Segments>& groups, std::int64_t samples,
                     std::vector<Counts>& counts) {
    for (std::size_t g = 0; g < groups.size(); ++g) {
      missed_.start(samples);
      add_missed(groups[g]);
      missed_.count_in(counts[g]);
    }
  }

  std::optional<Counters> uvm_totals() const {
    Counters sums{};
    bool any = false;
    for (const SimulatedCache& cache : caches) {
      const auto stats =
          cache.policy() == nullptr ? std::nullopt : cache.policy()->uvm_cache_stats();
      if (stats) std::ranges::transform(sums, stats->values(), sums.begin(), std::plus());
      any |= stats.has_value();
    }
    return any ? std::optional(sums) : std::nullopt;
  }

  bool explains_;
  const std::deque<CacheInput>& inputs_;
  std::vector<Segments> segments_of_table_;
  std::vector<Segments> segments_of_rank_;
  std::vector<CacheFill> fills_;  ///< By input.
  SampleSet missed_;
  std::optional<Counters> after_warmup_;
  CacheResult result_;
};

/// A pass of its own, with linearizers of its own, which give the same keys.
void learn_future(TraceReader& trace, const ShardingPlan& plan, int threads,
                  std::deque<CacheInput> prepass, std::deque<CacheInput>& inputs) {
  if (inputs.size() == 1) inputs.front().future.reserve(trace.lookups());
  BucketizedBatch batch(plan, /*with_samples=*/false);
  for (std::int64_t b = 0; b < trace.batches(); ++b) {
    batch.read(trace, b);
    run_tasks(std::ssize(inputs), threads, [&](std::int64_t l) {
      if (!inputs[l].cached) return;
      prepass[l].linearizer.linearize(batch, prepass[l].lookups(b));
      inputs[l].future.add(prepass[l].lookups(b));
    });
  }
}

/// Small batches are done sooner than threads are woken, and a GPU has work of its own to spread.
int useful_threads(const TraceReader& trace, std::size_t choices,
                   const SimulationOptions& options) {
  const int threads = thread_count(options.threads);
  const std::int64_t work = trace.lookups() / std::max<std::int64_t>(1, trace.batches()) *
                            static_cast<std::int64_t>(choices);
  return work < 2000 || options.policy.backend->memory() != Memory::host ? 1 : threads;
}

}  // namespace

std::vector<CacheResult> simulate(TraceReader& trace, const ShardingPlan& plan,
                                  const std::vector<CacheChoice>& choices,
                                  const SimulationOptions& options) {
  const auto some_policy_sees = [&](Lookahead lookahead) {
    return std::ranges::count(choices, lookahead, [](const CacheChoice& choice) {
             return find_policy(choice.policy).lookahead;
           }) > 0;
  };
  const std::int64_t batches = trace.batches();
  const std::int64_t ahead =
      some_policy_sees(Lookahead::next_batches) ? std::min(options.policy.lookahead, batches) : 0;
  const int threads = useful_threads(trace, choices.size(), options);
  const auto inputs_with = [&](std::int64_t window) {
    return make_inputs(trace.schema(), plan, options.explain,
                       {trace, policies_with_keys(choices, options)}, window);
  };
  std::deque<CacheInput> inputs = inputs_with(ahead + 1);
  require_memory(trace, [&](const std::vector<double>& ids) {
    return bytes_needed(trace, plan, inputs, choices, options, ids);
  });
  if (some_policy_sees(Lookahead::whole_trace))
    learn_future(trace, plan, threads, inputs_with(1), inputs);
  std::deque<Run> runs;
  for (const CacheChoice& choice : choices) runs.emplace_back(trace, plan, inputs, choice, options);

  const std::int64_t run_length =
      options.per_batch ? 1 : ceil_div<std::int64_t>(batches - options.warmup, 100);
  const bool needs_history = !std::ranges::all_of(runs, &Run::takes_fast_path);
  BucketizedBatch bucketized(plan, /*with_samples=*/options.explain);
  std::deque<std::int64_t> samples;  // Of the batches in the window.
  if (batches > 0) bucketized.read(trace, 0);
  // Batch `seen` is routed, and batch `now` served; meanwhile the next is read.
  for (std::int64_t seen = 0, now = -ahead; now < batches; ++seen, ++now) {
    samples.push_back(bucketized.samples());
    run_tasks(std::ssize(inputs), threads, [&](std::int64_t l) {
      if (seen < batches) inputs[l].linearizer.linearize(bucketized, inputs[l].lookups(seen));
      if (now >= 0 && needs_history) inputs[l].history.advance(inputs[l].lookups(now));
    });
    run_tasks(1 + std::ssize(runs) * std::ssize(inputs), threads, [&](std::int64_t task) {
      if (task == 0) {
        if (seen + 1 < batches) bucketized.read(trace, seen + 1);
        return;
      }
      const std::size_t l = (task - 1) % inputs.size();
      Run& run = runs[(task - 1) / inputs.size()];
      SimulatedCache& cache = run.caches[l];
      if (seen < batches && inputs[l].cached)
        cache.policy()->observe_future(inputs[l].lookups(seen));
      if (now < 0) return;
      run.takes_fast_path ? cache.count(inputs[l].lookups(now))
                          : cache.access(inputs[l].lookups(now), inputs[l].history);
    });
    if (now < 0) continue;
    run_tasks(std::ssize(runs), threads, [&](std::int64_t r) {
      runs[r].follow_fill();
      if (now + 1 == options.warmup) runs[r].end_warmup();
      if (now >= options.warmup)
        runs[r].count(now, samples.front(), (now - options.warmup) % run_length == 0);
    });
    samples.pop_front();
    if (options.progress) options.progress(ratio(now + 1, batches));
  }

  std::vector<CacheResult> results;
  for (Run& run : runs) results.push_back(run.finish());
  return results;
}

}  // namespace embsim
