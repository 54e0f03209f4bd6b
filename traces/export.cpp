#include <deque>
#include <limits>
#include <numeric>

#include "core/base/fields.h"
#include "core/base/files.h"
#include "core/base/ratio.h"
#include "core/base/text.h"
#include "core/id_numbering.h"
#include "core/names.h"
#include "embsim/error.h"
#include "embsim/trace_export.h"
#include "traces/npy.h"
#include "traces/oracle_general.h"

// In both formats the place of a value depends on the whole trace, so the trace is read twice.

namespace embsim {
namespace {

namespace fs = std::filesystem;

/// A file of elements, which are written in any order.
class ElementFile {
 public:
  ElementFile(const fs::path& path, const ExportOptions& options, const std::string& header = {})
      : path_(path),
        pending_(path, {"an earlier copy of this export"}, options.overwrite),
        file_(pending_.scratch_path(), std::ios::binary),
        start_(std::ssize(header)) {
    file_ << header;
  }

  template <class T>
  void write(std::int64_t first, View<const T> elements) {
    file_.seekp(start_ + first * std::int64_t{sizeof(T)});
    file_.write(reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(T));
    require_written();
  }

  void close() {
    file_.close();
    require_written();
    pending_.require_commit();
  }

  const fs::path& commit() {
    pending_.commit();
    return path_;
  }

 private:
  void require_written() const {
    if (!file_) throw Error(path_.string(), "cannot be written", "choose a folder that has room");
  }

  fs::path path_;
  PendingFile pending_;
  std::ofstream file_;
  std::int64_t start_;
};

/// Each feature's lookups.
std::vector<std::int64_t> count_lookups(TraceReader& trace, bool with_pruned) {
  std::vector<std::int64_t> lookups(trace.schema().features.size());
  TraceBatch batch;
  for (std::int64_t b = 0; b < trace.batches(); ++b) {
    trace.read(b, batch);
    for (int f = 0; f < std::ssize(lookups); ++f) {
      const ConstRowIdView rows = batch.sparse.indices_of(f);
      lookups[f] += rows.size() - (with_pruned ? 0 : std::count(rows.begin(), rows.end(), kPruned));
    }
  }
  return lookups;
}

std::vector<std::int64_t> first_ids(const TraceSchema& schema) {
  std::vector<std::int64_t> firsts{0};
  for (const TableSpec& table : schema.tables) {
    if (table.rows > std::numeric_limits<std::int64_t>::max() - firsts.back()) {
      throw Error("table " + in_quotes(table.name), "brings the rows of all tables past 2^63",
                  "import with `ids=dense`");
    }
    firsts.push_back(firsts.back() + table.rows);
  }
  return firsts;
}

/// Goes from the last batch to the first, so that each id's next request is known.
ExportResult to_oracle_general(TraceReader& trace, const ExportOptions& options,
                               const fs::path& output) {
  ElementFile file(output, options);
  const std::vector<std::int64_t> firsts = first_ids(trace.schema());
  const std::vector<std::int64_t> lookups = count_lookups(trace, /*with_pruned=*/false);
  std::int64_t position = std::reduce(lookups.begin(), lookups.end());
  IdNumbering numbering;
  std::vector<std::int64_t> next_of;
  TraceBatch batch;
  for (std::int64_t b = trace.batches() - 1; b >= 0; --b) {
    trace.read(b, batch);
    std::vector<std::int64_t> ids;
    for (int f = 0; f < std::ssize(lookups); ++f) {
      for (const Row row : batch.sparse.indices_of(f)) {
        if (row != kPruned) ids.push_back(firsts[trace.schema().features[f].table] + row);
      }
    }
    std::vector<IdOrdinal> keys(ids.size());
    numbering.number(ids, keys.data());
    next_of.resize(numbering.size(), OracleRequest::kNever);
    std::vector<OracleRequest> requests(ids.size());
    for (std::int64_t i = std::ssize(ids) - 1; i >= 0; --i) {
      requests[i] = {static_cast<std::uint32_t>(b), ids[i], 1,
                     std::exchange(next_of[keys[i]], position--)};
    }
    file.write<OracleRequest>(position, requests);
    if (options.progress) options.progress(1 - ratio(b, trace.batches()));
  }
  file.close();
  return {{file.commit()}};
}

ExportResult to_arrays(TraceReader& trace, const ExportOptions& options, fs::path output) {
  const TraceSchema& schema = trace.schema();
  if (schema.vbe_ranks > 0) {
    throw Error("trace", "has variable batch sizes, so its bags do not form one batch",
                "read its HDF5 arrays instead");
  }
  if (output.extension() == ".npy") output.replace_extension();
  const std::int64_t samples = trace.samples();
  const std::int64_t features = std::ssize(schema.features);
  std::deque<ElementFile> files;
  const auto open_if = [&](bool wanted, const char* role, DType dtype,
                           const std::vector<std::int64_t>& shape) {
    const fs::path path = fmt::format("{}_{}.npy", output.string(), role);
    if (!wanted && fs::exists(path)) {
      throw Error(path.string(), "would pass for part of this export, but is not",
                  "remove it, or choose another name");
    }
    return wanted ? &files.emplace_back(path, options, npy_header(dtype, shape)) : nullptr;
  };
  ElementFile* indices = open_if(true, "indices", DType::int64, {trace.lookups()});
  ElementFile* offsets = open_if(true, "offsets", DType::int64, {features * samples + 1});
  ElementFile* lengths = open_if(true, "lengths", DType::int64, {features, samples});
  ElementFile* weights = open_if(schema.has_weights, "weights", DType::fp32, {trace.lookups()});
  ElementFile* labels = open_if(schema.has_labels, "labels", DType::fp32, {samples});
  ElementFile* dense =
      open_if(schema.dense_features > 0, "dense", DType::fp32, {samples, schema.dense_features});
  ElementFile* times = open_if(schema.has_timestamps, "timestamps", DType::int64, {samples});

  std::vector<std::int64_t> next_index = count_lookups(trace, /*with_pruned=*/true);
  std::exclusive_scan(next_index.begin(), next_index.end(), next_index.begin(), std::int64_t{0});
  TraceBatch batch;
  for (std::int64_t b = 0, sample = 0; b < trace.batches(); ++b, sample += batch.samples) {
    trace.read(b, batch);
    const JaggedBatch& sparse = batch.sparse;
    for (int f = 0; f < features; ++f) {
      const std::int64_t first = sparse.first_index(f);
      const ConstRowIdView rows = sparse.indices_of(f);
      std::vector<std::int64_t> starts;
      std::vector<std::int64_t> sizes;
      for (std::int64_t bag = sparse.shape.first_bag(f); bag < sparse.shape.first_bag(f + 1);
           ++bag) {
        starts.push_back(next_index[f] + sparse.offsets[bag] - first);
        sizes.push_back(sparse.offsets[bag + 1] - sparse.offsets[bag]);
      }
      indices->write(next_index[f], rows);
      offsets->write<std::int64_t>(f * samples + sample, starts);
      lengths->write<std::int64_t>(f * samples + sample, sizes);
      if (weights)
        weights->write(next_index[f],
                       View<const float>(sparse.per_sample_weights).subview(first, rows.size()));
      next_index[f] += rows.size();
    }
    if (labels) labels->write<float>(sample, batch.labels);
    if (dense) dense->write<float>(sample * schema.dense_features, batch.dense);
    if (times) times->write<std::int64_t>(sample, batch.timestamps);
    if (options.progress) options.progress(ratio(b + 1, trace.batches()));
  }
  const std::int64_t end = trace.lookups();
  offsets->write<std::int64_t>(features * samples, {&end, 1});

  ExportResult result;
  for (ElementFile& file : files) file.close();
  for (ElementFile& file : files) result.files.push_back(file.commit());
  return result;
}

constexpr auto kFormats = std::to_array<std::string_view>({"oracleGeneral", "npy"});

}  // namespace

ExportResult export_trace(TraceReader& trace, const ExportOptions& options,
                          const fs::path& output) {
  std::string format = options.format;
  for (const std::string_view name : kFormats) {
    if (format.empty() &&
        output.filename().string().find(fmt::format(".{}", name)) != std::string::npos)
      format = name;
  }
  if (format.empty()) {
    throw Error(output.string(), "its name does not tell the format",
                "pass `format=oracleGeneral` or `format=npy`");
  }
  if (output.extension() == ".gz" || output.extension() == ".zst") {
    throw Error(output.string(), "would not be compressed, as its name says",
                "compress it afterwards");
  }
  return choose(format, kFormats, "format") == 0 ? to_oracle_general(trace, options, output)
                                                 : to_arrays(trace, options, output);
}

Fields fields_of(ExportOptions& options) {
  return {Field("format", options.format, "the format; by default the one in the file's name")
              .among(kFormats)};
}

Fields fields_of(const ExportResult& result) {
  return {{"files", result.files, "the files that were written"}};
}

}  // namespace embsim
