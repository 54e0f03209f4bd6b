#include <cuda_runtime_api.h>

#include <fstream>
#include <numeric>
#include <set>

#include "core/base/files.h"
#include "core/base/text.h"
#include "embsim/ptx.h"
#include "tests/ptx/kernels.h"
#include "tests/support/support.h"

// What the interpreter finds and counts, through CUDA's own API.

namespace embsim::ptx {
namespace {

void check_says(const std::string& message, const std::vector<std::string>& parts) {
  for (const std::string& part : parts) {
    CAPTURE(message, part);
    CHECK(message.find(part) != std::string::npos);
  }
}

void require_none(const std::string& message) {
  CAPTURE(message);
  REQUIRE(message.empty());
}

std::string message_of(cudaError_t status) {
  cudaGetLastError();
  return status == cudaSuccess ? "" : cudaGetErrorString(status);
}

/// The array that planted.cu describes, and two streams.
struct Planted {
  Planted() {
    std::vector<int> first(kUnwritten);
    std::iota(first.begin(), first.begin() + kZeros, 0);
    cudaMalloc(&values, kEnd * sizeof(int));
    cudaMemcpy(values, first.data(), kUnwritten * sizeof(int), cudaMemcpyDefault);
    for (cudaStream_t* one : {&stream, &other})
      cudaStreamCreateWithFlags(one, cudaStreamNonBlocking);
  }
  Planted(const Planted&) = delete;
  Planted& operator=(const Planted&) = delete;
  ~Planted() {
    for (cudaStream_t one : {stream, other}) cudaStreamDestroy(one);
    cudaFree(values);
  }

  void launch(const std::string& kernel, bool bug = false, cudaStream_t on = nullptr) {
    void* arguments[]{static_cast<void*>(&values), &bug};
    const void* function = (kPlanted.contains(kernel) ? kPlanted : kWithLibraries).at(kernel);
    require_none(message_of(cudaLaunchKernel(function, 3, kThreads, arguments,
                                             kThreads * sizeof(int), on == nullptr ? stream : on)));
  }
  static std::string fault() { return message_of(cudaDeviceSynchronize()); }
  std::vector<int> read() const {
    require_none(fault());
    std::vector<int> result(kUnwritten);
    cudaMemcpy(result.data(), values, kUnwritten * sizeof(int), cudaMemcpyDefault);
    return result;
  }

  void* values = nullptr;
  cudaStream_t stream = nullptr, other = nullptr;
};

/// The line of a test's source that ends in a comment with this mark.
std::string marked_line(const std::string& mark, const std::string& file = "planted.cu") {
  std::ifstream source(test::source_file("ptx/" + file));
  int number = 1;
  for (std::string line; std::getline(source, line) && !line.ends_with("// " + mark);) ++number;
  return fmt::format("{}:{}", file, number);
}

TEST_CASE("each planted bug is found with its line, and no right kernel is blamed", "[ptx]") {
  const auto [kernel, complaint, at, value] = GENERATE(table<std::string, std::string, int, int>({
      {"past_end", "writes 4 bytes out of bounds, at byte 1,280 of device allocation", 0, 0},
      {"before_start", "reads 4 bytes out of bounds, at byte -4 of", 1, 0},
      {"past_shared", "at byte 256 of the shared variable staged, which has 256 bytes", 65, 129},
      {"past_local", "out of bounds, at byte 64 of the thread's local memory", 21, 5},
      {"misaligned", "16 bytes that are misaligned, at byte 20", 0, 7},
      {"unwritten_global", "reads 4 bytes of uninitialised memory", 0, 1},
      {"unwritten_shared", "stores a value that comes from a load of uninitialised", 2, 6},
      {"no_barrier", "of the shared variable staged, in a race", 0, 63},
      {"no_syncwarp", "of the same block, which reads there", 0, 1},
      {"half_syncwarp", "in a race", 0, 8},
      {"plain_insert", "in a race with thread 0 of block", 195, 0},
      {"no_fence", "in a race with thread 0 of block", 1, 6},
      {"group_signal", "in a race", 9, 3},
      {"late_reset", "in a race", 0, 64},
      {"absent_lane", "a shuffle with a lane that takes no part", 0, 496},
      {"wrong_mask", "lanes 0x55555555 wait with the mask 0xffffffff", 0, 0x55555555},
      {"two_barriers", "while other threads wait at the one at", 40, 40},
      {"lock_kept", "waits forever", 0, 192},
      {"traps", "block 1, thread 6", 0, 0},
      {"asserts", "values[me()] + bug < kZeros", 0, 0},
      {"past_dynamic", "at byte 256 of dynamic shared memory, which has 256 bytes", 64, 127},
      {"stale_guess", "in a race", kZeros, 384},
      {"early_arrival", "of the shared variable staged, in a race", 32, 31},
      {"own_barrier", "of the shared variable staged, in a race", 0, 16},
      {"wrong_count", "waits forever at barrier 3, which only 64 of its 96 threads", 0, 1},
      {"half_pairs", "in a race", kZeros, 0x5e005a00},
      {"bfloat_pairs", "of uninitialised memory", kZeros, static_cast<int>(0xc3c04340)},
      {"narrow_tiles", "of the shared variable sums, in a race", 9, 92},
      {"wide_tiles", "of the shared variable sums, in a race", 63, 2016},
      {"coalesced_append", "in a race", kZeros, 48},
      {"reused_storage", "of the shared variable reduced, in a race", 0, 41'664 + 2016},
      {"early_read", "before thread 0 has waited for its asynchronous copy", kZeros, 5},
      {"late_wait", "of the shared variable staged, ", 0, 63},
      {"group_copy", "has waited for its asynchronous copy", kZeros, 100},
      {"early_release", "of the shared variable stage, ", kZeros, 63 + 127 + 191},
  }));
  const std::uint64_t seed = GENERATE(range(0, 3));
  CAPTURE(kernel, seed);
  seed_schedule(seed);
  Planted right;
  right.launch(kernel);
  CHECK(right.read()[at] == value);

  Planted wrong;
  wrong.launch(kernel, true);
  check_says(Planted::fault(),
             {complaint, "kernel " + kernel,
              marked_line(kernel, kPlanted.contains(kernel) ? "planted.cu" : "libraries.cu")});
}

TEST_CASE("a missing wait between streams is found, whichever runs first", "[ptx]") {
  const bool waits = GENERATE(false, true), second_runs_first = GENERATE(false, true);
  const int second = GENERATE(0, 1, 2);
  Planted planted;
  void* copy = nullptr;
  cudaMalloc(&copy, 4);
  cudaEvent_t done = nullptr;
  cudaEventCreate(&done);
  planted.launch("increment");
  cudaEventRecord(done, planted.stream);
  if (waits) cudaStreamWaitEvent(planted.other, done);
  if (second == 0) planted.launch("increment", false, planted.other);
  if (second == 1) cudaMemcpyAsync(copy, planted.values, 4, cudaMemcpyDefault, planted.other);
  if (second == 2) cudaMemsetAsync(planted.values, 0, 4, planted.other);

  std::string fault =
      message_of(cudaStreamSynchronize(second_runs_first ? planted.other : planted.stream));
  fault += Planted::fault();
  if (waits) {
    CHECK(fault.empty());
  } else {
    check_says(fault, {"on another stream, and no wait orders", marked_line("increment")});
  }
  cudaEventDestroy(done);
  cudaFree(copy);
}

TEST_CASE("work runs only when the host waits, so an early read is stale", "[ptx]") {
  Planted planted;
  void* pinned = nullptr;
  cudaMallocHost(&pinned, sizeof(int));
  *static_cast<int*>(pinned) = -1;
  planted.launch("increment");
  cudaMemcpyAsync(pinned, planted.values, sizeof(int), cudaMemcpyDefault, planted.stream);
  CHECK(*static_cast<int*>(pinned) == -1);
  cudaStreamSynchronize(planted.stream);
  CHECK(*static_cast<int*>(pinned) == 1);
  cudaFreeHost(pinned);
}

TEST_CASE("a kernel may not touch host memory, or memory that was freed", "[ptx]") {
  Planted planted;
  std::vector<int> on_host(kEnd);
  void* const own = std::exchange(planted.values, on_host.data());
  planted.launch("increment");
  check_says(Planted::fault(), {"which is host memory"});
  cudaMalloc(&planted.values, 4096);
  cudaFree(planted.values);
  planted.launch("increment");
  check_says(Planted::fault(), {"which was freed"});
  planted.values = own;
  check_says(message_of(cudaMemset(own, 0, kEnd * sizeof(int) + 1)), {"out of bounds"});
  check_says(message_of(cudaMemcpy(on_host.data(), own, 4, cudaMemcpyHostToDevice)),
             {"cudaMemcpyKind"});
}

TEST_CASE("memory that a stream frees serves its earlier kernels, and no later one", "[ptx]") {
  Planted planted;
  void* const own = planted.values;
  cudaMallocAsync(&planted.values, kEnd * sizeof(int), planted.stream);
  planted.launch("past_end");
  cudaFreeAsync(planted.values, planted.stream);
  require_none(Planted::fault());
  planted.launch("past_end");
  check_says(Planted::fault(), {"which was freed"});
  planted.values = own;
}

TEST_CASE("the host reads and writes a kernel's variables", "[ptx]") {
  Planted planted;
  const int addend = 7;
  cudaMemcpyToSymbolAsync(kCoefficients, &addend, 4, 4, cudaMemcpyHostToDevice, planted.stream);
  planted.launch("scaled");
  CHECK(planted.read()[5] == 12);
  std::vector<int> both(2);
  cudaMemcpyFromSymbol(both.data(), kCoefficients, 8);
  CHECK(both == std::vector{1, 7});
  check_says(message_of(cudaMemcpyToSymbol(kCoefficients, both.data(), 8, 4)), {"out of bounds"});
}

TEST_CASE("planted: host code reads device memory", "[.]") {
  const Planted planted;
  const int value = static_cast<const int*>(planted.values)[2];  // host read
  FAIL("read " << value);
}

TEST_CASE("planted: nobody asks about a fault", "[.]") {
  Planted planted;
  planted.launch("prints");
  planted.launch("past_end", true);
}

TEST_CASE("faults that no call can report end the program", "[ptx]") {
  const test::Scratch scratch;
  const auto errors_of = [&](const std::string& name) {
    const std::string command =
        fmt::format("'{}/embsim-tests-ptx' '{}' >'{}' 2>&1", test::program_folder().string(), name,
                    (scratch / "errors").string());
    CHECK(WEXITSTATUS(std::system(command.c_str())) == 1);
    return read_file(scratch / "errors");
  };
  check_says(
      errors_of("planted: host code reads device memory"),
      {"host code touches device memory, at byte 8 of", marked_line("host read", "faults.cpp")});
  check_says(errors_of("planted: nobody asks about a fault"),
             {marked_line("past_end"), "70| 2.50|text|-1099511627776|q|0xff|  7|100%\n"});
}

TEST_CASE("a seed chooses the schedule, and repeats it", "[ptx]") {
  const auto arrivals = [](std::uint64_t seed) {
    seed_schedule(seed);
    Planted planted;
    planted.launch("arrivals");
    return planted.read();
  };
  std::set<std::vector<int>> orders;
  for (int seed = 0; seed < 8; ++seed) orders.insert(arrivals(seed));
  CHECK(orders.size() > 4);
  CHECK(arrivals(3) == arrivals(3));
}

TEST_CASE("a graph runs when it is launched, and not when it is captured", "[ptx]") {
  Planted planted;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaStreamBeginCapture(planted.stream, cudaStreamCaptureModeThreadLocal);
  planted.launch("increment");
  void* memory = nullptr;
  check_says(message_of(cudaMalloc(&memory, 4)), {"capturing"});
  check_says(message_of(cudaStreamSynchronize(planted.stream)), {"captured"});
  cudaStreamEndCapture(planted.stream, &graph);
  CHECK(planted.read()[0] == 0);
  cudaGraphInstantiate(&executable, graph, 0);
  for (int k = 0; k < 3; ++k) cudaGraphLaunch(executable, planted.stream);
  CHECK(planted.read()[0] == 3);
  cudaGraphExecDestroy(executable);
  cudaGraphDestroy(graph);
}

TEST_CASE("the counts tell good kernels from bad", "[ptx]") {
  Planted planted;
  const auto of = [&](const char* kernel, bool bug) {
    return count([&] { planted.launch(kernel, bug); }).total(kernel);
  };
  CHECK(of("strided", false).loads.sectors == 3);
  CHECK(of("strided", false).loads.sector_use() == 1);
  CHECK(of("strided", true).loads.sector_use() == 0.125);
  CHECK(of("chained", false).longest_chain == 1);
  CHECK(of("chained", true).longest_chain == 4);
  CHECK(of("watchful", false).longest_chain >= 100);
  CHECK(of("late_wait", false).loads.sectors == 24);
  CHECK(of("early_read", false).longest_chain == 1);
  CHECK(of("early_release", false).longest_chain == 3);
  CHECK(of("increment", false).lane_use() == 1);
  CHECK(of("chained", true).lane_use() < 0.9);
  CHECK(of("arrivals", false).hottest_sector == 6);

  const Counts counts = count([&] {
    planted.launch("increment");
    planted.launch("increment");
    planted.read();
  });
  CHECK(counts.total().launches == 2);
  CHECK(counts.total().warps == 12);
  CHECK(counts.syncs == 2);
  CHECK(counts.pageable_copies == 1);
  CHECK(counts.bytes_to_host == std::int64_t{kUnwritten} * 4);
}

}  // namespace
}  // namespace embsim::ptx
