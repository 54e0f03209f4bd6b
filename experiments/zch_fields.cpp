// The fields of the options and the result of `zch`.

#include "core/base/fields.h"
#include "core/base/ratio.h"
#include "embsim/zch.h"
#include "sim/zch/scheme.h"

namespace embsim {

Fields fields_of(ZchOptions& options) {
  static constexpr auto kModules = std::to_array<std::string_view>({"kv", "mch", "hash", "modulo"});
  static constexpr auto kClocks = std::to_array<std::string_view>({"batches", "timestamps"});
  const auto set_clock = [&](const Value& given) {
    options.by_timestamps = choose(given.text(), kClocks, given.place()) == 1;
  };
  const auto set_ttl = [&](const Value& given) {
    const auto ttl = given.as<std::int64_t>({0, 0x1p62L});
    const bool hash_ages = options.hash.eviction != HashEviction::none;
    const bool kv_ages =
        options.kv.rule == EvictionRule::age || options.kv.rule == EvictionRule::age_and_count;
    if (!hash_ages && !kv_ages)
      throw Error("ttl", "would change nothing",
                  "add `hash_eviction=ttl` or lru, or `kv_eviction=age`");
    if (hash_ages) options.hash.ttl = ttl;
    if (kv_ages) options.kv.ttl = ttl;
  };
  Fields kv = renamed(without(fields_of(options.kv), {"ttl", "min_norm", "max_rows", "max_bytes"}),
                      "rule", "kv_eviction") +
              Fields{Field("host_bytes", options.host_bytes,
                           "for min_free_bytes: each host's free memory before the tables take any")
                         .in_bytes(),
                     Field("admit_chance", options.admit_chance,
                           "the chance that a batch gives a row to an id that has none")
                         .positive(1),
                     Field("dram_rows", options.dram_rows,
                           "put the rows on an SSD, below DRAM of so many rows for each table, and "
                           "count each tier's traffic")
                         .within(1, SchemeConfig::kMostSlots),
                     Field("cache_rows", options.cache_rows,
                           "each table's rows in HBM, above that DRAM; by default a fifth of it")
                         .within(1, 1 << 28),
                     Field("step_us", options.step_us,
                           "the time of a batch, for the tiers' IOPS and bytes a day")
                         .positive(1e12)};
  std::erase(kv[0].choices, name_of(EvictionRule::l2_norm));  // A replay has no weights.
  const Fields general{
      Field("module", options.modules, "the schemes to compare").among(kModules),
      Field("slots", options.slots, "sizes, as each table's rows over all ranks")
          .within(1, SchemeConfig::kMostSlots),
      Field("budget", options.budgets, "sizes, as each rank's bytes for all tables, as in 1GiB")
          .in_bytes(),
      {"optimizer", options.optimizer, "the optimizer whose state to count, and to train with"}};
  const Fields mch =
      without(fields_of(options.mch), {"threshold_skew_multiplier", "per_id_probability"});
  const Fields hash = without(fields_of(options.hash), {"ttl", "disable_fallback"});
  const Fields ages{Field::through("ttl", std::optional<std::int64_t>(), set_ttl,
                                   "for hash and kv: how long after its last lookup a row expires"),
                    Field::through("clock", kClocks[options.by_timestamps ? 1 : 0], set_clock,
                                   "what an age is counted in")
                        .among(kClocks)};
  const Fields buckets{
      Field("buckets", options.buckets,
            "each table's buckets; by default one for each of its blocks of rows")
          .within(1, Buckets::kMost),
      Field("input_hash_size", options.input_hash_size,
            "buckets take equal runs of the ids below this, or with 0 go by remainder; by default "
            "as in TorchRec: 2^50 for kv, 2^63 - 1 for mch and 0 for hash")
          .within(0)};
  const Fields training{
      {"train", options.train, "also train a small DLRM with each scheme and size, and score it"},
      Field("holdout", options.holdout,
            "the share of the samples, at the trace's end, to score; by default 0.2")
          .positive(1)
          .called("SHARE"),
      {"label_threshold", options.label_threshold,
       "turn ratings into labels: 1 from this value up, and 0 below it"},
      {"learning_rate", options.learning_rate, "the size of a step; by default as in train"}};
  const Fields sharding = fields_of(options.sharding);
  return general + in_group("Options for model quality", training) +
         in_group("Options for mch", mch) + in_group("Options for hash", hash) +
         in_group("Options for kv", kv) + in_group("Options for ages", ages) +
         in_group(sharding[0].group,
                  only(sharding, {"ranks", "ranks_per_host", "sharding", "plan"}) + buckets);
}

Fields fields_of(const ZchCounts& counts) {
  return {{"lookups", counts.lookups, "lookups of ids that are not pruned"},
          {"collisions", counts.collisions, "the lookups served by a row that the id does not own"},
          {"evictions", counts.evictions, "the times that an id lost its row"},
          {"came_back", counts.came_back, "evictions after which that id was looked up again"},
          {"live_ids", counts.live_ids, "the ids that own a row at the end"},
          {"bytes", counts.bytes, "the memory of rows, optimizer state and the map at the end"},
          {"lost_lookups", counts.lost_lookups,
           "the lookups that do not find the id's own trained row, by collision or by eviction"},
          {"refused", counts.refused,
           "the lost lookups that read zeros, since their id was not admitted"},
          {"lost_rate", ratio(counts.lost_lookups, counts.lookups),
           "the share of lookups that are lost"}};
}

Fields fields_of(const ZchResult& result) {
  static constexpr std::string_view kSkew =
      "the busiest rank's lookups, over the mean of all ranks";
  const auto of_table = [](const ZchTable& table, std::size_t /*number*/) {
    return Fields{{"name", table.name, "the table's name"}} + fields_of(table);
  };
  const auto of_rank = [](const ZchCounts& rank, std::size_t number) {
    return Fields{{"rank", number, "its number"}} + fields_of(rank);
  };
  const auto of_period = [](const ZchPeriod& period, std::size_t /*number*/) {
    return Fields{{"first_batch", period.first_batch, "where the run starts"},
                  {"batches", period.batches, "its length"},
                  {"shard_skew", period.shard_skew, kSkew}} +
           fields_of(period);
  };
  const auto of_tier = [seconds = result.seconds()](const TierCounts& tier,
                                                    std::size_t /*number*/) {
    return fields_with_rates(tier, seconds);
  };
  const auto of_run = [=](const ZchRun& run, std::size_t /*number*/) {
    return Fields{{"module", run.module, "the scheme"},
                  {"slots", run.slots, "each table's rows over all ranks"},
                  {"budget", run.budget, "the bytes that gave those slots, if any did"}} +
           fields_of(run) +
           Fields{{"shard_skew", run.shard_skew, kSkew},
                  {"worst_rank", run.worst_rank, "the busiest rank"},
                  {"holdout", run.holdout, "the quality of the model, if one was trained"},
                  Field::each("tiers", run.tiers, of_tier,
                              "the counts of HBM, DRAM and the SSD, if kv lies in those"),
                  Field::each("tables", run.tables, of_table, "the counts of each table"),
                  Field::each("ranks", run.ranks, of_rank, "the counts of each rank"),
                  Field::each("history", run.history, of_period, "the counts of runs of batches")};
  };
  return {{"batches", result.batches, "the trace's batches"},
          {"ranks", result.ranks, "the ranks that share the tables"},
          {"step_us", result.step_us, "the time of a batch that the tiers' rates assume"},
          Field::each("results", result.results, of_run, "one for each size and scheme"),
          warnings_field(result.warnings)};
}

}  // namespace embsim
