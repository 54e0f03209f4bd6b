#include "experiments/benchmarks/suite.h"

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>
#include <regex>

#include "check/registry.h"
#include "core/base/files.h"
#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/names.h"
#include "core/portable/element_math.h"
#include "embsim/curve.h"
#include "embsim/error.h"
#include "embsim/pipeline.h"
#include "embsim/replay.h"
#include "embsim/trace_import.h"
#include "experiments/benchmarks/module_steps.h"
#include "experiments/shared_fields.h"
#include "reference/host_backend.h"
#include "sim/policies/cache_policy.h"

namespace embsim {
namespace {

constexpr std::string_view kDefaultBackend = "simd";

/// `plain` and the emulator are not built for speed, and would take hours on the full shapes.
bool is_tuned(const std::string& backend) { return backend == "simd" || backend == "cuda"; }

WorkloadShape base_shape(const std::string& backend) {
  if (is_tuned(backend)) return {};
  if (backend == "plain") return {.rows = 1 << 12, .batch_size = 64, .batches = 4};
  return {.tables = 2, .rows = 1 << 10, .batch_size = 16, .batches = 4};
}

/// The shape whose ids were drawn last, with its data.
using LastDrawn = std::pair<WorkloadShape, WorkloadData>;

/// The data of a built-in shape. Its ids are drawn when they are needed, unless `last` has them:
/// neighbours in the list mostly differ only in the width and type of their rows.
DataSource built_in_data(WorkloadShape shape, const StreamOptions& options,
                         const std::shared_ptr<LastDrawn>& last) {
  const int dim = std::exchange(shape.dim, 0);
  const DType dtype = std::exchange(shape.dtype, DType::fp32);
  return [=]() -> const WorkloadData& {
    auto& [drawn, data] = *last;
    if (shape != drawn) *last = {shape, generate_workload(shape, options.seed, options.threads)};
    for (TableSpec& table : data.tables) std::tie(table.dim, table.dtype) = std::pair(dim, dtype);
    return data;
  };
}

/// The most elements in all tables: 2 GiB as fp32. Adam's state takes twice as much again.
constexpr std::int64_t kMostElements = std::int64_t{1} << 29;

/// Cuts the tallest tables to one height. Returns how many it cut.
std::int64_t shorten(std::vector<TableSpec>& tables) {
  const auto fits = [&](std::int64_t height) {
    std::int64_t elements = 0;
    for (const TableSpec& table : tables)
      elements += std::min(table.rows, height) * std::max(table.dim, 8);
    return elements <= kMostElements;
  };
  std::int64_t height = kMostElements;
  while (height > 1 && !fits(height)) height /= 2;
  return std::ranges::count_if(tables, [&](TableSpec& table) {
    return std::exchange(table.rows, std::min(table.rows, height)) > height;
  });
}

bool share_one_pooling(const TraceSchema& schema) {
  const TableSpec& first = schema.tables.front();
  return std::ranges::all_of(schema.tables, [&](const TableSpec& table) {
    return table.pooling == first.pooling &&
           (table.pooling != Pooling::none ||
            (table.dim == first.dim && table.dtype == first.dtype && schema.vbe_ranks == 0 &&
             !schema.has_weights));
  });
}

/// Writes the data as a trace, whose file has lost its name by the time that the reader is
/// returned.
TraceReader as_trace(const WorkloadData& data) {
  const BatchShape& shape = data.batches.front().shape;
  TraceSchema schema{.tables = data.tables, .vbe_ranks = shape.is_variable() ? shape.ranks() : 0};
  for (const int table : data.feature_table_map) {
    schema.features.push_back({fmt::format("f{}", schema.features.size()), table});
  }
  const TemporaryFile file(".h5");
  TraceWriter writer(file.path(), schema);
  for (const JaggedBatch& batch : data.batches) {
    writer.append({shape.is_variable() ? batch.shape.bags() : batch.shape.batch_size(0, 0),
                   {batch.shape, batch.indices, batch.offsets}});
  }
  writer.finish();
  return TraceReader(file.path());
}

/// The workload whose call is `job(trace, options)`, on a file with all of the data's batches.
template <class Result, class Options>
Workload whole_job(Result (*job)(TraceReader&, const Options&), const Options& options,
                   const WorkloadData& data) {
  const auto trace = std::make_shared<TraceReader>(as_trace(data));
  const auto lookups = static_cast<double>(trace->lookups());
  return {[=] { job(*trace, options); }, lookups, 8 * lookups, /*has_own_stream=*/true};
}

Workload replay_all(const std::string& policy, Stream& stream, const WorkloadData& data) {
  const int threads = stream.backend().memory() == Memory::host ? threads_of(stream) : 0;
  const std::string backend(stream.backend().name());
  return whole_job(replay, {.policies = {policy}, .backend = backend, .stream = {threads}}, data);
}

Workload curve_all(Stream& stream, const WorkloadData& data) {
  return whole_job(curve, {.threads = threads_of(stream)}, data);
}

Workload pipeline_all(Stream& stream, const WorkloadData& data) {
  return whole_job(
      pipeline,
      {.schedules = {"prefetch"}, .sharding = {.ranks = 64}, .stream = {threads_of(stream)}}, data);
}

/// A workload whose call imports all the batches from CSV with hex ids. Every bag must hold one id.
Workload import_all(Stream& stream, const WorkloadData& data) {
  ImportOptions options{.threads = threads_of(stream)};
  for (const TableSpec& table : data.tables) options.columns.push_back(table.name);
  std::string text = joined(options.columns, ",") + "\n";
  for (const JaggedBatch& batch : data.batches) {
    for (std::int64_t sample = 0; sample < batch.shape.batch_size(0, 0); ++sample) {
      for (int f = 0; f < batch.shape.features(); ++f) {
        text += fmt::format("{:08x},", fmix64(batch.indices_of(f)[sample]) >> 32);
      }
      text.back() = '\n';
    }
  }
  const auto input = std::make_shared<TemporaryFile>(".csv");
  const auto output = std::make_shared<TemporaryFile>(".h5");
  PendingFile(input->path(), {}).commit(text);
  options.files = {input->path()};
  return {[input, output, options] { import_trace(options, output->path()); },
          data.lookups() * static_cast<double>(data.batches.size()),
          static_cast<double>(text.size())};
}

/// A trace's first batches, with every table cached. Adds a note for whatever else had to change.
WorkloadData read_workload(TraceReader& trace, std::int64_t batches,
                           std::vector<std::string>& notes) {
  WorkloadData data{trace.schema().tables, trace.schema().feature_table_map()};
  const bool as_given = share_one_pooling(trace.schema());
  if (!as_given)
    notes.emplace_back("the tables cannot share one lookup as they are, so all pool by sum");
  for (TableSpec& table : data.tables) {
    table = {table.name, table.rows, table.dim, table.dtype,
             as_given ? table.pooling : Pooling::sum};
  }
  if (const std::int64_t cut = shorten(data.tables); cut > 0) {
    notes.push_back(fmt::format("{} had to be cut to fit 2 GiB in all, with the ids folded",
                                pluralize(cut, "table")));
  }
  if (batches < trace.batches()) {
    notes.push_back(fmt::format("the first {} of the trace's {} batches were used", batches,
                                with_commas(trace.batches())));
  }

  TraceBatch batch;
  for (std::int64_t b = 0; b < std::min(batches, trace.batches()); ++b) {
    trace.read(b, batch);
    fold_ids(data.batches.emplace_back(batch.sparse), data.rows_by_feature());
  }
  if (!data.batches.empty() && data.lookups() > 0) return data;
  throw Error("trace", "has no ids in the batches to be timed", "pass one that has some");
}

/// Workloads whose call replays all the batches from a file, through an empty cache of FBGEMM's.
/// `with_host_jobs` adds the other policies, the miss curves and the pipeline, which need no
/// backend.
std::vector<TimedOperator> timed_simulations(bool with_host_jobs) {
  std::vector<TimedOperator> list;
  if (with_host_jobs) list = {{"curve", curve_all}, {"pipeline", pipeline_all}};
  for (const PolicyKind& kind : policy_kinds()) {
    if (!with_host_jobs && std::ranges::count(kNames<CacheAlgorithm>, kind.name) == 0) continue;
    const std::string policy(kind.name);
    list.push_back({"replay/" + policy, std::bind_front(replay_all, policy)});
  }
  return list;
}

/// Adds each workload on one backend, with the data that it will be prepared on.
void add(const std::string& backend, const std::vector<TimedOperator>& workloads,
         const DataSource& data, std::vector<Benchmark>& list) {
  for (const TimedOperator& timed : workloads) {
    const auto prepare = [=](Stream& stream) { return timed.prepare(stream, data()); };
    list.push_back({backend + "/" + timed.name, backend, prepare, data});
  }
}

std::vector<TimedOperator> all_named_for(const WorkloadShape& shape,
                                         std::vector<TimedOperator> workloads) {
  for (TimedOperator& timed : workloads) timed = named_for(shape, timed);
  return workloads;
}

std::vector<Benchmark> on_given_shape(const std::vector<std::string>& backends,
                                      const BenchOptions& options) {
  const WorkloadShape shape = read_shape(options.shape);
  const DataSource source = built_in_data(shape, options.stream, std::make_shared<LastDrawn>());
  std::vector<Benchmark> list;
  for (const std::string& backend : backends) {
    add(backend, all_named_for(shape, timed_operators()), source, list);
    add(backend, all_named_for(shape, timed_module_steps()), source, list);
  }
  return list;
}

std::vector<Benchmark> on_shapes(const std::vector<std::string>& backends,
                                 const StreamOptions& options) {
  const auto last = std::make_shared<LastDrawn>();
  const auto source = [&](const WorkloadShape& shape) {
    return built_in_data(shape, options, last);
  };
  std::vector<Benchmark> list;
  for (const std::string& backend : backends) {
    WorkloadShape shape = base_shape(backend);
    for (const auto& [timed, its_shape] : shaped_operators(shape, is_tuned(backend)))
      add(backend, {timed}, source(its_shape), list);
    shape.zipf = 1.05;
    WorkloadShape narrow = shape;
    narrow.dim = 32;
    add(backend, all_named_for(narrow, timed_module_steps()), source(narrow), list);
    shape.batch_size = std::min<std::int64_t>(shape.batch_size, 256);
    add(backend, timed_simulations(backend == kDefaultBackend), source(shape), list);
    if (backend != kDefaultBackend) continue;
    shape = {.tables = 26, .bag = 1, .zipf = 1.05, .batches = 8};
    add(backend, {{"import/csv", import_all}}, source(shape), list);
  }
  return list;
}

std::vector<Benchmark> on_trace(const std::vector<std::string>& backends,
                                const BenchOptions& options, std::vector<std::string>& notes) {
  const auto data = std::make_shared<WorkloadData>(
      read_workload(*options.trace, options.batches.value_or(WorkloadShape().batches), notes));
  const DataSource source = [data]() -> const WorkloadData& { return *data; };
  std::vector<Benchmark> list;
  for (const std::string& backend : backends) {
    if (options.backends.empty() && !is_tuned(backend)) {
      notes.push_back(backend + " is slow on a trace, so it is timed only if `backend` names it");
      continue;
    }
    add(backend, timed_operators(), source, list);
    add(backend, timed_simulations(backend == kDefaultBackend), source, list);
  }
  return list;
}

void keep_matching(const std::string& filter, std::vector<Benchmark>& list) {
  const auto matches = name_filter(filter);
  std::erase_if(list, [&](const Benchmark& one) { return !matches(one.name); });
  if (!list.empty()) return;
  throw Error("filter", in_quotes(filter) + " matches no benchmark",
              "`embsim bench --list` names them");
}

}  // namespace

std::function<bool(const std::string&)> name_filter(const std::string& filter) {
  try {
    return [pattern = std::regex(filter)](const std::string& name) {
      return std::regex_search(name, pattern);
    };
  } catch (const std::regex_error& error) {
    throw Error("filter",
                fmt::format("{} is not a regular expression: {}", in_quotes(filter), error.what()),
                "write it as in 'simd/tbe_forward.*fp16'");
  }
}

WorkloadShape read_shape(const std::vector<std::string>& settings) {
  WorkloadShape shape{.zipf = 1.05};
  const Fields fields{Field("tables", shape.tables, "").within(1, 4096),
                      Field("rows", shape.rows, "").within(1, 0x1p32),
                      Field("dim", shape.dim, "").within(1, kMaxDim),
                      {"dtype", shape.dtype, ""},
                      {"pooling", shape.pooling, ""},
                      Field("batch_size", shape.batch_size, "").within(1, 1e9),
                      Field("bag", shape.bag, "").within(1, 1e9),
                      Field("zipf", shape.zipf, "").within(0, 10),
                      Field("batches", shape.batches, "").within(1, 4096)};
  const Value given(Json(settings), {.name = "shape", .is_typed = true});
  for (const auto& [key, value] : given.entries()) {
    const Field& field = fields[choose(key, names_of(fields), "shape")];
    field.read(value, field.bounds);
  }
  const double ids =
      static_cast<double>(shape.batch_size * shape.bag) * shape.tables * shape.batches;
  if (ids * sizeof(Row) <= static_cast<double>(memory_limit())) return shape;
  throw Error("shape", "has more ids than the memory holds", "choose fewer or smaller batches");
}

std::vector<Benchmark> list_benchmarks(const BenchOptions& options,
                                       std::vector<std::string>& notes) {
  if (options.batches && (options.trace == nullptr || *options.batches < 1)) {
    throw Error("batches", "needs a trace, and a number of its batches from 1",
                "leave it out for 16");
  }
  if (options.trace != nullptr && !options.shape.empty())
    throw Error("shape", "is given beside a trace, which has its own", "leave out one of them");
  const std::vector<std::string> backends = choose_backends(options.backends, "timed", notes);
  std::vector<Benchmark> list = options.trace != nullptr ? on_trace(backends, options, notes)
                                : options.shape.empty()  ? on_shapes(backends, options.stream)
                                                         : on_given_shape(backends, options);
  keep_matching(options.filter, list);

  const auto runs_on = [&](std::string_view name) {
    return std::ranges::count(list, name, &Benchmark::backend) > 0;
  };
  if (options.trace == nullptr && options.shape.empty() &&
      (runs_on("plain") || runs_on("emulated"))) {
    notes.emplace_back("plain and emulated run on smaller tables and batches");
  }
  if (runs_on("emulated")) notes.emplace_back("the emulator's times say nothing of a GPU's");
  return list;
}

}  // namespace embsim
