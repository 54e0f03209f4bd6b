#include "app/report/json_values.h"
#include "app/report/views.h"
#include "core/names.h"
#include "sim/replay/count_fields.h"

namespace embsim::report {
namespace {

Json json_of(const Locality& locality) {
  Json json{{"empty_bags", locality.empty_bags},
            {"longest_bag", locality.longest_bag},
            {"top_1_percent_share", locality.top_1_percent_share},
            {"top_10_percent_share", locality.top_10_percent_share},
            {"zipf_exponent", or_null(locality.zipf_exponent)},
            {"mean_distinct_per_batch", locality.mean_distinct_per_batch},
            {"most_distinct_per_batch", locality.most_distinct_per_batch},
            {"reuse", Json::array()},
            {"working_set", Json::array()}};
  for (const ReuseBin& bin : locality.reuse) {
    json["reuse"].push_back({{"fewest_uses", bin.fewest_uses},
                             {"most_uses", or_null(bin.most_uses)},
                             {"ids", bin.ids},
                             {"lookups", bin.lookups}});
  }
  for (const WorkingSet& run : locality.working_set) {
    json["working_set"].push_back({{"batches", run.batches},
                                   {"distinct_ids", run.distinct_ids},
                                   {"ids_so_far", run.ids_so_far}});
  }
  return json;
}

Json json_of(const TraceStats& stats) {
  Json json{{"samples", stats.samples}, {"batches", stats.batches}, {"tables", Json::array()}};
  for (const TableStats& entry : stats.tables) {
    const TableSpec& table = entry.table;
    json["tables"].push_back({{"name", table.name},
                              {"rows", table.rows},
                              {"rows_inferred", table.rows_inferred},
                              {"dim", table.dim},
                              {"dtype", type_name(table)},
                              {"pooling", name_of(table.pooling)},
                              {"placement", name_of(table.placement)},
                              {"module", name_of(table.module)},
                              {"ids", name_of(table.ids)},
                              {"buckets", table.buckets > 0 ? Json(table.buckets) : Json()},
                              {"out_of_range", entry.out_of_range},
                              {"bags", entry.bags},
                              {"lookups", entry.lookups},
                              {"distinct_ids", entry.distinct_ids}});
    if (entry.locality) json["tables"].back().update(json_of(*entry.locality));
  }
  return json;
}

Json json_of(const std::optional<WrongValue>& value) {
  if (!value) return {};
  return {{"output", value->output},
          {"position", value->position},
          {"place", value->place},
          {"difference", value->difference},
          {"error_over_bound", value->error_over_bound}};
}

Json json_of(const CheckResult& result) {
  Json json{{"passed", result.passed()},
            {"checks", Json::array()},
            {"notes", result.notes},
            {"warnings", result.warnings}};
  for (const Check& check : result.checks) {
    json["checks"].push_back(
        {{"source", check.source},
         {"op", check.op},
         {"backend", check.backend},
         {"passed", check.passed()},
         {"values_compared", check.values_compared},
         {"values_wrong", check.values_wrong},
         {"worst_error_over_bound", check.worst_error_over_bound},
         {"failure", check.passed() ? Json() : Json(check.failure)},
         {"first_wrong", json_of(check.first_wrong)},
         {"worst_wrong", json_of(check.worst_wrong)},
         {"fbgemm_departures", check.fbgemm_departures},
         {"shrunk_case", check.shrunk_case.empty() ? Json() : Json(check.shrunk_case.string())}});
  }
  return json;
}

Json json_of(const CacheResult& cache) {
  const auto with_counts = [&](Json json, const CacheCounts& counts) {
    json.update(
        {{"hit_rate", counts.hit_rate()}, {"distinct_hit_rate", counts.distinct_hit_rate()}});
    if (cache.explained) json["all_hit_share"] = counts.all_hit_share();
    for (const auto& [name, count] : count_fields(cache)) json[std::string(name)] = counts.*count;
    return json;
  };
  Json json = with_counts({{"policy", cache.policy},
                           {"by_batch", cache.by_batch},
                           {"explained", cache.explained},
                           {"load_factor", or_null(cache.load_factor)},
                           {"cache_rows", cache.cache_rows},
                           {"filled", cache.filled},
                           {"batches_to_fill", or_null(cache.batches_to_fill)}},
                          cache);
  if (cache.uvm_cache_stats) {
    json["cache_sets"] = cache.cache_sets;
    const auto values = cache.uvm_cache_stats->values();
    for (std::size_t i = 0; i < values.size(); ++i) {
      json["uvm_cache_stats"][std::string(UvmCacheStats::kNames[i])] = values[i];
    }
  }
  json.update({{"worst_rank", cache.worst_rank()},
               {"tables", Json::array()},
               {"ranks", Json::array()},
               {"history", Json::array()}});
  for (const TableCounts& table : cache.tables)
    json["tables"].push_back(with_counts({{"name", table.name}}, table));
  for (const RankCounts& rank : cache.ranks) {
    json["ranks"].push_back(
        with_counts({{"rank", json["ranks"].size()}, {"cache_rows", rank.cache_rows}}, rank));
  }
  for (const BatchCounts& run : cache.history) {
    json["history"].push_back(
        with_counts({{"first_batch", run.first_batch}, {"batches", run.batches}}, run));
  }
  return json;
}

Json json_of(const ReplayResult& result) {
  Json json{{"backend", result.backend}, {"batches", result.batches},
            {"warmup", result.warmup},   {"cached_rows", result.cached_rows},
            {"ranks", result.ranks},     {"caches", result.caches},
            {"results", Json::array()},  {"warnings", result.warnings}};
  for (const CacheResult& cache : result.results) json["results"].push_back(json_of(cache));
  return json;
}

Json json_of(const CurveResult& result) {
  Json json{{"batches", result.batches},
            {"ranks", result.ranks},
            {"tables", Json::array()},
            {"warnings", result.warnings}};
  for (const TableCurve& table : result.tables) {
    Json points = Json::array();
    for (const CurvePoint& point : table.points) {
      points.push_back({{"cache_rows", point.cache_rows},
                        {"load_factor", or_null(point.load_factor)},
                        {"misses", point.misses},
                        {"miss_rate", point.miss_rate},
                        {"distinct_miss_rate", point.distinct_miss_rate},
                        {"worst_rank_miss_rate", point.worst_rank_miss_rate}});
    }
    json["tables"].push_back({{"name", table.name},
                              {"lookups", table.lookups},
                              {"height", table.height},
                              {"expected_lookups", table.expected_lookups},
                              {"cacheability", table.cacheability},
                              {"cold_misses", table.cold_misses},
                              {"cold_miss_rate", table.cold_miss_rate},
                              {"pooling_factors", table.pooling_factors},
                              {"virtual", table.is_virtual},
                              {"row_bytes", table.row_bytes},
                              {"points", points},
                              {"mrc_hist_counts", table.mrc_hist_counts}});
  }
  return json;
}

Json json_of(const PlanResult& result) {
  Json json{{"budget", result.budget},
            {"bytes", result.bytes},
            {"batches", result.batches},
            {"one_tbe_per_table", result.one_tbe_per_table},
            {"prefetch_pipeline", result.prefetch_pipeline},
            {"chosen", result.chosen},
            {"tables", Json::array()},
            {"trials", Json::array()},
            {"fused_params", result.fused_params},
            {"notes", result.notes},
            {"warnings", result.warnings}};
  for (const TablePlan& table : result.tables) {
    json["tables"].push_back({{"name", table.name},
                              {"sharding", name_of(table.sharding)},
                              {"ranks", table.ranks},
                              {"shard_dim", table.shard_dim},
                              {"placement", name_of(table.placement)},
                              {"cache_load_factor", table.cache_load_factor},
                              {"bytes", table.bytes},
                              {"pooling_factors", table.pooling_factors},
                              {"compute_kernel", table.compute_kernel},
                              {"max_l1_cache_size", or_null(table.max_l1_cache_size)}});
  }
  for (const PlanTrial& trial : result.trials) {
    json["trials"].push_back({{"name", trial.name},
                              {"bytes", trial.bytes},
                              {"fits", trial.fits},
                              {"replay", json_of(trial.replay)}});
  }
  return json;
}

Json json_of(const ZchCounts& counts, Json json) {
  json.update({{"lookups", counts.lookups},
               {"collisions", counts.collisions},
               {"evictions", counts.evictions},
               {"came_back", counts.came_back},
               {"live_ids", counts.live_ids},
               {"bytes", counts.bytes}});
  return json;
}

Json json_of(const ZchRun& run) {
  Json json =
      json_of(run, {{"module", run.module}, {"slots", run.slots}, {"budget", or_null(run.budget)}});
  json.update({{"shard_skew", run.shard_skew},
               {"worst_rank", run.worst_rank},
               {"tables", Json::array()},
               {"ranks", Json::array()},
               {"history", Json::array()}});
  for (const ZchTable& table : run.tables)
    json["tables"].push_back(json_of(table, {{"name", table.name}}));
  for (std::size_t r = 0; r < run.ranks.size(); ++r)
    json["ranks"].push_back(json_of(run.ranks[r], {{"rank", r}}));
  for (const ZchPeriod& period : run.history)
    json["history"].push_back(json_of(period, {{"first_batch", period.first_batch},
                                               {"batches", period.batches},
                                               {"shard_skew", period.shard_skew}}));
  return json;
}

Json json_of(const ServedCounts& counts, Json json) {
  json.update({{"lookups", counts.lookups},
               {"unseen", counts.unseen},
               {"unseen_rate", counts.unseen_rate()},
               {"max_error", counts.max_error},
               {"relative_error", counts.relative_error},
               {"bytes", counts.bytes},
               {"saved_bytes", counts.saved_bytes},
               {"seconds", counts.seconds},
               {"lookups_per_second", counts.lookups_per_second()}});
  return json;
}

}  // namespace

std::string to_json(const TraceStats& stats) { return dump(json_of(stats)); }
std::string to_json(const CheckResult& result) { return dump(json_of(result)); }
std::string to_json(const ReplayResult& result) { return dump(json_of(result)); }
std::string to_json(const CurveResult& result) { return dump(json_of(result)); }
std::string to_json(const PlanResult& result) { return dump(json_of(result)); }
std::string to_json(const ExportResult& result) { return dump({{"files", result.files}}); }

std::string to_json(const ZchResult& result) {
  Json json{{"batches", result.batches},
            {"ranks", result.ranks},
            {"results", Json::array()},
            {"warnings", result.warnings}};
  for (const ZchRun& run : result.results) json["results"].push_back(json_of(run));
  return dump(json);
}

std::string to_json(const InferResult& result) {
  Json json =
      json_of(result, {{"backend", result.backend},
                       {"bits", result.format ? result.format->bits : 32},
                       {"layout", result.format ? Json(name_of(result.format->layout)) : Json()},
                       {"shards", result.shards},
                       {"first_batch", result.first_batch},
                       {"batches", result.batches},
                       {"samples", result.samples},
                       {"output_digest", result.output_digest}});
  for (const ServedTable& table : result.tables)
    json["tables"].push_back(json_of(table, {{"name", table.name},
                                             {"module", name_of(table.module)},
                                             {"unseen_returns", table.unseen_returns}}));
  json["warnings"] = result.warnings;
  return dump(json);
}

std::string to_json(const DemoResult& result) {
  return dump({{"trace", json_of(result.trace)},
               {"check", json_of(result.check)},
               {"replay", json_of(result.replay)}});
}

}  // namespace embsim::report
