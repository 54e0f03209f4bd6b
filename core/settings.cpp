// The fields of the structs that operators, tables and jobs have in common.

#include "core/base/fields.h"
#include "core/portable/buckets.h"
#include "embsim/bucketize.h"
#include "embsim/wrong_value.h"

namespace embsim {
namespace {

constexpr std::int64_t kMostTime = std::int64_t{1} << 62;
constexpr int kMostInt = std::numeric_limits<int>::max();

}  // namespace

Fields fields_of(TableSpec& table) {
  const auto set_type = [&](const Value& type) { parse_type(type.text(), type.place(), table); };
  return {
      Field("name", table.name, "the table's name").required(),
      Field("rows", table.rows, "its height").within(0),
      Field("dim", table.dim, "its width").within(1, kMaxDim),
      Field::through("dtype", type_name(table), set_type,
                     "the type of its rows; the quantised ones are for traces only")
          .among(kTableTypes),
      {"pooling", table.pooling, "how a bag's rows are combined"},
      {"placement", table.placement, "whether it is in HBM, on the host, or behind a cache"},
      {"module", table.module, "the kind of module that holds it"},
      {"ids", table.ids, "how a raw id becomes a row"},
      {"rows_inferred", table.rows_inferred, "whether its height comes from the ids seen"},
      Field("buckets", table.buckets, "TorchRec's `total_num_buckets`, or 0 if that is not known")
          .within(0, Buckets::kMost)
          .when(table.buckets > 0),
      Field("weighted", table.weighted,
            "for a simulation: TorchRec's is_weighted; by default whether the ids have weights")
          .when(table.weighted.has_value()),
      Field("features", table.features, "the keys that read it; by default its name")
          .when(!table.features.empty()),
      Field("padding_idx", table.padding_idx,
            "for a dense module: a row that bags leave out, as in nn.EmbeddingBag")
          .when(table.padding_idx.has_value())};
}

Fields fields_of(Optimizer& optimizer) {
  return {{"name", optimizer.type, "which of FBGEMM's fused optimizers it is"},
          {"learning_rate", optimizer.learning_rate, "the size of a step"},
          {"eps", optimizer.eps, "added to each denominator"},
          {"beta1", optimizer.beta1, "for Adam and LAMB: the decay of the first moment"},
          {"beta2", optimizer.beta2, "for Adam and LAMB: the decay of the second moment"},
          {"eta", optimizer.eta, "for LARS: the trust coefficient"},
          {"momentum", optimizer.momentum, "for LARS: the decay of its state"},
          {"weight_decay", optimizer.weight_decay, "how strongly updated rows shrink"},
          {"weight_decay_mode", optimizer.weight_decay_mode, "for row-wise Adagrad: how they do"},
          {"max_norm", optimizer.max_norm, "for row-wise Adagrad: a row's longest norm, or 0"},
          {"max_gradient", optimizer.max_gradient, "clips each element of the output's gradient"},
          {"stochastic_rounding", optimizer.stochastic_rounding, "for fp16 and bf16 tables"},
          {"seed", optimizer.seed, "seeds that rounding, and a module's first weights"}};
}

Fields fields_of(RowFormat& format) {
  return {{"bits", format.bits, "the bits of an element: 8, 4, 2, or 16 for fp16"},
          {"layout", format.layout, "whether a row's scale and bias come first (tbe) or last"},
          {"row_alignment", format.row_alignment, "pads rows to a multiple of so many bytes"}};
}

Fields fields_of(Blocks& blocks) {
  return {{"size", blocks.size, "the ids in each block"},
          {"total_num_blocks", blocks.total_num_blocks, "how many blocks, or 0 for one a rank"},
          {"keep_orig_idx", blocks.keep_orig_idx, "leave ids as they are, and not local"},
          {"keep_pruned", blocks.keep_pruned, "leave -1 as it is"}};
}

Fields fields_of(Multipass& multipass) {
  return {{"num_passes", multipass.num_passes, "for LRU: prefetch a batch in up to so many passes"},
          {"min_splitable_pass_size", multipass.min_splitable_pass_size,
           "the fewest ids in such a pass"}};
}

Fields fields_of(CacheConfig& config) {
  return Fields{{"policy", config.algorithm, "which of FBGEMM's caches it is"},
                Field("cache_sets", config.sets, "how many sets it has").required(),
                Field("total_cache_hash_size", config.sentinel, "the cached rows").required(),
                {"locking", config.locking, "for LRU: keep a batch's lines until it is released"},
                {"wide_sets", config.wide_sets, "64 ways, as on AMD's GPUs"}} +
         fields_of(config.multipass);
}

Fields fields_of(const UvmCacheStats& stats) {
  return {
      {"num_calls", stats.num_calls, "batches that held any id"},
      {"num_requested_indices", stats.num_requested_indices, "ids, sentinels included"},
      {"num_unique_indices", stats.num_unique_indices,
       "ids, sentinels included, each counted once a batch"},
      {"num_unique_misses", stats.num_unique_misses, "distinct ids that were absent"},
      {"num_conflict_unique_misses", stats.num_conflict_unique_misses,
       "absent distinct ids that found no line"},
      {"num_conflict_misses", stats.num_conflict_misses, "lookups of the ids that found no line"}};
}

Fields fields_of(const CacheCounters& counters) {
  return fields_of(counters.uvm) +
         Fields{{"lookups", counters.lookups, "lookups of cached tables"},
                {"misses", counters.misses, "lookups whose row was absent before their batch"},
                {"distinct_lookups", counters.distinct_lookups, "lookups, each id once a batch"},
                {"distinct_misses", counters.distinct_misses, "misses, each id once a batch"}};
}

Fields fields_of(Eviction& eviction) {
  Field max_bytes("max_bytes", eviction.max_bytes,
                  "evict once a shard has more bytes, as in 8GiB; 0 is never");
  max_bytes.bounds = {.least = 0, .is_size = true};
  return {
      {"rule", eviction.rule, "which rows are evicted"},
      {"ttl", eviction.ttl, "how long after its last lookup a row expires"},
      {"min_count", eviction.min_count, "evict rows with fewer lookups than this"},
      {"count_decay", eviction.count_decay, "multiply the counts by this in each round"},
      {"min_norm", eviction.min_norm, "evict rows whose L2 norm is below this"},
      {"every_steps", eviction.every_steps, "evict every so many batches; 0 is never"},
      {"max_rows", eviction.max_rows, "evict once a shard has more rows; 0 is never"},
      max_bytes,
      Field("min_free_bytes", eviction.min_free_bytes,
            "evict once the host has less memory free, as in 200GiB")
          .in_bytes(),
      {"free_check_steps", eviction.free_check_steps,
       "the batches between looks at the free memory"},
      {"pause_steps", eviction.pause_steps,
       "the batches after a round before a limit may start another; by default 600 for FBGEMM's "
       "rules, and 0 for oldest and score"},
      {"keep_share", eviction.keep_share,
       "for the rules that rank rows: the share of the limit that a round leaves"},
      {"feature_scores", eviction.feature_scores,
       "for feature_score: what a lookup of each feature adds to its row's score; by default 1"}};
}

Fields fields_of(MchOptions& options) {
  return {{"mch_policy", options.policy, "how ids are ranked for the slots"},
          Field("eviction_interval", options.eviction_interval, "the batches between updates")
              .within(1),
          Field("decay_exponent", options.decay_exponent, "the power of an id's age in its score")
              .positive(100),
          {"mch_filter", options.filter, "which ids of an interval may compete at all"},
          Field("threshold_skew_multiplier", options.threshold_skew_multiplier,
                "the dynamic filter passes ids with over so many times the mean count")
              .positive(1e9),
          Field("per_id_probability", options.per_id_probability,
                "the chance that one lookup passes the probabilistic filter")
              .positive(1),
          Field("history_size", options.history_size,
                "the lookups that a bucket counts in an interval; 0 is TorchRec's rule, 1.25 times "
                "the interval times those of its first batch")
              .within(0, kMostInt)};
}

Fields fields_of(HashOptions& options) {
  return {Field("max_probe", options.max_probe, "the slots that an id tries").within(1),
          {"hash_eviction", options.eviction, "which slot a new id may take over"},
          Field("ttl", options.ttl, "how long after its last lookup a row expires")
              .within(0, kMostTime),
          {"disable_fallback", options.disable_fallback,
           "an id without a slot reads zeros, and does not share a row"}};
}

Fields fields_of(CollisionOptions& options) {
  return Fields{Field("buckets", options.buckets, "a table's buckets; shards own whole ones")
                    .within(1, Buckets::kMost),
                Field("input_hash_size", options.input_hash_size,
                      "buckets take equal runs of the ids below this; with 0, they go by remainder")
                    .within(0)} +
         fields_of(options.mch) + fields_of(options.hash);
}

Fields fields_of(ShardingOptions& options) {
  const auto set_plan = [&](const Value& given) {
    if (given.is_object()) {
      options.contents = dump(given);
    } else {
      given.read(options.file);
    }
  };
  const auto set_sharding = [&options, set_plan](const Value& given) {
    if (given.is_object()) return set_plan(given);
    const std::string how = given.text();
    std::error_code is_absent;
    const bool is_name =
        std::ranges::count(kNames<Sharding>, how) + std::ranges::count(kTorchRecShardings, how) > 0;
    if (!is_name &&
        (how.find_first_of("./") != std::string::npos || std::filesystem::exists(how, is_absent))) {
      options.file = how;
    } else {
      options.sharding = parse_sharding(how, given.place());
    }
  };
  const auto set_comm_dtype = [&](const Value& given) {
    const bool is_one = given.is_text() && !given.origin().is_typed;
    options.comm_dtype =
        is_one ? std::vector{given.as<CommDtype>()} : given.as<std::vector<CommDtype>>();
  };
  return in_group(
      "Options for ranks",
      {{"ranks", options.ranks,
        "spread the tables over so many ranks; by default one has them all"},
       Field("ranks_per_host", options.ranks_per_host,
             "the ranks of each host; by default the plan's, the hardware's or 8")
           .within(1),
       Field::through(
           "sharding", std::filesystem::path(), set_sharding,
           "how every table is split: tw, rw, cw, dp, twrw, twcw or grid; or a plan file")
           .called("HOW"),
       Field::through(
           "plan", options.file, set_plan,
           "each table's sharding, placement and load factor, from `embsim plan` or TorchRec"),
       Field::through(
           "comm_dtype", options.comm_dtype, set_comm_dtype,
           "the type in which embeddings travel, or forward's and backward's; by default the "
           "plan's, or fp32"),
       {"one_tbe_per_table", options.one_tbe_per_table, "give each table a cache of its own"}});
}

Fields fields_of(const CollectiveBytes& bytes) {
  return {{"exchange_sizes", bytes.exchange_sizes, "telling each shard how many ids will come"},
          {"exchange_ids", bytes.exchange_ids, "the ids, their weights and the bags' lengths"},
          {"exchange_output", bytes.exchange_output, "the embeddings"},
          {"exchange_gradients", bytes.exchange_gradients, "the embeddings' gradients"},
          {"all_reduce", bytes.all_reduce,
           "the gradients of the dense model and of data-parallel tables"}};
}

Fields fields_of(const WrongValue& value) {
  return {{"output", value.output, "the array"},
          {"position", value.position, "the element, in that array flattened"},
          {"place", value.place, "the element's position, in words"},
          {"difference", value.difference, "what it is, and what it should be"},
          {"error_over_bound", value.error_over_bound, "null if it had to be exact, or is NaN"}};
}

}  // namespace embsim
