#include <algorithm>
#include <cstdio>
#include <exception>
#include <map>
#include <vector>

#include "core/names.h"
#include "reference/simd/operators.h"
#include "runtime/tables/kv/keyed_bags.h"
#include "runtime/tables/zch/collision_map.h"

// The default backend's operators as C functions, so that bridge.py can time them in the same
// process as FBGEMM's. A function that fails prints why, and returns null or false.

namespace {

using namespace embsim;

struct Tables {
  std::vector<Buffer<std::byte>> weights;
  std::vector<Buffer<float>> state;
  std::vector<TableView> views;
  std::vector<TrainedTable> trained;
};

Stream& stream_with(int threads) {
  static std::vector<std::unique_ptr<Stream>> streams;
  while (std::ssize(streams) <= threads) {
    streams.push_back(simd::backend().make_stream({static_cast<int>(streams.size())}));
  }
  return *streams[threads];
}

JaggedView batch_of(std::size_t features, const std::int64_t* indices, const std::int64_t* offsets,
                    std::int64_t batch_size) {
  const BatchShape shape = BatchShape::fixed(static_cast<int>(features), batch_size);
  return {shape, View(indices, offsets[shape.bags()]), View(offsets, shape.bags() + 1)};
}

/// The loop of `embsim_gather`, unrolled for its rows' size, since a loop over their lines costs up
/// to half of the speed.
template <int kLocality, int kBytes>
std::int64_t gather_of(const std::uint8_t* table, ConstRowIdView rows, int ahead) {
  const auto each_line = [&](Row row, const auto& visit) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int at = 0; at < kBytes; at += 64) visit(table + row * kBytes + at);
    if (kBytes % 64 != 0) visit(table + row * kBytes + kBytes - 1);
  };
  std::int64_t sum = 0;
  for (std::int64_t i = 0; i < rows.size(); ++i) {
    each_line(
        rows[std::min(i + ahead, rows.size() - 1)],
        [](const std::uint8_t* line)
            __attribute__((always_inline)) { __builtin_prefetch(line, 0, kLocality); });
    each_line(rows[i], [&](const std::uint8_t* line) { sum += *line; });
  }
  return sum;
}

/// Chooses the loop for the size of a row, which must be one that the grid has.
template <int kLocality>
std::int64_t gather(const TableView& table, ConstRowIdView rows, int ahead) {
  const std::map<int, decltype(&gather_of<kLocality, 1>)> loops{
      {20, gather_of<kLocality, 20>},   {36, gather_of<kLocality, 36>},
      {64, gather_of<kLocality, 64>},   {68, gather_of<kLocality, 68>},
      {128, gather_of<kLocality, 128>}, {132, gather_of<kLocality, 132>},
      {256, gather_of<kLocality, 256>}, {512, gather_of<kLocality, 512>}};
  return loops.at(table.stride() * size_of(table.weights.dtype()))(
      static_cast<const std::uint8_t*>(table.weights.data()), rows, ahead);
}

template <class Call>
bool succeeds(const Call& call) {
  try {
    call();
    return true;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return false;
  }
}

/// A new object that Python must free, or null if `make` fails.
template <class Make>
void* made(const Make& make) {
  decltype(make()) object;
  succeeds([&] { object = make(); });
  return object.release();
}

}  // namespace

extern "C" {

/// Copies `count` tables that lie end to end into the backend's own memory. Below 16 bits, they are
/// quantised.
void* embsim_make_tables(const std::byte* weights, int count, std::int64_t rows, int dim,
                         int bits) {
  const DType dtype = bits == 32 ? DType::fp32 : bits == 16 ? DType::fp16 : DType::uint8;
  const RowFormat format{bits};
  const std::int64_t size = rows * (bits < 16 ? format.row_bytes(dim) : dim);
  const std::int64_t bytes = size * size_of(dtype);
  return made([&] {
    auto tables = std::make_unique<Tables>();
    Stream& stream = stream_with(0);
    for (int t = 0; t < count; ++t) {
      auto& table = tables->weights.emplace_back(stream.backend());
      table.assign(stream, {weights + t * bytes, bytes});
      tables->views.push_back({{table.data(), size, dtype}, dim, format});
      const View<float> state = tables->state.emplace_back(stream.backend(), rows).view();
      stream.fill(state, 0);
      tables->trained.push_back({{table.data(), size, dtype}, dim, state});
    }
    return tables;
  });
}

void embsim_free_tables(Tables* tables) { delete tables; }

/// Sums bags into an fp32 output.
bool embsim_forward(const Tables* tables, int threads, const std::int64_t* indices,
                    const std::int64_t* offsets, std::int64_t batch_size, float* output) {
  return succeeds([&] {
    const ForwardArgs args{
        tables->views, {}, batch_of(tables->views.size(), indices, offsets, batch_size)};
    tbe_forward(stream_with(threads), args, View(output, forward_output_size(args)));
  });
}

/// One step of row-wise Adagrad, with its default settings.
bool embsim_backward(const Tables* tables, int threads, const std::int64_t* indices,
                     const std::int64_t* offsets, std::int64_t batch_size, const float* grad) {
  return succeeds([&] {
    const JaggedView batch = batch_of(tables->views.size(), indices, offsets, batch_size);
    tbe_backward(stream_with(threads),
                 {.tables = tables->trained,
                  .batch = batch,
                  .grad_output = View(grad, forward_output_size({tables->views, {}, batch})),
                  .optimizer = {.type = OptimizerType::exact_row_wise_adagrad}});
  });
}

/// Only reads a byte from each line of each row, `ahead` rows after asking for it, and returns
/// their sum.
std::int64_t embsim_gather(const Tables* tables, int threads, const std::int64_t* indices,
                           std::int64_t per_table, int ahead, bool to_l2) {
  const auto& views = tables->views;
  std::int64_t sum = 0;
#pragma omp parallel for num_threads(threads) reduction(+ : sum)
  for (std::size_t t = 0; t < views.size(); ++t) {
    const View rows(indices + t * per_table, per_table);
    sum += to_l2 ? gather<2>(views[t], rows, ahead) : gather<3>(views[t], rows, ahead);
  }
  return sum;
}

/// One resident key-value table, with room for so many fp32 rows.
void* embsim_make_keyed(std::int64_t rows, int dim) {
  return made([&] {
    Stream& stream = stream_with(0);
    auto bags = std::make_unique<KeyedBags>(
        stream.backend(), make_resident_rows(stream, {{Buckets::over(0, 1)}, {dim}, {{0}, 1}}),
        std::vector{0}, Pooling::sum);
    bags->rows().reserve(stream, rows);
    return bags;
  });
}

void embsim_free_keyed(KeyedBags* bags) { delete bags; }

bool embsim_keyed_forward(KeyedBags* bags, int threads, const std::int64_t* keys,
                          const std::int64_t* offsets, std::int64_t batch_size, float* output) {
  return succeeds([&] {
    const JaggedView batch = batch_of(1, keys, offsets, batch_size);
    bags->forward(stream_with(threads), batch, View(output, bags->output_size(batch)), 1);
  });
}

void* embsim_make_mch(std::int64_t slots, const char* policy, int interval) {
  return made([&] {
    return make_collision_map(
        stream_with(0),
        {Module::mch, slots, {.mch = {parse_name<MchPolicy>(policy, "policy"), interval}}});
  });
}

void embsim_free_mch(CollisionMap* map) { delete map; }

/// Learns from the ids, and then remaps them.
bool embsim_remap(CollisionMap* map, int threads, const std::int64_t* ids, std::int64_t count,
                  std::int64_t* rows) {
  return succeeds([&] {
    std::vector<std::uint8_t> owned(count);
    map->learn(stream_with(threads), {ids, count}, 0);
    map->find(stream_with(threads), {ids, count}, {rows, count}, owned);
  });
}

}  // extern "C"
