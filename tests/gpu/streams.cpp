#include <algorithm>
#include <numeric>

#include "embsim/backends.h"
#include "embsim/embedding.h"
#include "embsim/postproc.h"
#include "gpu/backends.h"
#include "tests/support/support.h"

// These tests call CUDA's runtime themselves, so they are compiled for each GPU backend.
#ifdef EMBSIM_WITH_CUDART
#include <cuda_runtime_api.h>
#define BACKEND "cuda"
#else
#include "gpu/emulator/runtime.h"
#define BACKEND "emulated"
using namespace embsim::emulated;
#endif

namespace embsim {
namespace {

bool is_skipped() {
  if (std::ranges::count(test::backend_names(), BACKEND) != 0) return false;
  WARN("skipped: " BACKEND " does not run here");
  return true;
}

bool is_simulated() {
#ifdef EMBSIM_WITH_CUDART
  return cuda::device_name() == "PTX interpreter";
#else
  return true;
#endif
}

const Backend& backend() { return find_backend(BACKEND); }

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

TEST_CASE(BACKEND ": uploads do not wait for the stream, and their sources may be reused",
          "[stream]") {
  if (is_skipped()) return;
  const CallersStream own;
  const auto stream = backend().make_stream({.external = own.handle});
  constexpr std::int64_t kUploads = 40;
  constexpr std::int64_t kLength = 10'001;
  const Buffer<std::int32_t> all(backend(), kUploads * kLength);
  cudaEvent_t before = nullptr;
  cudaEventCreate(&before);
  cudaEventRecord(before, own.handle);
  for (std::int64_t first = 0; first < all.size(); first += kLength) {
    const std::vector<std::int32_t> part = counting_from(static_cast<std::int32_t>(first), kLength);
    stream->copy(part, all.view().subview(first, kLength));
  }
  // Without a GPU, work runs only once the host waits for it.
  if (is_simulated()) CHECK(cudaEventQuery(before) == cudaErrorNotReady);
  cudaEventDestroy(before);
  const bool is_right = all.to_host(*stream) == counting_from(0, all.size());
  CHECK(is_right);
}

TEST_CASE(BACKEND ": a copy may be larger than all of a stream's pinned memory", "[stream]") {
  if (is_skipped()) return;
  const CallersStream own;
  const auto stream = backend().make_stream({.external = own.handle});
  const std::vector<std::int32_t> values = counting_from(0, 17'000'001);
  const bool is_right = test::upload(*stream, values).to_host(*stream) == values;
  CHECK(is_right);
}

TEST_CASE(BACKEND ": a stream refuses a GPU that it cannot have", "[stream]") {
  if (is_skipped()) return;
  const CallersStream own;
  CHECK_NOTHROW(backend().make_stream({.device = 0, .external = own.handle}));
  CHECK_ERROR(backend().make_stream({.device = 999}), "device: is 999, but the last GPU");
  CHECK_ERROR(test::stream_on("simd", {.device = 0}), "device: is given, but the simd backend");
  CHECK_ERROR(test::stream_on("plain", {.external = own.handle}), "external: is given");
}

TEST_CASE(BACKEND ": a caller may capture a step on its own stream, and replay it on another",
          "[graph]") {
  if (is_skipped()) return;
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
}  // namespace embsim
