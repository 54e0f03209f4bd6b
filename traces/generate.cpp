#include <algorithm>
#include <array>

#include "core/names.h"
#include "core/text.h"
#include "core/zipf.h"
#include "embsim/trace_generate.h"
#include "traces/format.h"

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

void require_between(const char* option, std::int64_t value, std::int64_t low, std::int64_t high) {
  if (value >= low && value <= high) return;
  throw Error(option, formatted("{} is out of range", value),
              formatted("give a number from {} to {}", with_commas(low), with_commas(high)));
}

std::vector<TableShape> table_shapes(const GenerateOptions& options) {
  if (options.rows) require_between("--rows", *options.rows, 1, trace_format::kMaxRows);
  if (options.preset.empty()) {
    const int tables = options.tables.value_or(8);
    const TableShape shape{options.rows.value_or(1'000'000), options.pooling.value_or(20)};
    require_between("--tables", tables, 1, trace_format::kMaxFeatures);
    require_between("--pooling", shape.pooling, 0, trace_format::kMaxPerBatch);
    return {static_cast<std::size_t>(tables), shape};
  }

  choose(options.preset, std::array<std::string_view, 1>{"mlperf-dlrm-v2"}, "--preset");
  if (options.tables || options.pooling) {
    throw Error("--preset", "sets the tables and their bag lengths",
                "leave out --tables and --pooling; --rows caps the heights");
  }
  std::vector<TableShape> shapes(kMlperfDlrmV2.begin(), kMlperfDlrmV2.end());
  for (TableShape& shape : shapes)
    shape.rows = std::min(shape.rows, options.rows.value_or(shape.rows));
  return shapes;
}

void require_options(const GenerateOptions& options, const std::vector<TableShape>& shapes) {
  std::int64_t per_sample = 0;
  for (const TableShape& shape : shapes) per_sample += std::max<std::int64_t>(1, shape.pooling);
  require_between("--batch-size", options.batch_size, 1,
                  trace_format::kMaxPerBatch / std::max<std::int64_t>(1, per_sample));
  require_between("--batches", options.batches, 1, trace_format::kMaxPerBatch);
  require_between("--vbe-ranks", options.vbe_ranks, 0,
                  std::min<std::int64_t>(options.batch_size, trace_format::kMaxRanks));
  if (!(options.zipf >= 0 && options.zipf <= 100)) {
    throw Error("--zipf", formatted("{} is out of range", options.zipf),
                "give an exponent from 0, which is uniform, to 100; 1.05 is typical");
  }
}

BatchShape draw_shape(const GenerateOptions& options, int features, Random& random) {
  const int ranks = options.vbe_ranks;
  if (ranks == 0) return BatchShape::fixed(features, options.batch_size);
  std::vector<std::vector<std::int64_t>> sizes(features);
  for (auto& feature : sizes) {
    for (int rank = 0; rank < ranks; ++rank) {
      feature.push_back(random.between(1, (options.batch_size + ranks - 1 - rank) / ranks));
    }
  }
  return BatchShape::variable(sizes);
}

}  // namespace

void generate_trace(const GenerateOptions& options, const std::filesystem::path& output) {
  const std::vector<TableShape> shapes = table_shapes(options);
  require_options(options, shapes);
  const auto features = static_cast<int>(shapes.size());

  TraceSchema schema{.vbe_ranks = options.vbe_ranks, .has_weights = options.weighted};
  std::vector<ZipfRows> popularity;
  for (int f = 0; f < features; ++f) {
    const std::string name = formatted("t{}", f);
    schema.tables.push_back({name, shapes[f].rows, options.dim, options.dtype});
    schema.features.push_back({name, f});
    popularity.emplace_back(shapes[f].rows, options.zipf);
  }

  TraceWriter writer(output, schema);
  Random random(options.seed, 0);
  Random weights(options.seed, 1);  // Its own, so that adding weights leaves the ids as they were.
  TraceBatch batch{.samples = options.batch_size};
  JaggedBatch& sparse = batch.sparse;
  for (std::int64_t b = 0; b < options.batches; ++b) {
    sparse.shape = draw_shape(options, features, random);
    sparse.indices.clear();
    sparse.offsets.assign(1, 0);
    for (int f = 0; f < features; ++f) {
      for (auto bag = sparse.shape.first_bag(f); bag < sparse.shape.first_bag(f + 1); ++bag) {
        for (auto i = shapes[f].pooling; i > 0; --i)
          sparse.indices.push_back(popularity[f](random));
        sparse.offsets.push_back(std::ssize(sparse.indices));
      }
    }
    sparse.per_sample_weights.resize(options.weighted ? sparse.indices.size() : 0);
    for (float& weight : sparse.per_sample_weights) weight = static_cast<float>(weights.uniform());
    writer.append(batch);
    if (options.progress) {
      options.progress(static_cast<double>(b + 1) / static_cast<double>(options.batches));
    }
  }
  writer.finish();
}

}  // namespace embsim
