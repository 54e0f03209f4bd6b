#include "experiments/pipeline/measure.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>

#include "core/base/interruption.h"
#include "core/base/threads.h"
#include "core/portable/random.h"
#include "embsim/backends.h"
#include "embsim/embedding.h"
#include "embsim/postproc.h"
#include "experiments/pipeline/postproc_chain.h"
#include "experiments/shared_fields.h"
#include "gpu/matrix_product.h"
#include "sim/costs/time_schedule.h"
#include "sim/profile/profile.h"
#include "sim/replay/full_batches.h"

namespace embsim {
namespace {

double median_us(const std::function<double()>& seconds) {
  constexpr int kRounds = 7;
  std::vector<double> times(kRounds);
  for (double& time : times) time = 1e6 * seconds();
  return median_of(times);
}

double median_us(Stream& stream, const std::function<void()>& work) {
  return median_us([&] { return stream.time(work); });
}

double copy_gb_s(Stream& stream, Residence source) {
  constexpr std::int64_t kBytes = 256 << 20;
  const Buffer<std::byte> from(stream.backend(), kBytes, source);
  const Buffer<std::byte> to(stream.backend(), kBytes);
  stream.fill(from.view(), 1);
  return kBytes / median_us(stream, [&] { stream.copy(from.view(), to.view()); }) / 1000;
}

/// Times the work for each id, on a table so small that its bytes cost next to nothing.
void time_lookups(Stream& stream, Hardware& hardware) {
  constexpr std::int64_t kRows = 2048;
  constexpr std::int64_t kBags = 1 << 13;
  constexpr std::int64_t kLookups = 32 * kBags;
  JaggedBatch ids{BatchShape::fixed(1, kBags)};
  Random random(0);
  while (std::ssize(ids.indices) < kLookups) {
    ids.indices.push_back(random.below(kRows));
    if (ids.indices.size() % (kLookups / kBags) == 0)
      ids.offsets.push_back(std::ssize(ids.indices));
  }
  BackendBatch batch(stream.backend());
  BackendBatch hashed(stream.backend());
  batch.assign(stream, ids);
  TableBatchedEmbedding direct(
      stream, {.tables = {{.name = "t", .rows = kRows, .placement = Placement::device}}});
  TableBatchedEmbedding cached(
      stream, {.tables = {{.name = "t", .rows = kRows}}, .cache = {.load_factor = 1}});
  const Buffer<float> output(stream.backend(), direct.output_size(batch.view()));
  const auto each_ns = [&](const std::function<void()>& work) {
    return 1000 * median_us(stream, work) / kLookups;
  };

  const auto forward = [&] { direct.forward(stream, batch.view(), output.view()); };
  hardware.lookup_ns = each_ns(forward);
  const double both_ns = each_ns([&] {
    forward();
    direct.backward(stream, output.view());
  });
  hardware.update_ns = std::max(0.0, both_ns - hardware.lookup_ns);
  hardware.cache_ns = each_ns([&] {
    cached.prefetch(stream, batch.view());
    cached.release_all();
  });
  hardware.id_ns = each_ns([&] { hash_ids(stream, batch.view(), std::array{kRows}, hashed); });
}

/// `host` is a stream whose clock is the host's.
void time_launches(Stream& stream, Stream& host, Hardware& hardware) {
  constexpr int kLaunches = 100;
  const Buffer<std::byte> byte(stream.backend(), 1);
  const auto launch = [&] {
    for (int i = 0; i < kLaunches; ++i) stream.fill(byte.view(), 0);
  };
  hardware.kernel_us = median_us(stream, launch) / kLaunches;
  hardware.launch_us = median_us(host, launch) / kLaunches;
  hardware.wake_us = median_us([&] {
    stream.fill(byte.view(), 0);
    return host.time([&] { stream.synchronize(); });
  });
}

/// Eigen's rate on one thread, times the threads.
double host_tflops(Stream& host, int threads) {
  constexpr int kSize = 384;
  const Eigen::MatrixXf factor = Eigen::MatrixXf::Constant(kSize, kSize, 0.5F);
  Eigen::MatrixXf product(kSize, kSize);
  const double us = median_us(host, [&] { product.noalias() = factor * factor; });
  return threads * 2.0 * kSize * kSize * kSize / us / 1e6;
}

/// The figures that cannot be measured are those of an H100.
Hardware measure_hardware(const PipelineOptions& options) {
  const Backend& backend = find_backend(options.backend);
  if (backend.memory() == Memory::emulated)
    throw Error("backend", "the emulator's speed is no hardware's", "choose simd or cuda");
  const auto stream = backend.make_stream(options.stream);
  Hardware hardware = load_hardware("h100");
  hardware.name = options.hardware;
  hardware.collectives.clear();
  hardware.hbm_gib = hardware.dram_gib = 0;
  // The measured times for each lookup include the work for bags, rows and the sort.
  hardware.bag_ns = hardware.sort_ns = hardware.row_ns = hardware.find_ns = 0;
  hardware.overlap_share = 0;
  hardware.memory_gb_s = 2 * copy_gb_s(*stream, Residence::device);
  hardware.link_gb_s = copy_gb_s(*stream, Residence::host);
  time_lookups(*stream, hardware);
  const auto host = find_backend("plain").make_stream({});
  time_launches(*stream, *host, hardware);
  if (backend.memory() == Memory::host) {
    hardware.dense_tflops = host_tflops(*host, thread_count(options.stream.threads));
    hardware.input_share = 1;
    hardware.repeat_share = 0;
  }
  return hardware;
}

/// A short piece of work, which is repeated to stand in for the dense model.
struct DenseUnit {
  std::function<void(Stream&)> run;
  double us = 0;
};

DenseUnit timed_unit(Stream& stream, int repeats, const std::function<void(Stream&)>& run) {
  const auto repeat = [&] {
    for (int i = 0; i < repeats; ++i) run(stream);
  };
  repeat();
  return {run, 1e6 * stream.time(repeat) / repeats};
}

/// A CPU's unit is a copy within its cache. Unlike sleeping, that takes a core.
DenseUnit copy_unit(Stream& stream) {
  constexpr std::int64_t kHalf = 64 << 10;
  const auto bytes = std::make_shared<const Buffer<std::byte>>(stream.backend(), 2 * kHalf);
  stream.fill(bytes->view(), 0);
  return timed_unit(stream, /*repeats=*/1000, [bytes](Stream& on) {
    on.copy(bytes->view().subview(0, kHalf), bytes->view().subview(kHalf, kHalf));
  });
}

/// A GPU's unit is the smallest matrix product that takes far longer than its launch.
DenseUnit product_unit(Stream& stream) {
  constexpr double kLeastUs = 50;
  constexpr int kMostSide = 4096;
  DenseUnit unit;
  for (int side = kMatrixTile; unit.us < kLeastUs && side <= kMostSide; side *= 2) {
    const std::int64_t size = std::int64_t{side} * side;
    const auto floats = std::make_shared<const Buffer<float>>(stream.backend(), 2 * size);
    stream.fill(floats->view(), 0x3c);  // An ordinary number, since zeros can run faster.
    unit = timed_unit(stream, /*repeats=*/4, [=](Stream& on) {
      const View factor = floats->view().subview(0, size);
      multiply(on, {side, factor, factor, floats->view().subview(size, size)});
    });
  }
  return unit;
}

/// Returns a function that keeps a stream busy for so many microseconds.
auto dense_stand_in(Stream& stream) {
  const bool on_cpu = stream.backend().memory() == Memory::host;
  return [unit = on_cpu ? copy_unit(stream) : product_unit(stream)](Stream& on, double us) {
    for (auto left = std::llround(us / unit.us); left > 0; --left) unit.run(on);
  };
}

EmbeddingOptions tables_of(const TraceSchema& schema, const PipelineOptions& options,
                           const ShardingPlan& plan) {
  EmbeddingOptions tables{
      .tables = {},
      .feature_table_map = schema.feature_table_map(),
      .optimizer = {.type = optimizer_of(options.optimizer, plan), .seed = options.stream.seed},
      .cache = {.load_factor = options.load_factor.value_or(ShardingPlan::kDefaultLoadFactor),
                .prefetch_pipeline = plan.prefetch_pipeline}};
  for (const ShardedTable& table : plan.tables) tables.tables.push_back(table.spec);
  return tables;
}

}  // namespace

Hardware hardware_of(const PipelineOptions& options) {
  Hardware hardware = options.hardware == "here"
                          ? measure_hardware(options)
                          : load_hardware(options.hardware.empty() ? "h100" : options.hardware);
  if (!options.nccl.empty()) {
    const std::vector<CollectiveTime> times = read_collective_times(options.nccl);
    try {
      fit_to_times(hardware, times);
    } catch (const Error& error) {
      throw error.within(options.nccl.string());
    }
  }
  if (options.network_gb_s) {
    hardware.network_gb_s = *options.network_gb_s;
    hardware.is_network_assumed = false;
  }
  return hardware;
}

void try_schedule(TraceReader& trace, const PipelineOptions& options, const ShardingPlan& plan,
                  const Schedule& schedule, const PipelineResult& setting, ScheduleResult& result) {
  const Backend& backend = find_backend(options.backend);
  StreamOptions streams = options.stream;
  streams.threads = std::max(1, streams.threads);
  const auto stream = backend.make_stream(streams);
  const auto dense = dense_stand_in(*stream);
  const auto chain =
      postproc_chain(options.postprocs, trace.schema(), /*ranks=*/1, *stream, streams.seed);
  const SteadyWindow window(schedule, options.steps);

  const std::vector<std::int64_t> full = FullBatches(trace).numbers;
  const auto forward = [&](Stream& on, PipelineBatch& /*batch*/) { dense(on, setting.forward_us); };
  const auto backward = [&](Stream& on, PipelineBatch& batch) {
    on.copy(batch.lookups[0].output, batch.lookups[0].grad_output);
    dense(on, setting.backward_us);
  };

  const auto train = [&](bool serial) {
    TableBatchedEmbedding tables(*stream, tables_of(trace.schema(), options, plan));
    stream->synchronize();
    std::int64_t next = 0;
    const auto run_window = [&](const Schedule& own) {
      const auto read = [&, end = next + window.batches](TraceBatch& batch) {
        if (next == end) return false;
        trace.read(full[next++ % std::ssize(full)], batch);
        return true;
      };
      TrainPipelineOptions settings{.schedule = own.name,
                                    .pipeline_postproc = own.pipeline_postproc,
                                    .start_batch = 0,
                                    .accumulate = own.accumulate,
                                    .read = read,
                                    .postprocs = chain,
                                    .lookups = {{&tables, output_of(chain)}},
                                    .stages = {{"forward", forward}},
                                    .stream = streams,
                                    .timeline_batches = window.batches,
                                    .serial = serial};
      if (!own.evaluates()) settings.stages["backward"] = backward;
      TrainPipeline pipeline(backend, settings);
      while (pipeline.progress()) interruption_point();
      return pipeline.timeline();
    };
    // An evaluation brings no row into a cache, so it follows some training that does.
    if (schedule.evaluates()) run_window(load_schedule("base"));
    return run_window(schedule);
  };

  std::map<std::pair<std::string, std::int64_t>, double> alone_us;
  for (const Timeline::Span& span : train(/*serial=*/true).spans)
    alone_us[{span.name, span.batch}] = span.end_us - span.start_us;
  const double share =
      backend.memory() == Memory::host ? std::min(1.0, 1.0 * streams.threads / thread_count(0)) : 1;
  const Cluster cluster{.cost = [&](const Stage& stage, std::int64_t batch, int /*rank*/) {
    return StageCost{.us = alone_us.at({stage.name, batch}), .shares = {share}};
  }};
  static_cast<StepTime&>(result) = time_schedule(schedule, cluster, options.steps);
  result.measured_timeline = train(/*serial=*/false);
  result.measured_timeline.name += ", as run";
  result.measured_step_us = measured_step_us(result.measured_timeline, window);
}

}  // namespace embsim
