#include "embsim/infer.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/base/digest.h"
#include "core/base/ratio.h"
#include "core/ops/preconditions.h"
#include "embsim/backends.h"
#include "embsim/inference.h"
#include "experiments/shared_fields.h"
#include "experiments/train/served_model.h"
#include "runtime/settings.h"
#include "runtime/sharding/ranks/all_to_all.h"
#include "runtime/tables/checkpoint/reader.h"

namespace embsim {
namespace {

using checkpoint::SavedTable;

std::string what_unseen_ids_read(const SavedTable& table) {
  switch (table.spec.module) {
    case Module::dense:
      return "row 0";
    case Module::kv:
      return "another id's row";
    case Module::mch:
      return "its bucket's fallback row";
    default:
      return table.disable_fallback ? "zeros" : "the row of its home slot";
  }
}

/// Whether a table has no map, so that its rows are the trace's own numbers for its ids.
bool goes_by_rows(const TableSpec& saved) {
  return saved.module == Module::dense && saved.ids == IdMode::dense;
}

struct SquaredSums {
  double errors = 0;
  double outputs = 0;

  double relative_error() const { return errors == 0 ? 0 : std::sqrt(errors / outputs); }
};

/// What a table gave for one batch.
struct Served {
  std::vector<float> output{};
  std::vector<float> exact{};  ///< The output of the saved rows.
  std::int64_t lookups = 0;
  std::int64_t unseen = 0;
  double seconds = 0;
};

/// One of the trace's tables, as it is served and as it was saved.
class TableServer {
 public:
  TableServer(Stream& stream, const Checkpoint& checkpoint, const TableSpec& table,
              std::vector<int> features, const InferOptions& options, Communicator& ranks)
      : ranks_(ranks),
        saved_(checkpoint.file().table(table.name).table()),
        traced_ids_(table.ids),
        features_(std::move(features)),
        served_(
            collection(stream, checkpoint, {.format = options.format, .shards = options.shards})),
        exact_(collection(
            stream, checkpoint,
            {.format = std::nullopt, .shards = ranks.ranks(), .unseen_reads_zeros = true})),
        output_(stream.backend()),
        result_{{.bytes = sum_over(ranks, served_.bytes()),
                 .saved_bytes = sum_over(ranks, exact_.bytes())},
                saved_.spec.name,
                saved_.spec.module,
                what_unseen_ids_read(saved_)} {}

  const TableSpec& spec() const { return saved_.spec; }

  /// Adds this table's figures and warnings to those of all tables.
  void add_to(InferResult& all, SquaredSums& sums) const {
    all.tables.push_back(result_);
    all.lookups += result_.lookups;
    all.unseen += result_.unseen;
    all.max_error = std::max(all.max_error, result_.max_error);
    all.bytes += result_.bytes;
    all.saved_bytes += result_.saved_bytes;
    all.seconds += result_.seconds;
    sums = {sums.errors + sums_.errors, sums.outputs + sums_.outputs};
    all.relative_error = sums.relative_error();
    if (const auto idle = idle_shards()) all.warnings.push_back(*idle);
    if (goes_by_rows(spec()))
      all.warnings.push_back(
          fmt::format("table {} numbers its ids by first appearance, so its rows are right only "
                      "for the trace that it was trained on",
                      in_quotes(spec().name)));
    if (result_.unseen > 0 && misses_trace_rows())
      all.warnings.push_back(fmt::format(
          "table {0} takes raw ids as its rows, and {1} beyond its height, whereas the trace turns "
          "ids into rows by \"{2}\"; if it was trained on the trace's rows, make it from "
          "Trace.tables, or with \"ids\": \"{2}\", and save it again",
          in_quotes(spec().name), pluralize(result_.unseen, "lookup lies", "lookups lie"),
          name_of(traced_ids_)));
  }

  /// Whether the trace's rows differ from its raw ids, which this table takes as they are.
  bool misses_trace_rows() const {
    const auto keeps_ids = [](IdMode ids) {
      return ids == IdMode::identity || ids == IdMode::checked;
    };
    return spec().module == Module::dense && keeps_ids(spec().ids) && !keeps_ids(traced_ids_);
  }

  /// Why some shards have served nothing, if so.
  std::optional<std::string> idle_shards() const {
    std::vector<std::int64_t> lookups = served_.shard_lookups();
    AllReduce<std::int64_t>()(ranks_, lookups);
    const auto used = std::ssize(lookups) - std::ranges::count(lookups, 0);
    if (used == 0 || used == std::ssize(lookups)) return std::nullopt;
    const bool few_buckets = spec().module != Module::dense && saved_.buckets < std::ssize(lookups);
    return fmt::format(
        "table {} is served by {} of the {} shards, since {}", in_quotes(spec().name), used,
        lookups.size(),
        few_buckets ? fmt::format("it was saved with {}", pluralize(saved_.buckets, "bucket"))
                    : "no id belongs to the others");
  }

  Served serve(Stream& stream, const JaggedBatch& whole) {
    const JaggedBatch batch = own_part(whole);
    output_.resize(served_.output_size(batch.view()));
    Served served{.lookups = std::ssize(batch.indices)};
    const auto start = std::chrono::steady_clock::now();
    served_.forward(stream, batch.view(), output_.view());
    stream.synchronize();
    served.seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    served.unseen = sum_over(ranks_, served_.unseen().front());
    served.output = output_.to_host(stream);
    exact_.forward(stream, batch.view(), output_.view());
    served.exact = output_.to_host(stream);
    return served;
  }

  /// Adds a batch to the table's figures.
  void count(const Served& served, ShortDigest& digest) {
    result_.seconds += served.seconds;
    result_.lookups += served.lookups;
    result_.unseen += served.unseen;
    digest.add(served.output);
    for (std::size_t i = 0; const double exact : served.exact) {
      const double error = served.output[i++] - exact;
      if (!std::isfinite(error)) {
        throw Error("table " + in_quotes(spec().name),
                    "gives NaN or an infinity, so its error cannot be measured",
                    "its rows or the trace's weights hold one: look for where training diverged");
      }
      result_.max_error = std::max(result_.max_error, std::abs(error));
      sums_ = {sums_.errors + error * error, sums_.outputs + exact * exact};
    }
    result_.relative_error = sums_.relative_error();
  }

 private:
  QuantizedCollection collection(Stream& stream, const Checkpoint& checkpoint,
                                 InferenceOptions options) const {
    options.tables = {spec().name};
    options.feature_table_map.resize(features_.size());
    if (ranks_.ranks() > 1) options.ranks = &ranks_;
    return {stream, checkpoint, options};
  }

  /// The bags of this table's features. To a table with a map, -1 is an id like any other, so a
  /// pruned one is left out.
  JaggedBatch own_part(const JaggedBatch& whole) const {
    const bool dense = spec().module == Module::dense;
    JaggedBatch batch{whole.shape.permuted(features_)};
    for (const int f : features_) {
      for (auto bag = whole.shape.first_bag(f); bag < whole.shape.first_bag(f + 1); ++bag) {
        for (std::int64_t i = whole.offsets[bag]; i < whole.offsets[bag + 1]; ++i) {
          const RawId id = whole.indices[i];
          const bool pruned = prunes(traced_ids_) && id == kPruned;
          if (pruned && !dense) continue;
          const bool looks_pruned =
              dense && spec().ids == IdMode::modulo && id == kPruned && !pruned;
          batch.indices.push_back(looks_pruned ? spec().rows - 1 : id);
          if (!whole.per_sample_weights.empty())
            batch.per_sample_weights.push_back(whole.per_sample_weights[i]);
        }
        batch.offsets.push_back(std::ssize(batch.indices));
      }
    }
    return batch;
  }

  Communicator& ranks_;
  SavedTable saved_;
  IdMode traced_ids_;
  std::vector<int> features_;
  QuantizedCollection served_, exact_;
  Buffer<float> output_;
  ServedTable result_;
  SquaredSums sums_;
};

/// The batches to serve, and the samples that the model scores among them.
struct Selection {
  std::int64_t first_batch, batches;
  SampleRange samples;
};

Selection select(TraceReader& trace, const InferOptions& options) {
  const std::vector<std::int64_t> starts = trace.sample_starts();
  if (options.holdout) {
    if (options.first_batch != 0 || options.batches)
      throw Error("holdout", "does not go with `first_batch` or `batches`",
                  "give one or the other");
    const SampleRange samples = held_out(trace, options.holdout);
    const std::int64_t first = std::ranges::upper_bound(starts, samples.first) - starts.begin() - 1;
    return {first, trace.batches() - first, samples};
  }
  const std::string hint = fmt::format("the trace has {}, numbered from 0",
                                       pluralize(trace.batches(), "batch", "batches"));
  const std::int64_t first = options.first_batch;
  if (!in_range(first, trace.batches()))
    throw Error("first_batch", fmt::format("is {}", first), hint);
  const std::int64_t rest = trace.batches() - first;
  const std::int64_t batches = options.batches.value_or(rest);
  if (batches < 1 || batches > rest)
    throw Error("batches", fmt::format("is {}, but must be from 1 to {}", batches, rest), hint);
  return {first, batches, {starts[first], starts[first + batches] - starts[first]}};
}

/// Serves a trace's tables and its model. All ranks look up, but only rank 0 has ids to give.
class Server {
 public:
  Server(const Checkpoint& checkpoint, TraceReader& trace, const InferOptions& options,
         Communicator& ranks)
      : trace_(trace),
        options_(options),
        has_ids_(ranks.rank() == 0),
        selection_(select(trace, options)),
        result_{{},
                options.backend,
                options.format,
                options.shards,
                selection_.first_batch,
                selection_.batches},
        stream_(find_backend(options.backend).make_stream(options.stream)) {
    const TraceSchema& schema = trace.schema();
    std::map<int, std::vector<int>> features_by_table;
    for (int f = 0; const FeatureSpec& feature : schema.features)
      features_by_table[feature.table].push_back(f++);
    for (const auto& [table, features] : features_by_table)
      tables_.try_emplace(table, *stream_, checkpoint, schema.tables[table], features, options,
                          ranks);
    if (!options.tables_only && selection_.samples.count > 0)
      model_ =
          ServedModel::open(checkpoint, schema, *stream_, options.stream.threads, result_.warnings);
  }

  /// The tables' figures are those of the trace's own batches, unless postprocs change the ids.
  InferResult run() && {
    if (!model_ || !model_->has_postprocs()) serve_trace();
    if (model_) serve_model();
    result_.output_digest = digest_.text();
    for (SquaredSums sums; const auto& [number, table] : tables_) table.add_to(result_, sums);
    return std::move(result_);
  }

 private:
  JaggedBatch no_ids() const {
    return {BatchShape::fixed(static_cast<int>(trace_.schema().features.size()), 0)};
  }

  void serve_trace() {
    std::vector<bool> raw(trace_.schema().tables.size(), true);
    for (const auto& [number, table] : tables_) raw[number] = !goes_by_rows(table.spec());
    TraceBatch batch{0, no_ids()};
    for (std::int64_t b = 0; b < selection_.batches; ++b) {
      if (has_ids_) trace_.read(selection_.first_batch + b, batch, raw);
      for (auto& [number, table] : tables_)
        table.count(table.serve(*stream_, batch.sparse), digest_);
      result_.samples += batch.samples;
      if (options_.progress) options_.progress(ratio(b + 1, selection_.batches));
    }
  }

  void serve_model() {
    const bool counts = model_->has_postprocs();
    Batches batches = model_->read(trace_, selection_.samples);
    Predictions as_served, as_saved;
    std::vector<std::vector<float>> outputs(trace_.schema().tables.size());
    std::vector<std::vector<float>> exact = outputs;
    SampleBatch batch;
    for (std::int64_t b = 0; b < batches.steps(); ++b) {
      if (has_ids_) batches.next(batch);
      const JaggedBatch ids = has_ids_ ? model_->postprocess(*stream_, b, batch) : no_ids();
      for (auto& [number, table] : tables_) {
        Served served = table.serve(*stream_, ids);
        if (counts) table.count(served, digest_);
        outputs[number] = std::move(served.output);
        exact[number] = std::move(served.exact);
      }
      if (!has_ids_) continue;
      if (counts) result_.samples += batch.samples;
      model_->predict(batch, outputs, as_served);
      model_->predict(batch, exact, as_saved);
      if (options_.progress) options_.progress(ratio(b + 1, batches.steps()));
    }
    if (!has_ids_) return;
    result_.saved_quality = as_saved.quality();
    if (const auto why = why_no_auc(result_.quality.emplace(as_served.quality())))
      result_.warnings.push_back(*why);
  }

  TraceReader& trace_;
  const InferOptions& options_;
  bool has_ids_;
  Selection selection_;
  InferResult result_;
  std::unique_ptr<Stream> stream_;
  std::map<int, TableServer> tables_;  ///< The tables that features read, by their number.
  std::unique_ptr<ServedModel> model_;
  ShortDigest digest_;
};

}  // namespace

double ServedCounts::unseen_rate() const { return ratio(unseen, lookups); }
double ServedCounts::lookups_per_second() const { return static_cast<double>(lookups) / seconds; }

InferResult infer(const Checkpoint& checkpoint, TraceReader& trace, const InferOptions& options,
                  Communicator& ranks) {
  require_bounds(options);
  return Server(checkpoint, trace, options, ranks).run();
}

Fields fields_of(InferOptions& options) {
  return format_fields(options.format) +
         Fields{Field("shards", options.shards,
                      "split each table by rows; under mpirun, one for each rank")
                    .within(1),
                {"first_batch", options.first_batch, "the first batch to serve"},
                {"batches", options.batches, "how many to serve; by default all the rest"},
                Field("holdout", options.holdout,
                      "serve that share of the samples, at the trace's end, as train keeps it back")
                    .positive(1)
                    .called("SHARE"),
                {"tables_only", options.tables_only, "leave out the model's postprocs and MLPs"},
                backend_field(options.backend, "where the tables are served")};
}

Fields fields_of(const ServedCounts& counts) {
  return {
      {"lookups", counts.lookups, "the lookups that were served"},
      {"unseen", counts.unseen, "the lookups of ids that have no row of their own"},
      {"unseen_rate", counts.unseen_rate(), "the share of lookups whose id is unseen"},
      {"max_error", counts.max_error, "the largest error of an output, against the saved rows"},
      {"relative_error", counts.relative_error, "the norm of all errors, over that of all outputs"},
      {"bytes", counts.bytes, "the size of the rows as they are served"},
      {"saved_bytes", counts.saved_bytes, "the size of the rows as they were saved"},
      {"seconds", counts.seconds, "the time in routing, remapping, lookup and pooling"},
      {"lookups_per_second", counts.lookups_per_second(), "the rate in that time"}};
}

Fields fields_of(const InferResult& result) {
  const auto of_table = [](const ServedTable& table, std::size_t /*number*/) {
    return Fields{{"name", table.name, "the table's name"},
                  {"module", table.module, "the kind of module that trained it"},
                  {"unseen_returns", table.unseen_returns, "what an unseen id reads, in words"}} +
           fields_of(table);
  };
  std::optional<RowFormat> format = result.format;
  return Fields{{"backend", result.backend, "where the tables were served"}} +
         format_fields(format) +
         Fields{{"shards", result.shards, "the parts of each table"},
                {"first_batch", result.first_batch, "the first batch that was served"},
                {"batches", result.batches, "the batches that were served"},
                {"samples", result.samples, "the samples that were served"},
                {"output_digest", result.output_digest, "a checksum of every output's bits"}} +
         fields_of(static_cast<const ServedCounts&>(result)) +
         Fields{{"quality", result.quality, "the whole model's, with the rows as they are served"},
                {"saved_quality", result.saved_quality, "the whole model's, with the saved rows"},
                Field::each("tables", result.tables, of_table, "the figures of each table"),
                warnings_field(result.warnings)};
}

}  // namespace embsim
