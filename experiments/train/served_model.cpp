#include "experiments/train/served_model.h"

#include <algorithm>

#include "core/base/text.h"
#include "experiments/pipeline/postproc_chain.h"
#include "runtime/tables/checkpoint/reader.h"

namespace embsim {
namespace {

/// The model's postprocs without deduplication, which changes no output.
std::vector<Postproc> edits_of(const SavedModel& model, Stream& stream) {
  std::vector<std::string> steps = model.options.postprocs;
  std::erase(steps, "deduplicate");
  return postproc_chain(steps, model.postproc_schema, /*ranks=*/1, stream,
                        model.options.stream.seed);
}

DlrmShape shape_of(const SavedModel& model) {
  const TraceSchema& schema = model.postproc_schema;
  return {schema.dense_features, static_cast<int>(schema.features.size()),
          model.tables.front().spec.dim, model.options.bottom, model.options.top};
}

}  // namespace

std::unique_ptr<ServedModel> ServedModel::open(const Checkpoint& checkpoint,
                                               const TraceSchema& schema, Stream& stream,
                                               int threads, std::vector<std::string>& warnings) {
  const auto& training = checkpoint.file().training();
  if (!training) return nullptr;
  const auto without_model = [&](const char* cause) {
    warnings.push_back(fmt::format(
        "the trace {}, so only the tables are served, without the model's postprocs and MLPs",
        cause));
    return nullptr;
  };
  constexpr const char* kMisfit = "has other tables or features than the model was trained on";
  std::vector<TableSpec> specs;
  for (const auto& table : checkpoint.file().tables()) specs.push_back(table.table().spec);
  std::optional<SavedModel> saved = saved_model(training->state, specs, schema);
  if (!saved) return without_model(kMisfit);
  if (schema.vbe_ranks > 0) return without_model("has variable batch sizes");
  if (!saved->options.teacher && !schema.has_labels) return without_model("has no labels");

  auto model = std::make_unique<ServedModel>(std::move(*saved), stream, threads);
  const std::span<float> parameters = model->dense_.parameters();
  // Adagrad's sums follow the parameters.
  const bool has_sums =
      checkpoint.file().tables().front().table().optimizer != OptimizerType::exact_sgd;
  if (training->values.size() != parameters.size() * (has_sums ? 2 : 1))
    return without_model(kMisfit);
  std::copy_n(training->values.begin(), parameters.size(), parameters.begin());
  return model;
}

ServedModel::ServedModel(SavedModel saved, Stream& stream, int threads)
    : saved_(std::move(saved)),
      postprocs_(edits_of(saved_, stream)),
      graph_(postprocs_, /*pipelined=*/false),
      ids_(graph_.make_results(stream.backend())),
      dense_(shape_of(saved_), /*seed=*/0, threads) {}

Batches ServedModel::read(TraceReader& trace, const SampleRange& range) const {
  const TrainResult setting{
      .schedule = {}, .batch_size = usual_batch_size(trace), .teacher = saved_.options.teacher};
  return read_examples(trace, saved_.options, saved_.tables, setting, range, Part());
}

JaggedBatch ServedModel::postprocess(Stream& stream, std::int64_t number,
                                     const SampleBatch& batch) {
  if (postprocs_.empty()) return batch.sparse;
  ids_.at(kRawBatch).assign(stream, batch.sparse);
  graph_.run(stream, /*late=*/true, number, batch.positions, ids_);
  return ids_.at(output_of(postprocs_)).to_host(stream);
}

void ServedModel::predict(const SampleBatch& batch, const std::vector<std::vector<float>>& pooled,
                          Predictions& predictions) {
  const int dim = saved_.tables.front().spec.dim;
  std::vector<float> embeddings;
  std::vector<std::int64_t> taken(pooled.size());
  for (std::int64_t sample = 0; sample < batch.samples; ++sample) {
    for (const FeatureSpec& feature : saved_.postproc_schema.features) {
      const auto first = pooled[feature.table].begin() + taken[feature.table];
      embeddings.insert(embeddings.end(), first, first + dim);
      taken[feature.table] += dim;
    }
  }
  dense_.forward(batch.dense, embeddings, batch.labels);
  predictions.add(batch, dense_.logits());
}

}  // namespace embsim
