#include <cstdio>
#include <exception>
#include <vector>

#include "reference/simd/operators.h"

// The default backend's forward as C functions, so that bridge.py can time it in the same process
// as FBGEMM's. A function that fails prints why, and returns null or false.

namespace {

using namespace embsim;

struct Tables {
  std::vector<Buffer<std::byte>> weights;
  std::vector<TableView> views;
};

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
    }
  });
  return made ? tables.release() : nullptr;
}

void embsim_free_tables(void* tables) { delete static_cast<Tables*>(tables); }

/// Sums bags into an fp32 output.
bool embsim_forward(const void* tables, int threads, const std::int64_t* indices,
                    const std::int64_t* offsets, std::int64_t batch_size, float* output) {
  static std::vector<std::unique_ptr<Stream>> streams;
  return succeeds([&] {
    while (std::ssize(streams) <= threads) {
      streams.push_back(simd::backend().make_stream({static_cast<int>(streams.size())}));
    }
    const auto& views = static_cast<const Tables*>(tables)->views;
    const BatchShape shape = BatchShape::fixed(static_cast<int>(views.size()), batch_size);
    const ForwardArgs args{
        views, {}, {shape, View(indices, offsets[shape.bags()]), View(offsets, shape.bags() + 1)}};
    tbe_forward(*streams[threads], args, View(output, forward_output_size(args)));
  });
}

}  // extern "C"
