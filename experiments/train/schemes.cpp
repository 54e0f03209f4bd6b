#include "experiments/train/schemes.h"

#include <algorithm>

#include "core/base/ratio.h"
#include "core/base/text.h"
#include "experiments/train/predictions.h"
#include "experiments/train/setup.h"

namespace embsim {
namespace {

constexpr double kUsualHoldout = 0.2;

TrainOptions training_of(const ZchOptions& options, const SchemeConfig& scheme) {
  TrainOptions training{.tables = {.module = scheme.module, .slots = scheme.slots},
                        .optimizer = options.optimizer,
                        .shuffle = false,
                        .stream = {.threads = options.threads},
                        .holdout = options.holdout.value_or(kUsualHoldout),
                        .label_threshold = options.label_threshold};
  training.stream.seed = options.seed;
  training.learning_rate = options.learning_rate;
  return training;
}

/// Replaces `train`'s defaults for a table with the settings of its scheme.
void configure(const SchemeConfig& scheme, ModelTable& table) {
  if (scheme.module == Module::kv) {
    table.eviction = scheme.eviction;
    table.admit_chance = scheme.admit_chance;
    if (scheme.eviction.rule == EvictionRule::none) table.kv_slots = 0;
  } else if (scheme.module != Module::dense) {
    table.collision = scheme.collision;
    table.collision.input_hash_size = scheme.input_hash_size();
  }
}

/// Whether a table's rows depend on its shards. A map's depend only on its buckets.
bool evicts_by_shard(const SchemeConfig& scheme) {
  return scheme.module == Module::kv && scheme.shards > 1 &&
         scheme.eviction.rule != EvictionRule::none;
}

/// Whether every batch but the last is as long as the first, and the last no longer.
bool has_even_batches(TraceReader& trace) {
  const std::vector<std::int64_t> starts = trace.sample_starts();
  for (std::int64_t b = 1; b < std::ssize(starts); ++b) {
    if (starts[b] != std::min(b * starts[1], trace.samples())) return false;
  }
  return true;
}

}  // namespace

void require_trainable(const TraceReader& trace, const ZchOptions& options) {
  for (const auto& [name, is_given] : {std::pair("holdout", options.holdout.has_value()),
                                       {"label_threshold", options.label_threshold.has_value()},
                                       {"learning_rate", options.learning_rate.has_value()}}) {
    if (is_given && !options.train) throw Error(name, "would change nothing", "add `train`");
  }
  if (!options.train) return;
  if (options.by_timestamps)
    throw Error("clock", "goes by timestamps, but `train` counts ages in steps", "go by batches");
  if (options.kv.min_free_bytes)
    throw Error("min_free_bytes", "is held against a simulated host, but `train` runs on this one",
                "limit the tables by their slots alone");
  const std::vector<TableSpec>& tables = trace.schema().tables;
  if (std::ranges::adjacent_find(tables, std::not_equal_to(), &TableSpec::dim) != tables.end())
    throw Error("train", "needs tables of one width, since DLRM takes their dot products",
                "import the trace with one `dim`");
  held_out(trace, options.holdout.value_or(kUsualHoldout));
}

void train_schemes(TraceReader& trace, const ZchOptions& options,
                   const std::vector<std::vector<SchemeConfig>>& configs, ZchResult& result) {
  const auto warn = [&](const std::string& warning) {
    if (std::ranges::count(result.warnings, warning) == 0) result.warnings.push_back(warning);
  };
  if (!trace.schema().has_labels)
    warn("the trace has no labels, so quality is measured on those of a seeded teacher model");
  if (!has_even_batches(trace))
    warn("the trace's batches differ in size, but training takes steps as long as the first");
  for (std::size_t r = 0; r < configs.size(); ++r) {
    if (std::ranges::any_of(configs[r], evicts_by_shard)) {
      warn(
          "kv: it is not trained, since each of its shards evicts alone and `train` uses one rank");
      continue;
    }
    TrainOptions training = training_of(options, configs[r].front());
    if (options.progress)
      training.progress = [&](const TrainProgress& now) {
        options.progress((static_cast<double>(r) + ratio(now.step, now.steps)) /
                         static_cast<double>(configs.size()));
      };
    std::vector<std::string> notes;
    std::vector<ModelTable> tables = model_tables(trace.schema(), training, notes);
    for (std::size_t t = 0; t < tables.size(); ++t) configure(configs[r][t], tables[t]);
    std::optional<Quality>& quality = result.results[r].holdout;
    quality = train_tables(trace, training, std::move(tables), one_rank()).holdout;
    if (const auto why = quality ? why_no_auc(*quality) : std::nullopt) warn(*why);
  }
}

}  // namespace embsim
