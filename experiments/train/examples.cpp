#include <cmath>

#include "core/base/text.h"
#include "core/portable/buckets.h"
#include "core/portable/random.h"
#include "embsim/error.h"
#include "experiments/train/setup.h"

namespace embsim {
namespace {

/// Gives a sample the teacher's label. Every id has a seeded weight, and a label is drawn by the
/// sum of its bags' mean weights.
void teach(std::uint64_t seed, Sample& sample) {
  constexpr double kSharpness = 4;
  double logit = 0;
  for (std::size_t f = 0; f < sample.bags.size(); ++f) {
    const std::uint64_t key = Random(seed, f + 1).next();
    for (const RawId id : sample.bags[f])
      logit +=
          Random(key, id).signed_unit() / std::sqrt(sample.bags[f].size() * sample.bags.size());
  }
  const double chance = 1 / (1 + std::exp(-kSharpness * logit));
  sample.label = Random(Random(seed).next(), sample.number).chance(chance) ? 1 : 0;
}

/// Makes labels of ratings, checks the labels, and puts the dense features on a logarithmic scale.
void prepare(std::optional<float> threshold, SampleBatch& batch) {
  for (std::size_t i = 0; i < batch.labels.size(); ++i) {
    float& label = batch.labels[i];
    if (threshold && !std::isnan(label)) label = label >= *threshold ? 1 : 0;
    if (label >= 0 && label <= 1) continue;
    throw Error(fmt::format("sample {}", batch.numbers[i]),
                fmt::format("its label is {}, but the log loss takes from 0 to 1", label),
                "for ratings, pass `label_threshold` with the least that counts as positive; or "
                "else import other labels, or pass `teacher`");
  }
  for (std::size_t i = 0; i < batch.dense.size(); ++i) {
    float& value = batch.dense[i];
    if (!std::isfinite(value)) {
      throw Error(fmt::format("sample {}", batch.numbers[i / (batch.dense.size() / batch.samples)]),
                  fmt::format("has a dense feature of {}", value),
                  "fill it in, or import with `dense=none`");
    }
    value = std::copysign(std::log1p(std::abs(value)), value);
  }
}

/// Folds the ids of each feature into its number of `rows`, unless that is 0.
void fold_ids(const std::vector<std::int64_t>& rows, SampleBatch& batch) {
  JaggedBatch& sparse = batch.sparse;
  for (int f = 0; f < std::ssize(rows); ++f) {
    if (rows[f] == 0) continue;
    const std::int64_t end = sparse.offsets[sparse.shape.first_bag(f + 1)];
    for (std::int64_t i = sparse.offsets[sparse.shape.first_bag(f)]; i < end; ++i)
      sparse.indices[i] = fold(sparse.indices[i], rows[f]);
  }
}

}  // namespace

SampleRange held_out(const TraceReader& trace, std::optional<double> share) {
  const std::int64_t samples = trace.samples();
  const std::int64_t count = std::llround(share.value_or(0) * static_cast<double>(samples));
  if (share && (count == 0 || count == samples))
    throw Error(
        "holdout", count == 0 ? "keeps back no sample" : "leaves no sample to train on",
        fmt::format("give a share such as 0.2 of the trace's {}", pluralize(samples, "sample")));
  return {samples - count, count};
}

Batches read_examples(TraceReader& trace, const TrainOptions& options,
                      const std::vector<ModelTable>& tables, const TrainResult& setting,
                      const SampleRange& range, const Part& part) {
  constexpr std::uint64_t kTeacher = 0x7eac;
  std::vector<bool> raw;
  for (const ModelTable& table : tables) raw.push_back(table.takes_raw_ids);
  std::vector<std::int64_t> moduli;
  for (const int table : trace.schema().feature_table_map())
    moduli.push_back(tables[table].is_modulo() ? tables[table].spec.rows : 0);
  Samples samples = Samples(trace, raw).slice(range.first, range.count);
  if (options.shuffle) samples = samples.shuffle(options.stream.seed, options.shuffle_window);
  samples = samples.shard(part);
  if (setting.teacher)
    samples = samples.map(std::bind_front(teach, Random(options.stream.seed, kTeacher).next()));
  Batches batches = samples.batch(setting.batch_size, options.uneven_end)
                        .map(std::bind_front(prepare, options.label_threshold))
                        .map(std::bind_front(fold_ids, moduli));
  return options.workers == 0 ? std::move(batches)
                              : std::move(batches).prefetch(2 * options.workers, options.workers);
}

}  // namespace embsim
