#include <algorithm>
#include <cmath>
#include <set>

#include "core/names.h"
#include "core/text.h"
#include "experiments/report/views.h"

namespace embsim::report {
namespace {

double ratio(std::int64_t part, std::int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

std::string percent(double rate) {
  return std::isnan(rate) ? "-" : formatted("{:.2f}%", 100 * rate);
}

void append(Document& document, const Document& more) {
  document.insert(document.end(), more.begin(), more.end());
}

Table hit_rate_table(const ReplayResult& result) {
  Table table{"lrrrrrr",
              {"policy", "load factor", "cache rows", "lookups", "misses", "hits per lookup",
               "hits per distinct id"}};
  for (const CacheResult& cache : result.results) {
    table.rows.push_back(
        {cache.policy, cache.load_factor ? formatted("{}", *cache.load_factor) : "-",
         with_commas(cache.cache_rows), with_commas(cache.lookups), with_commas(cache.misses),
         percent(cache.hit_rate()), percent(cache.distinct_hit_rate())});
  }
  return table;
}

/// A column for each cache, since the counters' names are long.
Table counter_table(const ReplayResult& result, const std::string& policy) {
  Table table{"l", {"uvm_cache_stats of " + policy}};
  for (const std::string_view name : UvmCacheStats::kNames)
    table.rows.push_back({std::string(name)});
  for (const CacheResult& cache : result.results) {
    if (cache.policy != policy) continue;
    table.alignment += 'r';
    table.header.push_back(counted(cache.cache_sets, "set"));
    const auto values = cache.uvm_cache_stats->values();
    for (std::size_t i = 0; i < values.size(); ++i) table.rows[i].push_back(with_commas(values[i]));
  }
  return table;
}

RateChart size_chart(const ReplayResult& result) {
  RateChart chart{"Hit rate by cache size", "cache rows", /*log_x=*/true};
  const auto add = [&](const std::string& name, Point point) {
    auto series = std::find_if(chart.series.begin(), chart.series.end(),
                               [&](const Series& other) { return other.name == name; });
    if (series == chart.series.end()) series = chart.series.insert(series, {name});
    const auto is_right_of = [&](const Point& other) { return other.x > point.x; };
    series->points.insert(std::find_if(series->points.begin(), series->points.end(), is_right_of),
                          point);
  };
  for (const CacheResult& cache : result.results) {
    if (cache.lookups == 0) continue;
    const auto rows = static_cast<double>(cache.cache_rows);
    add(cache.policy + ", per lookup", {rows, cache.hit_rate()});
    add(cache.policy + ", per distinct id", {rows, cache.distinct_hit_rate()});
  }
  return chart;
}

RateChart history_chart(const ReplayResult& result, const std::string& policy) {
  RateChart chart{policy + ": hits per lookup as the trace goes on", "batch"};
  for (const CacheResult& cache : result.results) {
    if (cache.policy != policy) continue;
    Series& series = chart.series.emplace_back(Series{counted(cache.cache_rows, "row")});
    CacheProgress before;
    for (const CacheProgress& now : cache.history) {
      if (now.lookups == before.lookups) continue;
      series.points.push_back(
          {static_cast<double>(now.batches),
           1 - ratio(now.misses - before.misses, now.lookups - before.lookups)});
      before = now;
    }
  }
  return chart;
}

/// A row for each source and operator, and a column for each backend.
Table verdict_table(const std::vector<Check>& checks) {
  Table table{"ll", {"inputs", "operator"}};
  for (const Check& check : checks) {
    auto column = std::find(table.header.begin() + 2, table.header.end(), check.backend);
    if (column == table.header.end()) {
      column = table.header.insert(column, check.backend);
      table.alignment += 'l';
    }
    auto row = std::find_if(table.rows.begin(), table.rows.end(), [&](const auto& cells) {
      return cells[0] == check.source && cells[1] == check.op;
    });
    if (row == table.rows.end()) row = table.rows.insert(row, {check.source, check.op});
    row->resize(table.header.size(), "-");
    (*row)[column - table.header.begin()] =
        !check.passed() ? "FAILED"
        : check.worst_error_over_bound == 0
            ? "ok"
            : formatted("ok ({:.2f})", check.worst_error_over_bound);
  }
  for (auto& row : table.rows) row.resize(table.header.size(), "-");
  return table;
}

Table failure_table(const Check& check) {
  Table table{"ll", {}};
  if (check.values_wrong > 0) {
    table.rows.push_back({"wrong", formatted("{} of {}", with_commas(check.values_wrong),
                                             counted(check.values_compared, "value"))});
  }
  if (const auto& worst = check.worst_wrong; worst && check.first_wrong) {
    table.rows.push_back({"worst", worst->place == check.first_wrong->place
                                       ? "the same as the first, above"
                                       : worst->place + ": " + worst->difference});
  }
  for (const std::string& departure : check.fbgemm_departures) {
    table.rows.push_back({"as in FBGEMM", departure});
  }
  if (!check.shrunk_case.empty()) table.rows.push_back({"shrunk to", check.shrunk_case.string()});
  return table;
}

}  // namespace

Document describe(const TraceStats& stats) {
  Table table{"lrrllrrr",
              {"table", "rows", "dim", "type", "ids", "lookups", "per bag", "distinct ids"}};
  BarChart chart{"Lookups by table"};
  std::int64_t lookups = 0;
  for (const TableStats& entry : stats.tables) {
    const TableSpec& spec = entry.table;
    table.rows.push_back({spec.name, with_commas(spec.rows), std::to_string(spec.dim),
                          std::string(name_of(spec.dtype)), std::string(name_of(spec.ids)),
                          with_commas(entry.lookups),
                          formatted("{:.1f}", ratio(entry.lookups, entry.bags)),
                          with_commas(entry.distinct_ids)});
    chart.bars.push_back(
        {spec.name, static_cast<double>(entry.lookups), with_commas(entry.lookups)});
    lookups += entry.lookups;
  }
  return {
      Paragraph{formatted("{} in {}, with {} of {}.", counted(stats.samples, "sample"),
                          counted(stats.batches, "batch", "batches"), counted(lookups, "lookup"),
                          counted(std::ssize(stats.tables), "table"))},
      table, chart};
}

Document describe(const CheckResult& result) {
  Document document{verdict_table(result.checks)};
  BarChart chart{"Worst error over its bound, in fp32 outputs"};
  std::int64_t failed = 0;
  std::int64_t values = 0;
  for (const Check& check : result.checks) {
    values += check.values_compared;
    const std::string name = formatted("{}, {}, {}", check.source, check.op, check.backend);
    const double worst = check.worst_error_over_bound;
    if (!check.passed()) {
      ++failed;
      document.emplace_back(Paragraph{formatted("FAILED {}: {}", name, check.failure)});
      if (const Table details = failure_table(check); !details.rows.empty())
        document.emplace_back(details);
    } else if (worst > 0) {
      chart.bars.push_back({name, worst, formatted("{:.3f}", worst)});
    }
  }
  const std::string checks = counted(std::ssize(result.checks), "check");
  document.emplace_back(Paragraph{
      failed > 0
          ? formatted("{} of {} failed.", failed, checks)
          : formatted(
                "{} passed, over {}.{}", checks, counted(values, "value"),
                chart.bars.empty() ? "" : " In brackets: the worst fp32 error over its bound.")});
  add_notes(result.notes, document);
  if (!chart.bars.empty()) document.emplace_back(chart);
  return document;
}

Document describe(const ReplayResult& result) {
  Document document{
      Paragraph{formatted("{} over {}, on the {} backend.",
                          counted(result.batches, "batch", "batches"),
                          counted(result.cached_rows, "cacheable row"), result.backend)},
      hit_rate_table(result), size_chart(result)};
  std::set<std::string> described;
  for (const CacheResult& cache : result.results) {
    if (!described.insert(cache.policy).second) continue;
    document.emplace_back(history_chart(result, cache.policy));
    if (cache.uvm_cache_stats) document.emplace_back(counter_table(result, cache.policy));
  }
  return document;
}

Document describe(const DemoResult& result) {
  Document document{Heading{"A trace with MLPerf DLRMv2's shapes, scaled down, and Zipf ids"}};
  append(document, describe(result.trace));
  document.emplace_back(Heading{"Every operator on every backend, against fp64"});
  append(document, describe(result.check));
  document.emplace_back(Heading{"The trace through FBGEMM's caches"});
  append(document, describe(result.replay));
  return document;
}

}  // namespace embsim::report
