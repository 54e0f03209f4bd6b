#include <cstdio>
#include <exception>
#include <vector>

#include "reference/simd/operators.h"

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

JaggedView batch_of(const Tables& tables, const std::int64_t* indices, const std::int64_t* offsets,
                    std::int64_t batch_size) {
  const BatchShape shape = BatchShape::fixed(static_cast<int>(tables.views.size()), batch_size);
  return {shape, View(indices, offsets[shape.bags()]), View(offsets, shape.bags() + 1)};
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

}  // namespace

extern "C" {

/// Copies `count` tables that lie end to end into the backend's own memory.
void* embsim_make_tables(const std::byte* weights, int count, std::int64_t rows, int dim,
                         bool half) {
  auto tables = std::make_unique<Tables>();
  const DType dtype = half ? DType::fp16 : DType::fp32;
  const std::int64_t bytes = rows * dim * size_of(dtype);
  const bool made = succeeds([&] {
    const auto stream = simd::backend().make_stream({});
    for (int t = 0; t < count; ++t) {
      auto& table = tables->weights.emplace_back(stream->backend());
      table.assign(*stream, {weights + t * bytes, bytes});
      tables->views.push_back({{table.data(), rows * dim, dtype}, dim});
      const View<float> state = tables->state.emplace_back(stream->backend(), rows).view();
      stream->fill(state, 0);
      tables->trained.push_back({{table.data(), rows * dim, dtype}, dim, state});
    }
  });
  return made ? tables.release() : nullptr;
}

void embsim_free_tables(void* tables) { delete static_cast<Tables*>(tables); }

/// Sums bags into an fp32 output.
bool embsim_forward(const void* tables, int threads, const std::int64_t* indices,
                    const std::int64_t* offsets, std::int64_t batch_size, float* output) {
  const auto& all = *static_cast<const Tables*>(tables);
  return succeeds([&] {
    const ForwardArgs args{all.views, {}, batch_of(all, indices, offsets, batch_size)};
    tbe_forward(stream_with(threads), args, View(output, forward_output_size(args)));
  });
}

/// One step of row-wise Adagrad, with its default settings.
bool embsim_backward(const void* tables, int threads, const std::int64_t* indices,
                     const std::int64_t* offsets, std::int64_t batch_size, const float* grad) {
  const auto& all = *static_cast<const Tables*>(tables);
  return succeeds([&] {
    const JaggedView batch = batch_of(all, indices, offsets, batch_size);
    tbe_backward(stream_with(threads),
                 {.tables = all.trained,
                  .batch = batch,
                  .grad_output = View(grad, forward_output_size({all.views, {}, batch})),
                  .optimizer = {.type = OptimizerType::exact_row_wise_adagrad}});
  });
}

}  // extern "C"
