#include <numeric>

#include "embsim/embedding.h"
#include "embsim/postproc.h"
#include "gpu/backends.h"
#include "gpu/kernels/stream.h"
#include "tests/support/catch.h"
#include "tests/support/support.h"

namespace embsim::emulated {
namespace {

/// A stream of the caller's own.
struct CallersStream {
  CallersStream() { cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking); }
  CallersStream(const CallersStream&) = delete;
  CallersStream& operator=(const CallersStream&) = delete;
  ~CallersStream() { cudaStreamDestroy(handle); }

  cudaStream_t handle = nullptr;
};

std::vector<std::int32_t> counting_from(std::int32_t first, std::int64_t size) {
  std::vector<std::int32_t> values(size);
  std::iota(values.begin(), values.end(), first);
  return values;
}

TEST_CASE("uploads do not wait for the stream, and their sources may be reused", "[stream]") {
  GpuStream stream(backend(), {});
  constexpr std::int64_t kUploads = 40;
  constexpr std::int64_t kLength = 10'001;
  const Buffer<std::int32_t> all(backend(), kUploads * kLength);
  bool has_run = false;
  cudaLaunchHostFunc(
      stream.handle(), [](void* flag) { *static_cast<bool*>(flag) = true; }, &has_run);
  for (std::int64_t first = 0; first < all.size(); first += kLength) {
    const std::vector<std::int32_t> part = counting_from(static_cast<std::int32_t>(first), kLength);
    stream.copy(part, all.view().subview(first, kLength));
  }
  CHECK(!has_run);
  const bool is_right = all.to_host(stream) == counting_from(0, all.size());
  CHECK(is_right);
}

TEST_CASE("a copy may be larger than all of a stream's pinned memory", "[stream]") {
  GpuStream stream(backend(), {});
  const std::vector<std::int32_t> values = counting_from(0, 17'000'001);
  const bool is_right = test::upload(stream, values).to_host(stream) == values;
  CHECK(is_right);
}

TEST_CASE("a stream refuses a GPU that it cannot have", "[stream]") {
  const CallersStream own;
  CHECK_NOTHROW(backend().make_stream({.device = 0, .external = own.handle}));
  CHECK_ERROR(backend().make_stream({.device = 1}), "device: is 1, but the last GPU");
  CHECK_ERROR(test::stream_on("simd", {.device = 0}), "device: is given, but the simd backend");
  CHECK_ERROR(test::stream_on("plain", {.external = own.handle}), "external: is given");
}

TEST_CASE("a caller may capture a step on its own stream, and replay it on another", "[graph]") {
  const auto train = [](bool replays) {
    const CallersStream own;
    const CallersStream other;
    const auto stream = backend().make_stream({.external = own.handle});
    TableBatchedEmbedding module(*stream, {.tables = {{"a", 100, 4, DType::fp16}},
                                           .optimizer = {.type = OptimizerType::adam},
                                           .cache = {.sets = 1}});
    BackendBatch batch(backend());
    batch.assign(*stream, {BatchShape::fixed(1, 2), {1, 2, 3, 2}, {0, 1, 4}});
    const Buffer<float> output(backend(), 8);
    const auto step = [&] {
      module.forward(*stream, batch.view(), output.view());
      module.backward(*stream, output.view());
    };
    step();

    cudaGraph_t graph = nullptr;
    cudaGraphExec_t instance = nullptr;
    if (replays) {
      cudaStreamBeginCapture(own.handle, cudaStreamCaptureModeThreadLocal);
      step();
      REQUIRE(cudaStreamEndCapture(own.handle, &graph) == cudaSuccess);
      cudaGraphInstantiate(&instance, graph, 0);
      cudaGraphDestroy(graph);
    }
    stream->synchronize();
    for (const float learning_rate : {0.1F, 0.2F, 0.3F}) {
      module.set_learning_rate(learning_rate);
      replays ? static_cast<void>(cudaGraphLaunch(instance, other.handle)) : step();
    }
    CHECK(module.step() == 4);
    if (replays) cudaGraphExecDestroy(instance);
    step();
    return output.to_host(*stream);
  };
  CHECK(train(true) == train(false));
}

}  // namespace
}  // namespace embsim::emulated
