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
#include "experiments/train/setup.h"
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

/// One of the trace's tables, as it is served and as it was saved.
class TableServer {
 public:
  TableServer(Stream& stream, const Checkpoint& checkpoint, const TableSpec& table,
              std::vector<int> features, const InferOptions& options, Communicator& ranks)
      : ranks_(ranks),
        saved_(checkpoint.file().table(table.name).table()),
        prunes_(prunes(table.ids)),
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

  void serve(Stream& stream, const JaggedBatch& whole, ShortDigest& digest) {
    const JaggedBatch batch = own_part(whole);
    output_.resize(served_.output_size(batch.view()));
    const auto start = std::chrono::steady_clock::now();
    served_.forward(stream, batch.view(), output_.view());
    stream.synchronize();
    result_.seconds +=
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    result_.lookups += std::ssize(batch.indices);
    result_.unseen += sum_over(ranks_, served_.unseen().front());
    const std::vector<float> output = output_.to_host(stream);
    digest.add(output);

    exact_.forward(stream, batch.view(), output_.view());
    for (std::size_t i = 0; const double exact : output_.to_host(stream)) {
      const double error = output[i++] - exact;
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
          const bool pruned = prunes_ && id == kPruned;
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
  bool prunes_;
  std::vector<int> features_;
  QuantizedCollection served_, exact_;
  Buffer<float> output_;
  ServedTable result_;
  SquaredSums sums_;
};

std::int64_t batches_to_serve(const TraceReader& trace, const InferOptions& options) {
  const std::string hint = fmt::format("the trace has {}, numbered from 0",
                                       pluralize(trace.batches(), "batch", "batches"));
  if (!in_range(options.first_batch, trace.batches()))
    throw Error("first_batch", fmt::format("is {}", options.first_batch), hint);
  const std::int64_t rest = trace.batches() - options.first_batch;
  const std::int64_t batches = options.batches.value_or(rest);
  if (batches < 1 || batches > rest)
    throw Error("batches", fmt::format("is {}, but must be from 1 to {}", batches, rest), hint);
  return batches;
}

}  // namespace

double ServedCounts::unseen_rate() const { return ratio(unseen, lookups); }
double ServedCounts::lookups_per_second() const { return static_cast<double>(lookups) / seconds; }

InferResult infer(const Checkpoint& checkpoint, TraceReader& trace, const InferOptions& options,
                  Communicator& ranks) {
  require_bounds(options);
  const std::int64_t batches = batches_to_serve(trace, options);
  InferResult result{{},     options.backend, options.format, options.shards, options.first_batch,
                     batches};
  const auto stream = find_backend(options.backend).make_stream(options.stream);
  const TraceSchema& schema = trace.schema();
  std::vector<TableServer> servers;
  std::map<int, std::vector<int>> features_by_table;
  for (int f = 0; const FeatureSpec& feature : schema.features)
    features_by_table[feature.table].push_back(f++);
  for (const auto& [table, features] : features_by_table)
    servers.emplace_back(*stream, checkpoint, schema.tables[table], features, options, ranks);

  const bool any_by_rows = std::ranges::any_of(servers, goes_by_rows, &TableServer::spec);
  TraceBatch raw{0, {BatchShape::fixed(static_cast<int>(schema.features.size()), 0)}};
  TraceBatch rows = raw;
  ShortDigest digest;
  for (std::int64_t b = 0; b < result.batches; ++b) {
    if (ranks.rank() == 0) trace.read_raw(options.first_batch + b, raw);
    if (ranks.rank() == 0 && any_by_rows) trace.read(options.first_batch + b, rows);
    for (TableServer& server : servers)
      server.serve(*stream, (goes_by_rows(server.spec()) ? rows : raw).sparse, digest);
    result.samples += raw.samples;
    if (options.progress) options.progress(ratio(b + 1, result.batches));
  }
  result.output_digest = digest.text();
  for (SquaredSums sums; const TableServer& server : servers) server.add_to(result, sums);
  const auto& training = checkpoint.file().training();
  if (RunSettings saved = training ? training->state : RunSettings();
      !saved[kPostprocSetting].empty())
    result.warnings.push_back(fmt::format(
        "it was trained behind `postproc` {}, but the trace's ids are served as they are",
        saved[kPostprocSetting]));
  return result;
}

Fields fields_of(InferOptions& options) {
  return format_fields(options.format) +
         Fields{Field("shards", options.shards,
                      "split each table by rows; under mpirun, one for each rank")
                    .within(1),
                {"first_batch", options.first_batch, "the first batch to serve"},
                {"batches", options.batches, "how many to serve; by default all the rest"},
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
         Fields{Field::each("tables", result.tables, of_table, "the figures of each table"),
                warnings_field(result.warnings)};
}

}  // namespace embsim
