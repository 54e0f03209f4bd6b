#include <cmath>
#include <functional>
#include <map>
#include <set>
#include <tuple>

#include "app/report/describe.h"
#include "app/report/describe_tiers.h"

namespace embsim::report {
namespace {

std::string load_factor_of(const CacheResult& cache) {
  return cache.load_factor ? fmt::format("{}", *cache.load_factor) : "-";
}

std::string range_of(const SteadyRate& steady) {
  return std::isnan(steady.rate) ? "-" : percent(steady.low, 1) + " to " + percent(steady.high, 1);
}

Table hit_rate_table(const ReplayResult& result) {
  Table table{"lr",
              {"policy", "load factor", "cache rows", "lookups", "misses", "hits per lookup",
               "per distinct id"},
              {},
              /*label_columns=*/3};
  for (const CacheResult& cache : result.results) {
    add_row(table, {cache.policy, load_factor_of(cache), cache.cache_rows, cache.lookups,
                    cache.misses, percent(cache.hit_rate()), percent(cache.distinct_hit_rate())});
  }
  return table;
}

Table worst_rank_table(const ReplayResult& result, std::int64_t batches) {
  Table table{"lr",
              {"policy", "cache rows", "worst rank", "its lookups", "misses", "hits per lookup"},
              {},
              /*label_columns=*/2};
  const bool explained = result.results.front().explained;
  if (explained) table.header.emplace_back("bytes moved per batch");
  for (const CacheResult& cache : result.results) {
    const RankCounts& worst = cache.ranks[cache.worst_rank()];
    auto& row = add_row(table, {cache.policy, cache.cache_rows, std::to_string(cache.worst_rank()),
                                worst.lookups, worst.misses, percent(worst.hit_rate())});
    if (explained) row.push_back(bytes_per(worst.link_bytes(), batches));
  }
  return table;
}

/// A table that begins with the given columns, and goes on with those that `add_causes` fills.
Table cause_table(std::vector<std::string> header) {
  extend(header,
         {"cold", "capacity", "conflict", "locked", "to GPU", "to host", "all-hit samples"});
  return {"lr", header, {}, /*label_columns=*/2};
}

void add_causes(std::vector<std::string>& row, const CacheCounts& counts, std::int64_t batches) {
  extend(row, {counts.cold_misses, counts.capacity_misses, counts.conflict_misses,
               counts.locked_misses, bytes_per(counts.bytes_to_gpu, batches),
               bytes_per(counts.bytes_to_host, batches), percent(counts.all_hit_share())});
}

/// Hit rates side by side, or for a single cache all that is known.
Table table_by_table(const ReplayResult& result, std::int64_t batches) {
  const CacheResult& first = result.results.front();
  if (result.results.size() == 1) {
    Table table = cause_table({"table", "lookups", "hits"});
    for (const TableCounts& own : first.tables)
      add_causes(add_row(table, {own.name, own.lookups, percent(own.hit_rate())}), own, batches);
    return table;
  }
  Table table{"lr", {"hits per lookup"}, {{"with cache rows"}}};
  for (const TableCounts& counts : first.tables) add_row(table, {counts.name});
  for (const CacheResult& cache : result.results) {
    table.header.push_back(cache.policy);
    table.rows[0].push_back(with_commas(cache.cache_rows));
    for (std::size_t t = 0; t < cache.tables.size(); ++t)
      table.rows[t + 1].push_back(percent(cache.tables[t].hit_rate()));
  }
  return table;
}

/// A column for each cache, since the counters' names are long.
Table counter_table(const ReplayResult& result, const std::string& policy) {
  Table table{"lr", {"FBGEMM's uvm_cache_stats for " + policy}};
  for (const std::string_view name : UvmCacheStats::kNames) add_row(table, {name});
  for (const CacheResult& cache : result.results) {
    if (cache.policy != policy || !cache.uvm_cache_stats) continue;
    table.header.push_back(pluralize(cache.cache_sets, "set"));
    const auto values = cache.uvm_cache_stats->values();
    for (std::size_t i = 0; i < values.size(); ++i) table.rows[i].push_back(with_commas(values[i]));
  }
  return table;
}

LineChart size_chart(const ReplayResult& result, const std::string& title,
                     const std::function<double(const CacheResult&)>& rate) {
  LineChart chart{.title = title, .x_label = "cache rows", .log_x = true, .y_label = "hit rate"};
  for (const CacheResult& cache : result.results) {
    if (chart.series.empty() || chart.series.back().name != cache.policy)
      chart.series.push_back({cache.policy});
    chart.series.back().add(cache.cache_rows, rate(cache));
    std::ranges::sort(chart.series.back().points, {}, &Point::x);
  }
  return chart;
}

LineChart history_chart(const ReplayResult& result, const std::string& policy) {
  LineChart chart{.title = policy + ": hits per lookup as the trace goes on",
                  .x_label = "batch",
                  .y_label = "hit rate"};
  for (const CacheResult& cache : result.results) {
    if (cache.policy != policy) continue;
    Series& series = chart.series.emplace_back(Series{pluralize(cache.cache_rows, "row")});
    for (const BatchCounts& run : cache.history)
      series.add(run.first_batch + run.batches, run.hit_rate());
  }
  return chart;
}

std::string hits_of(const CacheResult& cache) {
  return fmt::format("{} with {}", percent(cache.hit_rate(), 1),
                     pluralize(cache.cache_rows, "row"));
}

/// Gives an estimate as one figure, or as its range if that is too wide for one figure to be fair.
std::string estimate_of(const SteadyRate& steady) {
  constexpr double kWidestRange = 0.3;
  if (steady.high - steady.low <= kWidestRange) return "about " + percent(steady.rate, 0);
  return fmt::format("anything from {} to {}", percent(steady.low, 0), percent(steady.high, 0));
}

/// Gives the first policy's hit rates, and then that of the best other policy at its largest size.
Paragraph answer_of(const ReplayResult& result) {
  const CacheResult* smallest = &result.results.front();
  if (smallest->lookups == 0) return {"No lookup went to a cache, so there is no hit rate."};
  std::map<std::string, const CacheResult*> largest;
  for (const CacheResult& cache : result.results) {
    if (cache.policy == smallest->policy && cache.cache_rows < smallest->cache_rows)
      smallest = &cache;
    const CacheResult*& own = largest[cache.policy];
    if (own == nullptr || cache.cache_rows > own->cache_rows) own = &cache;
  }
  const CacheResult& first = *largest.extract(smallest->policy).mapped();
  std::string text = fmt::format(
      "Of {}, the {} cache hits {}{}.", pluralize(first.lookups, "lookup"), first.policy,
      hits_of(*smallest), &first == smallest ? "" : ", and " + hits_of(first));
  if (!largest.empty()) {
    const auto rate = [](const auto& entry) { return entry.second->hit_rate(); };
    const CacheResult& best = *std::ranges::max_element(largest, {}, rate)->second;
    const std::string name =
        best.policy + (best.policy == "belady" ? " (an ideal that knows the future)" : "");
    text += largest.size() > 1
                ? fmt::format(" The best other policy is {}, which hits {}.", name, hits_of(best))
                : fmt::format(" For comparison, {} hits {}.", name, hits_of(best));
  }
  if (first.steady_is_estimate)
    text += fmt::format(
        " With {}, that is a cold start, since the trace is short for so large a cache. In a long "
        "run, {} of a batch's distinct ids would hit in {}.",
        pluralize(first.cache_rows, "row"), estimate_of(first.steady_distinct_hit_rate),
        first.policy);
  return {text};
}

/// What a long run would see, where the trace is too short to show it.
void add_steady_state(const ReplayResult& result, Document& document) {
  Table caches{"lrrrrlr",
               {"policy", "load factor", "cache rows", "steady hits", "likely range", "from",
                "batches to fill"},
               {},
               /*label_columns=*/3};
  for (const CacheResult& cache : result.results) {
    add_row(caches, {cache.policy, load_factor_of(cache), cache.cache_rows,
                     percent(cache.steady_distinct_hit_rate.rate, 1),
                     range_of(cache.steady_distinct_hit_rate),
                     cache.steady_is_estimate ? "estimate" : "trace",
                     cache.batches_to_fill ? with_commas(*cache.batches_to_fill) : "never"});
  }
  document.insert(
      document.end(),
      {Paragraph{"The trace is too short to fill some caches and then measure them. Steady hits "
                 "are the share of a batch's distinct ids that would hit in a long run:"},
       caches,
       size_chart(result, "Steady hits per distinct id of a batch",
                  [](const CacheResult& cache) { return cache.steady_distinct_hit_rate.rate; })});
  const auto is_like_lru = [](const CacheResult& cache) {
    return !cache.steady_is_estimate || cache.policy == "fbgemm-lru" || cache.policy == "kv" ||
           cache.policy == "lru";
  };
  if (!std::ranges::all_of(result.results, is_like_lru))
    document.emplace_back(
        Paragraph{"Every estimate is that of an LRU cache of the same size, with a wider range for "
                  "other policies. To rank policies, use a longer trace or smaller caches."});
  const std::vector<TableCounts>& tables = result.results.front().tables;
  if (result.results.size() == 1 && tables.size() > 1) {
    Table by_table{"lr", {"table", "steady hits", "likely range"}};
    for (const TableCounts& own : tables)
      add_row(by_table, {own.name, percent(own.steady_distinct_hit_rate.rate, 1),
                         range_of(own.steady_distinct_hit_rate)});
    document.emplace_back(by_table);
  }
  document.emplace_back(Paragraph{
      "The rest is what the trace itself showed. For those caches it is a cold start, and not a "
      "steady state."});
}

void note_turns(const ReplayResult& result, Document& document) {
  std::vector<std::string> by_batch;
  bool others = false;
  for (const CacheResult& cache : result.results) {
    others |= !cache.by_batch;
    if (cache.by_batch && std::ranges::count(by_batch, cache.policy) == 0)
      by_batch.push_back(cache.policy);
  }
  if (by_batch.empty() || !others) return;
  add_paragraph(document,
                "Note: if a batch looks up an absent row several times, {} counts each as a miss, "
                "and the other policies only the first. Pass `turn=batch` to compare them fairly.",
                listed(by_batch, "or"));
}

std::string dram_of(const CacheResult& cache) {
  return cache.dram_rows ? with_commas(*cache.dram_rows) : "-";
}

/// What the SSD of each result has to bear.
void add_ssd_load(const ReplayResult& result, Document& document) {
  Table table{"lr",
              {"policy", "cache rows", "DRAM rows", "IOPS", "read per second", "written per day",
               "size of all rows"},
              {},
              /*label_columns=*/3};
  LineChart chart{.title = "The SSD's IOPS by DRAM size",
                  .x_label = "DRAM rows",
                  .log_x = true,
                  .values = LineChart::Values::counts,
                  .y_label = "rows read or written per second"};
  for (const CacheResult& cache : result.results) {
    if (cache.tiers.empty() || cache.tiers.back().tier != Tier::ssd) continue;
    const TierCounts& ssd = cache.tiers.back();
    add_row(table,
            {cache.policy, cache.cache_rows, dram_of(cache), std::llround(ssd.iops(cache.seconds)),
             in_bytes(static_cast<double>(ssd.bytes_read) / cache.seconds),
             in_bytes(ssd.bytes_written_a_day(cache.seconds)), bytes(cache.stored_bytes)});
    if (cache.dram_rows.value_or(0) == 0) continue;
    const std::string name =
        fmt::format("{}, {}", cache.policy, pluralize(cache.cache_rows, "row"));
    if (chart.series.empty() || chart.series.back().name != name) chart.series.push_back({name});
    chart.series.back().add(cache.dram_rows.value_or(0), ssd.iops(cache.seconds));
    std::ranges::sort(chart.series.back().points, {}, &Point::x);
  }
  if (table.rows.empty()) return;
  add_paragraph(document,
                "The load on all ranks' SSDs together. IOPS are the rows read or written per "
                "second, without RocksDB's own rewriting:");
  document.emplace_back(table);
  if (!chart.series.empty() && chart.series.front().points.size() > 1) document.emplace_back(chart);
}

void add_tiers(const ReplayResult& result, std::int64_t batches, Document& document) {
  Table table = tier_table({"policy", "cache rows", "DRAM rows"});
  for (const CacheResult& cache : result.results)
    add_tier_rows(table, {cache.policy, with_commas(cache.cache_rows), dram_of(cache)}, cache.tiers,
                  batches);
  if (table.rows.empty()) return;
  add_paragraph(document, "{} All figures are sums over the TBEs and ranks.", kTierLegend);
  document.emplace_back(table);
  add_ssd_load(result, document);
}

/// Leaves out the results that differ from an earlier one only below the cache.
ReplayResult caches_alone(ReplayResult result) {
  const auto cache_of = [](const CacheResult& cache) {
    return std::tie(cache.policy, cache.load_factor, cache.cache_rows);
  };
  if (result.results.front().dram_rows) {
    const auto repeats = std::ranges::unique(result.results, {}, cache_of);
    result.results.erase(repeats.begin(), repeats.end());
  }
  return result;
}

void add_explanation(const ReplayResult& result, std::int64_t batches, Document& document) {
  Table causes = cause_table({"policy", "cache rows"});
  BarChart traffic{.title = "Traffic between host and GPU",
                   .x_label = "bytes per batch, both ways"};
  for (const CacheResult& cache : result.results) {
    add_causes(add_row(causes, {cache.policy, cache.cache_rows}), cache, batches);
    traffic.bars.push_back({fmt::format("{}, {}", cache.policy, pluralize(cache.cache_rows, "row")),
                            static_cast<double>(cache.link_bytes()),
                            bytes_per(cache.link_bytes(), batches)});
  }
  add_paragraph(document,
                "Why lookups missed: the row was new (cold), the cache was too small (capacity), "
                "the row's set was full (conflict), or earlier batches held its lines (locked). "
                "Bytes to the GPU and to the host are per batch. An all-hit sample has no miss.");
  document.insert(document.end(), {causes, traffic});
  if (result.results.front().tables.size() > 1)
    document.emplace_back(table_by_table(result, batches));
}

}  // namespace

Document describe(const ReplayResult& result) {
  if (result.caches == 0)
    return {Paragraph{"The plan puts no table behind a cache, so there is no hit rate."}};
  const ReplayResult caches = caches_alone(result);
  const std::int64_t batches = caches.batches - caches.warmup;
  const bool explained = caches.results.front().explained;
  Document document{answer_of(caches)};
  if (std::ranges::any_of(caches.results, &CacheResult::steady_is_estimate))
    add_steady_state(caches, document);
  document.emplace_back(hit_rate_table(caches));
  add_paragraph(document, "Per distinct id is the hit rate if each id counts once in a batch.{}",
                caches.caches > 1 ? " Cache rows are those of all caches together." : "");
  note_turns(caches, document);
  document.insert(
      document.end(),
      {size_chart(caches, "Hits per lookup by cache size", &CacheCounts::hit_rate),
       size_chart(caches, "Hits per distinct id of a batch", &CacheCounts::distinct_hit_rate)});
  if (caches.ranks > 1) {
    add_paragraph(document, "The worst rank is the one {}:",
                  explained ? "that moves the most bytes between host and GPU"
                            : "that misses the most distinct ids");
    document.emplace_back(worst_rank_table(caches, batches));
  }
  add_tiers(result, batches, document);
  if (explained) add_explanation(caches, batches, document);

  std::set<std::string> described;
  for (const CacheResult& cache : caches.results) {
    if (!described.insert(cache.policy).second) continue;
    document.emplace_back(history_chart(caches, cache.policy));
    if (cache.uvm_cache_stats) document.emplace_back(counter_table(caches, cache.policy));
  }
  if (!explained)
    document.emplace_back(
        Paragraph{"Pass `explain=on` for each table's hit rate, the causes of the misses, and the "
                  "bytes moved."});
  return document;
}

}  // namespace embsim::report
