#include <algorithm>
#include <array>

#include "core/base/fields.h"
#include "core/base/ratio.h"
#include "core/base/text.h"
#include "core/names.h"
#include "embsim/trace_generate.h"
#include "traces/format.h"
#include "traces/id_streams.h"

namespace embsim {
namespace {

struct TableShape {
  std::int64_t rows;
  std::int64_t pooling;
};

/// The heights and bag lengths of MLPerf's DLRMv2, as given by facebookresearch/dlrm.
// clang-format off
constexpr std::array<TableShape, 26> kMlperfDlrmV2{{
    {40000000, 3}, {39060, 2},     {17295, 1},      {7424, 2},    {20265, 6},   {3, 1},
    {7122, 1},     {1543, 1},      {63, 1},         {40000000, 7}, {3067956, 3}, {405282, 8},
    {10, 1},       {2209, 6},      {11938, 9},      {155, 5},     {4, 1},       {976, 1},
    {14, 1},       {40000000, 12}, {40000000, 100}, {40000000, 27}, {590152, 10}, {12973, 3},
    {108, 1},      {36, 1}}};
// clang-format on

struct ReusePreset {
  std::string_view name;
  std::int64_t pooling;
  ReuseShares shares;
};

/// From the first entry of each year's locality statistics in Meta's
/// facebookresearch/dlrm_datasets.
constexpr std::array<ReusePreset, 2> kMeta{{{"meta-2021",
                                             16,
                                             {.069, .044, .068, .101, .121, .104, .073, .058, .052,
                                              .050, .049, .048, .048, .043, .031, .023, .019}},
                                            {"meta-2022",
                                             14,
                                             {.027, .023, .040, .068, .105, .120, .099, .070, .059,
                                              .054, .040, .072, .064, .047, .021, .017, .076}}}};

const ReusePreset* reuse_preset(const GenerateOptions& options) {
  const auto* found = std::ranges::find(kMeta, options.preset, &ReusePreset::name);
  return found == kMeta.end() ? nullptr : found;
}

constexpr std::array kPresets{std::string_view("mlperf-dlrm-v2"), kMeta[0].name, kMeta[1].name};

void require_between(const char* option, std::int64_t value, std::int64_t low, std::int64_t high) {
  if (value >= low && value <= high) return;
  throw Error(option, fmt::format("{} is out of range", value),
              fmt::format("give a number from {} to {}", with_commas(low), with_commas(high)));
}

std::vector<TableShape> table_shapes(const GenerateOptions& options) {
  require_bounds(options);
  if (options.preset.empty()) {
    const int tables = options.tables.value_or(8);
    const TableShape shape{options.rows.value_or(1'000'000), options.pooling.value_or(20)};
    return {static_cast<std::size_t>(tables), shape};
  }

  choose(options.preset, kPresets, "preset");
  if (const ReusePreset* preset = reuse_preset(options)) {
    if (options.tables.value_or(1) != 1 || options.zipf != 0 || options.drift != 0 ||
        options.new_ids != 0 || options.vbe_ranks != 0) {
      throw Error("preset", "makes one table, and sets how its ids are reused",
                  "leave out `tables`, `zipf`, `drift`, `new_ids` and `vbe_ranks`");
    }
    const TableShape shape{options.rows.value_or(0), options.pooling.value_or(preset->pooling)};
    require_between("pooling", shape.pooling, 1, trace_format::kMaxPerBatch);
    return {shape};
  }
  if (options.tables || options.pooling) {
    throw Error("preset", "sets the tables and their bag lengths",
                "leave out `tables` and `pooling`; `rows` caps the heights");
  }
  std::vector<TableShape> shapes(kMlperfDlrmV2.begin(), kMlperfDlrmV2.end());
  for (TableShape& shape : shapes)
    shape.rows = std::min(shape.rows, options.rows.value_or(shape.rows));
  return shapes;
}

void require_options(const GenerateOptions& options, const std::vector<TableShape>& shapes) {
  std::int64_t per_sample = 0;
  for (const TableShape& shape : shapes) per_sample += std::max<std::int64_t>(1, shape.pooling);
  require_between("batch_size", options.batch_size, 1,
                  trace_format::kMaxPerBatch / std::max<std::int64_t>(1, per_sample));
  require_between("vbe_ranks", options.vbe_ranks, 0,
                  std::min<std::int64_t>(options.batch_size, trace_format::kMaxRanks));
}

/// Fits a preset's ids to the trace's length, and gives the table a height if it has none.
FittedIds fit_ids(const ReusePreset& preset, std::int64_t lookups, std::uint64_t seed,
                  TableSpec& table, GenerateResult& result) {
  constexpr std::int64_t kLongEnough = 4'000'000;
  FittedIds ids(preset.shares, lookups, Random(seed, 2).next());
  if (table.rows == 0) {
    table.rows = ids.distinct_ids();
    table.rows_inferred = true;
  }
  require_between("rows", table.rows, ids.distinct_ids(), trace_format::kMaxRows);
  if (lookups < kLongEnough) {
    result.warnings.push_back(fmt::format(
        "{} may be too few for the most popular ids of {}: a bin's share is off by up to {:.3f}; "
        "4,000,000 are enough",
        pluralize(lookups, "lookup"), preset.name, ids.misfit()));
  }
  return ids;
}

BatchShape draw_shape(const GenerateOptions& options, int features, Random& random) {
  const int ranks = options.vbe_ranks;
  std::vector<std::int64_t> sizes;
  for (std::int64_t i = 0; i < std::int64_t{features} * ranks; ++i)
    sizes.push_back(random.between(1, (options.batch_size + ranks - 1 - i % ranks) / ranks));
  return trace_format::shape_of(features, options.batch_size, sizes);
}

}  // namespace

GenerateResult generate_trace(const GenerateOptions& options, const std::filesystem::path& output) {
  const std::vector<TableShape> shapes = table_shapes(options);
  require_options(options, shapes);
  const auto features = static_cast<int>(shapes.size());

  TraceSchema schema{.vbe_ranks = options.vbe_ranks, .has_weights = options.weighted};
  std::vector<ChangingIds> changing;
  for (int f = 0; f < features; ++f) {
    const std::string name = fmt::format("t{}", f);
    schema.tables.push_back({name, shapes[f].rows, options.dim, options.dtype});
    schema.features.push_back({name, f});
    if (options.new_ids > 0) schema.tables.back().ids = IdMode::modulo;
    changing.emplace_back(std::max<std::int64_t>(1, shapes[f].rows), options.zipf, options.drift,
                          options.new_ids, Random(options.seed, 3 + f).next());
  }
  GenerateResult result;
  std::optional<FittedIds> fitted;
  if (const ReusePreset* preset = reuse_preset(options)) {
    fitted = fit_ids(*preset, options.batches * options.batch_size * shapes[0].pooling,
                     options.seed, schema.tables[0], result);
  }
  std::int64_t lookups = 0;

  TraceWriter writer(output, schema, options.overwrite);
  Random random(options.seed, 0);
  Random weights(options.seed, 1);  // A second stream, so that weights do not change the ids.
  TraceBatch batch{.samples = options.batch_size};
  JaggedBatch& sparse = batch.sparse;
  for (std::int64_t b = 0; b < options.batches; ++b) {
    sparse.shape = draw_shape(options, features, random);
    sparse.indices.clear();
    sparse.offsets.assign(1, 0);
    for (int f = 0; f < features; ++f) {
      for (auto bag = sparse.shape.first_bag(f); bag < sparse.shape.first_bag(f + 1); ++bag) {
        for (auto i = shapes[f].pooling; i > 0; --i) {
          sparse.indices.push_back(fitted ? (*fitted)(lookups++, schema.tables[f].rows)
                                          : changing[f](random, b));
        }
        sparse.offsets.push_back(std::ssize(sparse.indices));
      }
    }
    sparse.per_sample_weights.resize(options.weighted ? sparse.indices.size() : 0);
    for (float& weight : sparse.per_sample_weights) weight = static_cast<float>(weights.uniform());
    writer.append(batch);
    if (options.progress) options.progress(ratio(b + 1, options.batches));
  }
  writer.finish();
  return result;
}

Fields fields_of(GenerateOptions& options) {
  const auto set_dtype = [&](const Value& given) {
    options.dtype = parse_float_dtype(given.text(), given.place());
  };
  return {
      Field("preset", options.preset,
            "MLPerf's tables, or one table whose ids are reused as in Meta's data")
          .among(kPresets),
      Field("tables", options.tables, "how many tables; by default 8")
          .within(1, trace_format::kMaxFeatures),
      Field("rows", options.rows, "the tables' height, by default 1000000; for MLPerf, a cap on it")
          .within(1, trace_format::kMaxRows),
      Field("pooling", options.pooling, "the ids in each bag; by default 20")
          .within(0, trace_format::kMaxPerBatch),
      {"dim", options.dim, "the tables' width"},
      Field::through("dtype", options.dtype, set_dtype, "the type of their rows")
          .among(std::span(kNames<DType>).first(3)),
      {"batch_size", options.batch_size, "the samples in a batch"},
      Field("batches", options.batches, "how many batches").within(1, trace_format::kMaxPerBatch),
      Field("zipf", options.zipf,
            "the exponent of the ids' popularity: 0 is uniform, and 1.05 is typical")
          .within(0, 100),
      Field("drift", options.drift,
            "the share of the ids that change their popularity in each batch")
          .within(0, 1),
      Field("new_ids", options.new_ids,
            "the share of the ids that give way to unseen ones in each batch")
          .within(0, 1),
      {"vbe_ranks", options.vbe_ranks, "vary each feature's batch size on each of so many ranks"},
      {"weighted", options.weighted, "add per-sample weights"}};
}

}  // namespace embsim
