#include <cmath>
#include <functional>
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
               "per distinct id"}};
  for (const CacheResult& cache : result.results) {
    add_row(table, {cache.policy, load_factor_of(cache), cache.cache_rows, cache.lookups,
                    cache.misses, percent(cache.hit_rate()), percent(cache.distinct_hit_rate())});
  }
  return table;
}

Table worst_rank_table(const ReplayResult& result, std::int64_t batches) {
  Table table{"lr",
              {"policy", "cache rows", "worst rank", "its lookups", "misses", "hits per lookup"}};
  const bool explained = result.results.front().explained;
  if (explained) table.header.emplace_back("host link a batch");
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
  extend(header, {"cold", "capacity", "conflict", "locked", "to GPU a batch", "to host",
                  "samples all hit"});
  return {"lr", header};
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
  Table table{"lr", {"uvm_cache_stats of " + policy}};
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
  LineChart chart{title, "cache rows", /*log_x=*/true};
  for (const CacheResult& cache : result.results) {
    if (chart.series.empty() || chart.series.back().name != cache.policy)
      chart.series.push_back({cache.policy});
    chart.series.back().add(cache.cache_rows, rate(cache));
    std::ranges::sort(chart.series.back().points, {}, &Point::x);
  }
  return chart;
}

LineChart history_chart(const ReplayResult& result, const std::string& policy) {
  LineChart chart{policy + ": hits per lookup as the trace goes on", "batch"};
  for (const CacheResult& cache : result.results) {
    if (cache.policy != policy) continue;
    Series& series = chart.series.emplace_back(Series{pluralize(cache.cache_rows, "row")});
    for (const BatchCounts& run : cache.history)
      series.add(run.first_batch + run.batches, run.hit_rate());
  }
  return chart;
}

std::string setting_of(const ReplayResult& result) {
  std::string text = fmt::format("{} over {}", pluralize(result.batches, "batch", "batches"),
                                 pluralize(result.cached_rows, "cacheable row"));
  if (result.caches != 1 || result.ranks > 1)
    text += fmt::format(", in {} on {}", pluralize(result.caches, "cache"),
                        pluralize(result.ranks, "rank"));
  text += fmt::format(", on the {} backend.", result.backend);
  if (result.warmup > 0)
    text += fmt::format(" The first {} warm up, and are not counted.", with_commas(result.warmup));
  return text;
}

/// What a long run would see, where the trace is too short to show it.
void add_steady_state(const ReplayResult& result, Document& document) {
  Table caches{
      "lrrrrlr",
      {"policy", "load factor", "cache rows", "steady hits", "range", "from", "batches to fill"}};
  for (const CacheResult& cache : result.results) {
    add_row(caches, {cache.policy, load_factor_of(cache), cache.cache_rows,
                     percent(cache.steady_distinct_hit_rate.rate, 1),
                     range_of(cache.steady_distinct_hit_rate),
                     cache.steady_is_estimate ? "estimate" : "trace",
                     cache.batches_to_fill ? with_commas(*cache.batches_to_fill) : "never"});
  }
  document.insert(
      document.end(),
      {Paragraph{"The trace is too short for some caches. In a long run, this share of each "
                 "batch's distinct ids would hit:"},
       caches,
       size_chart(result, "Steady hits per distinct id of a batch",
                  [](const CacheResult& cache) { return cache.steady_distinct_hit_rate.rate; })});
  const auto is_like_lru = [](const CacheResult& cache) {
    return !cache.steady_is_estimate || cache.policy == "fbgemm-lru" || cache.policy == "kv" ||
           cache.policy == "lru";
  };
  if (!std::ranges::all_of(result.results, is_like_lru))
    document.emplace_back(
        Paragraph{"An estimate knows the cache's size, and not its policy: it is LRU's, with a "
                  "wider range. To rank policies, use a longer trace or smaller caches."});
  const std::vector<TableCounts>& tables = result.results.front().tables;
  if (result.results.size() == 1 && tables.size() > 1) {
    Table by_table{"lr", {"table", "steady hits", "range"}};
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
                "Note: for {}, each lookup of a row that was absent before its batch misses; for "
                "the others, only the first. Pass `turn=batch` to compare them fairly.",
                joined(by_batch));
}

std::string dram_of(const CacheResult& cache) {
  return cache.dram_rows ? with_commas(*cache.dram_rows) : "-";
}

/// What the SSD of each result has to bear.
void add_ssd_load(const ReplayResult& result, Document& document) {
  Table table{"lr",
              {"SSD below", "cache rows", "DRAM rows", "IOPS", "read a second", "written a day",
               "all rows"}};
  LineChart chart{"The SSD's IOPS by DRAM size", "DRAM rows", /*log_x=*/true,
                  LineChart::Values::counts};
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
                "All ranks' SSDs together, if a batch takes {:g} ms (`step_us`). An operation is "
                "one row, and RocksDB's own rewriting is left out:",
                result.step_us / 1000);
  document.emplace_back(table);
  if (!chart.series.empty() && chart.series.front().points.size() > 1) document.emplace_back(chart);
}

void add_tiers(const ReplayResult& result, std::int64_t batches, Document& document) {
  Table table = tier_table({"policy", "cache rows", "DRAM rows"});
  for (const CacheResult& cache : result.results)
    add_tier_rows(table, {cache.policy, with_commas(cache.cache_rows), dram_of(cache)}, cache.tiers,
                  batches);
  if (table.rows.empty()) return;
  add_paragraph(document,
                "Each tier is asked for the rows that the one above it lacks. The last tier's "
                "misses are new rows.");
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
  Table causes = cause_table({"misses of", "cache rows"});
  BarChart traffic{"Bytes over the host link a batch, both ways"};
  for (const CacheResult& cache : result.results) {
    add_causes(add_row(causes, {cache.policy, cache.cache_rows}), cache, batches);
    traffic.bars.push_back({fmt::format("{}, {}", cache.policy, pluralize(cache.cache_rows, "row")),
                            static_cast<double>(cache.link_bytes()),
                            bytes_per(cache.link_bytes(), batches)});
  }
  document.insert(document.end(), {causes, traffic});
  if (result.results.front().tables.size() > 1)
    document.emplace_back(table_by_table(result, batches));
}

}  // namespace

Document describe(const ReplayResult& result) {
  const ReplayResult caches = caches_alone(result);
  const std::int64_t batches = caches.batches - caches.warmup;
  const bool explained = caches.results.front().explained;
  Document document{Paragraph{setting_of(caches)}};
  if (std::ranges::any_of(caches.results, &CacheResult::steady_is_estimate))
    add_steady_state(caches, document);
  document.emplace_back(hit_rate_table(caches));
  note_turns(caches, document);
  document.insert(
      document.end(),
      {size_chart(caches, "Hits per lookup by cache size", &CacheCounts::hit_rate),
       size_chart(caches, "Hits per distinct id of a batch", &CacheCounts::distinct_hit_rate)});
  if (caches.ranks > 1) document.emplace_back(worst_rank_table(caches, batches));
  add_tiers(result, batches, document);
  if (explained) add_explanation(caches, batches, document);

  std::set<std::string> described;
  for (const CacheResult& cache : caches.results) {
    if (!described.insert(cache.policy).second) continue;
    document.emplace_back(history_chart(caches, cache.policy));
    if (cache.uvm_cache_stats) document.emplace_back(counter_table(caches, cache.policy));
  }
  if (!explained)
    document.emplace_back(Paragraph{
        "`explain` adds each table, the causes of misses, and the bytes over the host link."});
  return document;
}

}  // namespace embsim::report
