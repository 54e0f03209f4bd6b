#include "check/timing/workloads.h"

#include <algorithm>
#include <memory>

#include "check/registry.h"
#include "core/base/text.h"
#include "core/base/threads.h"
#include "core/base/zipf.h"
#include "core/names.h"

namespace embsim {
namespace {

/// Draws `count` ids in runs that each have a seed of their own, so the threads change no id.
std::vector<Row> draw_in_parallel(const ZipfRows& popularity, std::int64_t count,
                                  std::uint64_t seed, int threads) {
  constexpr std::int64_t kRun = 1 << 12;
  std::vector<Row> ids(count);
  run_tasks(ceil_div(count, kRun), threads, [&](std::int64_t run) {
    Random random(seed, run);
    for (std::int64_t i = run * kRun; i < std::min(count, (run + 1) * kRun); ++i)
      ids[i] = popularity(random);
  });
  return ids;
}

}  // namespace

std::vector<std::int64_t> WorkloadData::rows_by_feature() const {
  std::vector<std::int64_t> rows;
  for (const int table : feature_table_map) rows.push_back(tables[table].rows);
  return rows;
}

double WorkloadData::lookups() const {
  std::size_t total = 0;
  for (const JaggedBatch& batch : batches) total += batch.indices.size();
  return static_cast<double>(total) / static_cast<double>(batches.size());
}

double WorkloadData::batch_bytes() const {
  std::size_t total = 0;
  for (const JaggedBatch& batch : batches) {
    total +=
        8 * (batch.indices.size() + batch.offsets.size()) + 4 * batch.per_sample_weights.size();
  }
  return static_cast<double>(total) / static_cast<double>(batches.size());
}

double WorkloadData::row_bytes(
    const std::function<std::int64_t(const TableSpec&)>& bytes_of) const {
  std::int64_t total = 0;
  for (int t = 0; t < std::ssize(tables); ++t) {
    const std::int64_t bytes = bytes_of(tables[t]);
    for (const JaggedBatch& batch : batches) {
      std::vector<bool> seen(tables[t].rows);
      for (int f = 0; f < std::ssize(feature_table_map); ++f) {
        if (feature_table_map[f] != t) continue;
        for (const Row row : batch.indices_of(f)) {
          if (row == kPruned || seen[row]) continue;
          total += bytes;
          seen[row] = true;
        }
      }
    }
  }
  return static_cast<double>(total) / static_cast<double>(batches.size());
}

WorkloadData generate_workload(const WorkloadShape& shape, std::uint64_t seed, int threads) {
  WorkloadData data;
  for (int t = 0; t < shape.tables; ++t) {
    data.tables.push_back(
        {fmt::format("t{}", t), shape.rows, shape.dim, shape.dtype, shape.pooling});
    data.feature_table_map.push_back(t);
  }
  JaggedBatch batch{BatchShape::fixed(shape.tables, shape.batch_size)};
  for (std::int64_t bag = 1; bag <= batch.shape.bags(); ++bag)
    batch.offsets.push_back(bag * shape.bag);
  batch.indices.resize(batch.offsets.back());

  const ZipfRows popularity(shape.rows, shape.zipf);
  Random random(seed);
  for (int b = 0; b < shape.batches; ++b) {
    for (Row& row : batch.indices) row = popularity(random);
    data.batches.push_back(batch);
  }
  // Every copy of the function goes on from the last draw of any of them.
  data.draw_ids = [popularity, count = std::ssize(batch.indices), threads = thread_count(threads),
                   seeds = std::make_shared<Random>(random)] {
    return draw_in_parallel(popularity, count, seeds->next(), threads);
  };
  return data;
}

TimedOperator named_for(const WorkloadShape& shape, TimedOperator timed) {
  if (timed.shapes.has_rows)
    timed.name +=
        fmt::format("/{}/{}/dim:{}", name_of(shape.pooling), name_of(shape.dtype), shape.dim);
  timed.name += fmt::format("/bag:{}/zipf:{}", shape.bag, shape.zipf);
  if (timed.shapes.remembers_ids) timed.name += "/fresh";
  return timed;
}

std::vector<std::pair<TimedOperator, WorkloadShape>> shaped_operators(const WorkloadShape& base,
                                                                      bool thorough) {
  std::vector<std::pair<TimedOperator, WorkloadShape>> list;
  for (const double zipf : {1.05, 0.0}) {
    for (const TimedOperator& timed : timed_operators()) {
      const TimedShapes wanted = thorough ? timed.shapes : TimedShapes();
      if (zipf == 0 && !wanted.uniform_ids) continue;
      WorkloadShape shape = base;
      shape.zipf = zipf;
      const auto add = [&](DType dtype, int dim) {
        shape.dtype = dtype;
        shape.dim = dim;
        list.emplace_back(named_for(shape, timed), shape);
      };
      add(DType::fp32, 32);
      if (wanted.wide_rows) add(DType::fp32, 128);
      if (wanted.fp16) add(DType::fp16, 32);
      if (wanted.fp16) add(DType::fp16, 128);
      if (!wanted.single_ids) continue;
      // The same number of lookups, each with an output row of its own.
      shape.batch_size *= std::exchange(shape.bag, 1);
      add(DType::fp32, 128);
      shape.pooling = Pooling::none;
      add(DType::fp32, 128);
    }
  }
  return list;
}

double copy_rate(Stream& stream, std::int64_t bytes) {
  const Buffer<std::byte> from(stream.backend(), bytes);
  const Buffer<std::byte> to(stream.backend(), bytes);
  stream.fill(from.view(), 1);
  double best = 0;
  for (int copy = 0; copy < 7; ++copy) {
    const double seconds = stream.time([&] { stream.copy(from.view(), to.view()); });
    best = std::max(best, 2 * static_cast<double>(bytes) / seconds);
  }
  return best;
}

}  // namespace embsim
