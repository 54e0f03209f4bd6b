#include <algorithm>

#include "app/cli/command.h"
#include "app/cli/output.h"
#include "app/cli/shared_options.h"
#include "app/cli/trace_input.h"

namespace embsim::cli {
namespace {

OptionGroup mch_group() {
  return {"Options for mch",
          {{"mch-policy", "NAME", "lfu (default), lru or distance_lfu"},
           {"eviction-interval", "N", "the batches between its updates (default 1)"},
           {"decay-exponent", "X", "of the age, in lru and distance_lfu (default 1)"},
           {"mch-filter", "NAME", "none (default), dynamic, average or probabilistic"},
           {"history-size", "N",
            "the lookups that a bucket counts in an interval\n(default: 1.25 times the interval "
            "times its first batch's)"}}};
}

OptionGroup hash_group() {
  return {"Options for hash",
          {{"hash-eviction", "NAME", "none (default), ttl or lru"},
           {"max-probe", "N", "the slots that an id tries (default 128)"}}};
}

OptionGroup kv_group() {
  return {"Options for kv, which evicts when a shard has more rows than slots",
          {{"kv-eviction", "NAME", "oldest (default), age, count, age_and_count or none"},
           {"kv-interval", "N", "also evict every N batches"},
           {"min-count", "N", "evict rows with fewer lookups than this"},
           {"count-decay", "X", "multiply the counts by this in each round (default 1)"}}};
}

void read_rules(const Arguments& arguments, ZchOptions& options) {
  const auto replays = [&](const char* module) {
    return std::ranges::count(options.modules, module) > 0;
  };
  for (const auto& [module, group] :
       {std::pair("mch", mch_group()), {"hash", hash_group()}, {"kv", kv_group()}}) {
    for (const Option& option : group.options) {
      if (arguments.has(option.name) && !replays(module))
        throw Error("--" + option.name, fmt::format("is for {}", module),
                    "add that to --module, or leave this out");
    }
  }
  arguments.read("mch-policy", options.mch.policy);
  arguments.read("eviction-interval", options.mch.eviction_interval);
  arguments.read("decay-exponent", options.mch.decay_exponent);
  arguments.read("mch-filter", options.mch.filter);
  arguments.read("history-size", options.mch.history_size);
  arguments.read("hash-eviction", options.hash.eviction);
  arguments.read("max-probe", options.hash.max_probe);
  arguments.read("kv-eviction", options.kv.rule);
  arguments.read("kv-interval", options.kv.every_steps);
  arguments.read("min-count", options.kv.min_count);
  arguments.read("count-decay", options.kv.count_decay);

  const bool hash_ages = options.hash.eviction != HashEviction::none;
  const bool kv_ages =
      options.kv.rule == EvictionRule::age || options.kv.rule == EvictionRule::age_and_count;
  if (arguments.has("ttl") && !hash_ages && !kv_ages)
    throw Error("--ttl", "would change nothing",
                "add --hash-eviction ttl or lru, or --kv-eviction age");
  if (!arguments.has("ttl") && (kv_ages || options.hash.eviction == HashEviction::ttl))
    throw Error("--ttl", "is missing",
                "give the batches, or the time, for which a row outlives its last lookup");
  if (arguments.has("decay-exponent") && options.mch.policy == MchPolicy::lfu)
    throw Error("--decay-exponent", "would change nothing", "add --mch-policy lru or distance_lfu");
  if (hash_ages) arguments.read("ttl", options.hash.ttl);
  if (kv_ages) arguments.read("ttl", options.kv.ttl);
  constexpr auto kClocks = std::to_array<std::string_view>({"batches", "timestamps"});
  options.by_timestamps =
      choose(arguments.find("clock").value_or("batches"), kClocks, "--clock") == 1;
}

/// The library names its own fields.
ZchResult zch_by_flags(TraceReader& trace, const ZchOptions& options) {
  const std::map<std::string, std::string> flags{{"eviction.ttl", "--ttl"},
                                                 {"ttl", "--ttl"},
                                                 {"eviction.every_steps", "--kv-interval"},
                                                 {"eviction.min_count", "--min-count"},
                                                 {"eviction.count_decay", "--count-decay"},
                                                 {"eviction_interval", "--eviction-interval"},
                                                 {"decay_exponent", "--decay-exponent"},
                                                 {"history_size", "--history-size"},
                                                 {"max_probe", "--max-probe"}};
  try {
    return zch(trace, options);
  } catch (const Error& error) {
    if (!flags.contains(error.place())) throw;
    throw Error(flags.at(error.place()), error.cause(), error.hint());
  }
}

ZchOptions zch_options(const Arguments& arguments) {
  ZchOptions options{.slots = arguments.list<std::int64_t>("slots"),
                     .sharding = sharding_options(arguments),
                     .seed = stream_options(arguments).seed,
                     .threads = stream_options(arguments).threads};
  if (arguments.has("module")) options.modules = arguments.list("module");
  for (const std::string& budgets : arguments.all("budget"))
    require_list_of_numbers("budget", budgets);
  for (const std::string& budget : arguments.list("budget"))
    options.budgets.push_back(parse_bytes(budget));
  arguments.read("optimizer", options.optimizer);
  arguments.read("buckets", options.buckets);
  arguments.read("input-hash-size", options.input_hash_size);
  read_rules(arguments, options);
  return options;
}

Job zch_job(const Arguments& arguments) {
  return [options = zch_options(arguments)](TraceReader& trace) {
    return report::to_json(zch_by_flags(trace, options));
  };
}

ExitStatus run_zch(const Arguments& arguments) {
  Output output(arguments, "Zero-collision schemes on " + joined(arguments.files()));
  output.open_csv(report::to_csv(ZchResult{}));
  ZchOptions options = zch_options(arguments);
  options.progress = progress_meter("replaying");
  TraceReader trace = open_trace(arguments);
  const ZchResult result = zch_by_flags(trace, options);
  warn(result.warnings);
  output.show(result);
  return kDone;
}

}  // namespace

Command zch_command() {
  return {"zch",
          "Compare zero-collision schemes and sizes on a trace's raw ids",
          "TRACE (--slots N,M | --budget SIZE,SIZE) [--module A,B]",
          {{"Options",
            {{"module", "A,B", "from kv, mch, hash and modulo (default: all)"},
             {"slots", "N,M", "each table's rows, over all ranks"},
             {"budget", "SIZE,SIZE", "each rank's bytes for all tables, as in 1GiB"},
             optimizer_option,
             {"ttl", "N", "for hash and kv: how long after its last lookup a row expires"},
             {"clock", "NAME", "what that counts: batches (default), or the trace's timestamps"},
             csv_option}},
           mch_group(),
           hash_group(),
           kv_group(),
           {"Options for ranks",
            {{"ranks", "N", "spread the tables over N ranks"},
             {"sharding", "HOW", "rw (default), tw, or a TOML file"},
             {"buckets", "N", "of each table (default: one for each of its shards)"},
             {"input-hash-size", "N",
              "buckets take equal runs of the ids below this; with 0, remainders\n(default, as in "
              "TorchRec: 2^50 for kv, 2^63 - 1 for mch, 0 for hash)"}}},
           import_options()},
          run_zch,
          /*uses_ranks=*/false,
          zch_job};
}

}  // namespace embsim::cli
