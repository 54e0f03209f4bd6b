#include <functional>

#include "core/base/text.h"
#include "experiments/pipeline/schedule_simulator.h"
#include "tests/support/recorder.h"

namespace embsim::test {
namespace {

using Json = nlohmann::json;

constexpr int kCompute = 7, kInput = 8, kNccl = 9, kCopy = 10;
constexpr int kMain = 1, kAutograd = 2;
constexpr double kLaunchUs = 10;

/// A training job of two steps, with the names of TorchRec 1.9. Its kernels run one after another,
/// and the host waits for them at the end of each step.
struct Job {
  enum class Transform : std::uint8_t { none, before_ids, in_forward };

  int rank = 0;
  bool has_ranges = true;
  bool has_cache = false;
  bool is_pipelined = true;  ///< Whether the ids are distributed on a stream of their own.
  std::string lookup_range = "[lookup]_[ebc]_[table_wise]";
  Transform transform = Transform::none;
  double first_wait_us = 0;  ///< The first step's wait for the other rank's embeddings.
  double python_us = 0;      ///< The host's further time in forward.
  bool accumulates = false;  ///< Whether only the second step reduces and applies its gradients.
};

const std::map<std::string, double> kGpuUs{
    {"copy", 50},       {"route", 110},  {"exchange_sizes", 20},      {"exchange_ids", 70},
    {"regroup", 90},    {"lookup", 410}, {"exchange_output", 300},    {"forward", 2000},
    {"backward", 4000}, {"update", 750}, {"exchange_gradients", 320}, {"all_reduce", 500},
    {"optimizer", 200}};
constexpr double kTransformGpuUs = 1000, kTransformHostUs = 100, kMetricsUs = 60, kFillUs = 900;

class JobRecorder {
 public:
  explicit JobRecorder(Job job) : job_(std::move(job)), recorder_(0, job_.rank) {
    for (int step = 0; step < 2; ++step) {
      const double start = host_;
      record_step(step);
      recorder_.call("cudaDeviceSynchronize", host_, gpu_ - host_);
      host_ = gpu_;
      recorder_.range(fmt::format("ProfilerStep#{}", step), start, host_ - start);
    }
  }

  void write(const Scratch& folder) const { recorder_.write(folder); }

 private:
  void run(const std::string& kernel, int stream, double us) {
    host_ += kLaunchUs;
    const double start = std::max(host_ - 1, gpu_);
    recorder_.call("cudaLaunchKernel", host_ - 1, 0, thread_).ran(kernel, stream, start, us);
    gpu_ = start + us;
  }

  void in(const std::string& range, const std::function<void()>& body) {
    const double start = host_;
    body();
    if (job_.has_ranges) recorder_.range(range, start, host_ - start, thread_);
  }

  void exchange(const std::string& range, double us) {
    in(range, [&] { run("ncclDevKernel_SendRecv", kNccl, us); });
  }

  void transform(Job::Transform when) {
    if (job_.transform != when) return;
    in("my (transform)", [&] {
      run("hash_ids", kCompute, kTransformGpuUs);
      host_ += kTransformHostUs - kLaunchUs;
    });
  }

  void distribute(int step) {
    const int stream = job_.is_pipelined ? kInput : kCompute;
    in(job_.is_pipelined ? fmt::format("## start_sparse_data_dist {} ##", step + 1)
                         : "[splits_dist]_[ebc]_[table_wise]",
       [&] {
         run("fbgemm_gpu::permute_2D_data_kernel", stream, 30);
         run("fbgemm_gpu::_block_bucketize_sparse_features_cuda_kernel2", stream, 80);
         exchange("## all2all_data:kjt splits ##", 20);
       });
    exchange("## all2all_data:kjt lengths ##", 25);
    exchange("## all2all_data:kjt values ##", 45);
    in("## KJTAllToAllTensorsAwaitable wait() ##",
       [&] { run("fbgemm_gpu::permute_2D_data_kernel", stream, 90); });
  }

  void forward(int step) {
    transform(Job::Transform::before_ids);
    if (!job_.is_pipelined) distribute(step);
    in(job_.lookup_range, [&] {
      run("bounds_check_indices_kernel_v2", kCompute, 10);
      if (job_.has_cache) run("lru_cache_insert_kernel", kCompute, kFillUs);
      run("split_embedding_codegen_forward_unweighted_kernel", kCompute, 400);
    });
    exchange("## All2All_Pooled_fwd ##", 300 + (step == 0 ? job_.first_wait_us : 0));
    transform(Job::Transform::in_forward);
    run("gemm_nn", kCompute, 1000);
    host_ += job_.python_us;
    run("gemm_nn", kCompute, 1000);
  }

  void backward(bool reduces) {
    thread_ = kAutograd;
    run("gemm_nt", kCompute, 4000);
    exchange("## All2All_Pooled_bwd ##", 320);
    if (reduces) in("nccl:all_reduce", [&] { run("ncclDevKernel_AllReduce_Sum_f32", kNccl, 500); });
    in("torch::autograd::CppNode<SplitLookupFunction_sgd_Op_pt2>", [&] {
      run("linearize_index_kernel", kCompute, 20);
      run("fbgemm_gpu::cub::DeviceRadixSortOnesweepKernel", kCompute, 130);
      run("split_embedding_backward_codegen_sgd_unweighted_kernel_warp_per_row_1", kCompute, 600);
    });
    thread_ = kMain;
  }

  void record_step(int step) {
    in(fmt::format("## copy_batch_to_gpu {} ##", step + 2), [&] {
      in("## next_batch ##", [&] { host_ += 40; });
      run("Memcpy HtoD (Pinned -> Device)", kCopy, 50);
    });
    if (job_.is_pipelined) distribute(step);
    in(fmt::format("## forward {} ##", step), [&] { forward(step); });
    const bool ends_period = !job_.accumulates || step == 1;
    in(fmt::format("## backward {} ##", step), [&] { backward(ends_period); });
    if (ends_period)
      in("Optimizer.step#SGD.step", [&] { run("multi_tensor_apply_kernel", kCompute, 200); });
    if (job_.has_ranges) in("metrics", [&] { run("reduce_kernel", kCompute, kMetricsUs); });
  }

  Job job_;
  Recorder recorder_;
  double host_ = 0, gpu_ = 0;
  int thread_ = kMain;
};

/// A folder with a trace, and with rank 0's profile of the job.
struct Fitting {
  explicit Fitting(const Job& job) {
    JobRecorder(job).write(folder);
    shell(folder,
          "embsim trace generate -o t.h5 --tables 4 --rows 9000 --batch-size 512 --batches 2");
  }

  auto run(const std::string& options) const {
    return shell(folder, "embsim pipeline t.h5 --steps 8 --from-profile . " + options);
  }
  Json json(const std::string& options = "--schedule base") const {
    return run("--json " + options).json();
  }

  Scratch folder;
};

Json stage_in(const Json& owner, const std::string& name) {
  for (const Json& stage : owner["stages"]) {
    if (stage["stage"] == name) return stage;
  }
  FAIL("there is no stage " << name);
  return {};
}

double step_of(const Json& result, int number = 0) { return result["results"][number]["step_us"]; }

TEST_CASE("a profile without caches, and not the sharding, puts the tables in HBM", "[pipeline]") {
  const std::string text = Fitting(Job()).run("--schedule base --ranks 2 --sharding rw").out;
  const std::size_t start = text.find("\nplacement ");
  REQUIRE(start != std::string::npos);
  const std::string row = text.substr(start, text.find('\n', start + 1) - start);
  CHECK((contains(row, "  in HBM  ") && row.ends_with("  --from-profile")));
}

TEST_CASE("work goes to its stage by the ranges, or else by names and order", "[calibration]") {
  const Job job{.has_ranges = GENERATE(true, false), .is_pipelined = GENERATE(true, false)};
  const Json result = Fitting(job).json("--schedule base");
  const Json& fit = result["calibration"];
  CHECK((result["ranks"] == 2 && fit["schedule"] == (job.is_pipelined ? "sparse-dist" : "base")));
  for (const auto& [stage, us] : kGpuUs) {
    CAPTURE(stage, job.has_ranges, job.is_pipelined);
    CHECK(stage_in(fit, stage)["measured_us"] == Approx(us));
    CHECK(stage_in(result["results"][0], stage)["us"] == Approx(us).epsilon(0.02));
  }
  CHECK(fit["not_shown"] == Json{"zero_grad"});
  if (job.has_ranges) {
    CHECK(stage_in(fit, "read")["host_us"] == 40);
    CHECK(stage_in(fit, "update")["host_us"] == 3 * kLaunchUs);
    CHECK(stage_in(fit, "other")["measured_us"] == kMetricsUs);
    CHECK(stage_in(result["results"][0], "other")["exposed_us"] == Approx(kMetricsUs));
  }
  // The job is serial, and the schedules hide at most the all-reduce and the input.
  CHECK(fit["measured_step_us"] == Approx(8869 + (job.has_ranges ? kMetricsUs : 0)));
  CHECK((fit["error"] < 0.01 && fit["error"] > -0.11));
}

TEST_CASE("a stage that depends on the plan keeps its factor under another", "[calibration]") {
  const Fitting fitting({.has_cache = true});
  const Json result = fitting.json("--schedule base,prefetch");
  const Json lookup = stage_in(result["calibration"], "lookup");
  CHECK(lookup["factor"] == Approx(410 / lookup["modelled_us"].get<double>()));
  CHECK(stage_in(result["calibration"], "prefetch")["measured_us"] == kFillUs);
  CHECK(stage_in(result["results"][0], "lookup")["us"] == Approx(410 + kFillUs).epsilon(0.03));
  // With its lines locked, the cache leaves a few more rows in host memory.
  CHECK(stage_in(result["results"][1], "lookup")["us"] == Approx(410).epsilon(0.2));
  CHECK(stage_in(result["results"][1], "prefetch")["us"] == Approx(kFillUs).epsilon(0.2));

  TraceReader trace(fitting.folder / "t.h5");
  const auto update_us = [&](const PipelineOptions& options, Sharding sharding) {
    PipelineResult ignored;
    ScheduleSimulator simulator(trace, options, ignored);
    simulator.use({.ranks = 2, .sharding = sharding});
    const ScheduleResult judged = simulator.judge(load_schedule("base"));
    return std::ranges::find(judged.stages, "update", &StageTime::stage)->us;
  };
  const double factor = stage_in(result["calibration"], "update")["factor"];
  const double modelled_us = update_us({.steps = 8}, Sharding::column_wise);
  CHECK(factor * modelled_us != Approx(750).epsilon(0.005));
  CHECK(update_us({.profile = {fitting.folder / "r0.json"}, .steps = 8}, Sharding::column_wise) ==
        Approx(factor * modelled_us));

  // A fit to the changed tables would give back the profile's time, whatever the change.
  const auto fitted_lookup_us = [&](std::optional<Module> module) {
    const PipelineResult own = pipeline(trace, {.schedules = {"base"},
                                                .profile = {fitting.folder / "r0.json"},
                                                .steps = 8,
                                                .module = module});
    return std::ranges::find(own.results.at(0).stages, "lookup", &StageTime::stage)->us;
  };
  CHECK(fitted_lookup_us(Module::mch) > 1.1 * fitted_lookup_us({}));
}

TEST_CASE("a profile that accumulates gives the times of one all-reduce and optimizer",
          "[calibration]") {
  const Json always = Fitting({}).json();
  const Fitting fitting({.accumulates = true});
  const Json once = fitting.json();
  CHECK(step_of(once) == Approx(step_of(always)).epsilon(0.001));
  CHECK(once["calibration"]["simulated_step_us"] <
        always["calibration"]["simulated_step_us"].get<double>() - 90);
  CHECK(fitting.json("--schedule base --accumulate 8")["calibration"] == once["calibration"]);
}

TEST_CASE("a given time overrides the fit, but not the comparison", "[calibration]") {
  const Fitting fitting({});
  const Json fitted = fitting.json();
  const Json given = fitting.json("--schedule base --stage-us lookup=1410,forward=3000,other=0");
  CHECK(step_of(given) == Approx(step_of(fitted) + 2000 - kMetricsUs).margin(15));
  CHECK(given["calibration"] == fitted["calibration"]);
}

TEST_CASE("a slow host bounds the fitted step, beside the GPU and not before it", "[calibration]") {
  const Json result = Fitting({.python_us = 20'000}).json();
  CHECK(stage_in(result["calibration"], "forward")["host_us"] == 20'000 + 2 * kLaunchUs);
  // Base blocks the host once a step, so backward and what follows it come after the host's time.
  CHECK(step_of(result) == Approx(20'000 + 4000 + 320 + 750 + 200 + 60 + 300).epsilon(0.02));
}

TEST_CASE("a collective's waiting is not fitted as its transfer", "[calibration]") {
  const Fitting fitting({.first_wait_us = 4000});
  const Json alone = fitting.json()["calibration"];
  const Json output = stage_in(alone, "exchange_output");
  CHECK((output["measured_us"] == 300 && output["waiting_us"] == 2000));
  CHECK(alone["step_with_waiting_us"] ==
        Approx(alone["simulated_step_us"].get<double>() + 2000).epsilon(0.01));

  JobRecorder({.rank = 1, .first_wait_us = 1000}).write(fitting.folder);
  const Json both = fitting.json()["calibration"];
  CHECK(stage_in(both, "exchange_output")["measured_us"] == 800);
  CHECK(stage_in(both, "exchange_output")["waiting_us"] == 750);
  CHECK(both["step_with_waiting_us"].is_null());
}

TEST_CASE("a named range becomes the postproc", "[calibration]") {
  const bool feeds_lookups = GENERATE(true, false);
  const Fitting fitting(
      {.is_pipelined = !feeds_lookups,
       .transform = feeds_lookups ? Job::Transform::before_ids : Job::Transform::in_forward});
  const std::string name = GENERATE("'my (transform)'", "transform", "'^my.*m'");
  const Json moved =
      fitting.json("--schedule sparse-dist --pipeline-postproc off,on --postproc-range " + name);
  const Json& fit = moved["calibration"];
  CHECK(fit["postproc_ranges"] == Json{"my (transform)"});
  CHECK(stage_in(fit, "postproc")["measured_us"] == kTransformGpuUs);
  CHECK(stage_in(fit, "postproc")["host_us"] == kTransformHostUs);
  CHECK(stage_in(fit, "forward")["measured_us"] == 2000);
  CHECK(step_of(moved, 1) < step_of(moved, 0) - kTransformGpuUs / 2);
  // Left in forward, the range takes what it took there, and holds the ids up only if it did.
  const Json whole = fitting.json();
  CHECK(stage_in(whole["calibration"], "forward")["measured_us"] == 2000 + kTransformGpuUs);
  CHECK(fit["simulated_step_us"] ==
        Approx(whole["calibration"]["simulated_step_us"].get<double>()).epsilon(0.01));
  CHECK(fitting.json("--pipeline-postproc off,on --postproc-range " + name)["safe"] == true);
  CHECK(contains(moved["results"][0]["stages"].dump(), "late_route") == feeds_lookups);
}

TEST_CASE("the schedule is told from its ranges, or given", "[calibration]") {
  const Fitting fused({.lookup_range = "## start_embedding_lookup 3 ##"});
  CHECK(fused.json()["calibration"]["schedule"] == "fused");
  CHECK(fused.json("--profile-schedule staged")["calibration"]["schedule"] == "staged");
  const Fitting prefetch({.has_cache = true, .lookup_range = "## sharded_module_prefetch 3 ##"});
  CHECK(prefetch.json()["calibration"]["schedule"] == "prefetch");
}

TEST_CASE("a fit says what is wrong, and where profile and trace disagree", "[calibration]") {
  const Fitting fitting({.transform = Job::Transform::in_forward});
  for (const auto& [options, text] :
       {std::pair("--postproc-range nothing",
                  "the likely ranges are \"my (transform)\", \"metrics\";"),
        {"--postproc-range '(('", "matches no range"},
        {"--postproc-range '## forward ##'", "the stage lookup, which cannot run ahead"},
        {"--postproc-range transform --run", "needs a profile that is fitted"},
        {"--ranks 4", "the profile is of 2 ranks"},
        {"--ranks 1", "the profile has exchange_output, exchange_gradients, all_reduce, but"},
        {"--hardware a100", "is from \"NVIDIA H100\""},
        {"--load-factor 0.1 --hardware v100", "the plan has prefetch, but"},
        {"--dense-parameters 1000", "all_reduce ("}}) {
    const std::string said = fitting.run(options).err;
    CAPTURE(options, said);
    CHECK(contains(said, text));
  }
  const auto plain = fitting.run("");
  CHECK((contains(plain.prose(), "a fit and not a validation") &&
         !contains(plain.err, "the profile is")));
  Recorder(50).kernel("a", 7, 0, 0, 100).write(fitting.folder);
  CHECK(contains(fitting.run("").err, "has no kernels from autograd's thread"));
  CHECK(fitting.json("--dense-us 1,2")["dense_source"] == "given");
}

TEST_CASE("real profiles are fitted to within the documented errors", "[calibration]") {
  const auto data = test_data();
  if (!data) return;
  const Scratch folder;
  shell(folder, "embsim trace generate -o t.h5 --tables 32 --rows 1000 --pooling 2 --batches 2");
  const auto fit = [&](const std::string& profile) {
    return shell(folder,
                 "embsim pipeline t.h5 --json --steps 8 --schedule base --hardware a100 "
                 "--from-profile " +
                     (*data / "profiles" / profile).string());
  };
  for (const auto& [profile, ranks, error] : {std::tuple("a100_8rank_dlrm_r3.json.gz", 8, 0.16),
                                              {"a100_16rank_torchrec_r0.json.gz", 16, 0.015},
                                              {"dlrm_8xv100", 8, 0.095}}) {
    INFO(profile);
    const Json result = fit(profile).json();
    const Json& calibration = result["calibration"];
    CHECK((result["ranks"] == ranks && calibration["schedule"] == "sparse-dist"));
    CHECK(calibration["error"] == Approx(0).margin(error));
    for (const auto& [stage, us] : kGpuUs) CHECK(stage_in(calibration, stage)["measured_us"] > 0);
    CHECK(stage_in(calibration, "other")["fitted_us"] <
          0.02 * calibration["measured_step_us"].get<double>());
  }
  CHECK(contains(fit("a100_8rank_dlrm_r3.json.gz").err, "The profile's host waits 12,"));
  CHECK(contains(fit("sampled_128rank_r0.json.gz").err, "is incomplete"));
  CHECK(fit("amd_mi250.json.gz").json()["calibration"]["schedule"] == "base");
  CHECK(contains(fit("alexnet_sync.json.gz").err, "no kernels from autograd's thread"));
  CHECK(contains(fit("cpu_side_only.json.gz").err, "no work on a GPU"));
}

}  // namespace
}  // namespace embsim::test
