#include "experiments/pipeline/trial.h"

#include <algorithm>
#include <cmath>

#include "core/base/interruption.h"
#include "core/base/threads.h"
#include "embsim/backends.h"
#include "experiments/pipeline/postproc_chain.h"
#include "experiments/shared_fields.h"
#include "sim/costs/time_schedule.h"
#include "sim/replay/full_batches.h"

namespace embsim {
namespace {

/// Work of a chosen length that, unlike sleeping, takes a core or the GPU.
class DenseStandIn {
 public:
  explicit DenseStandIn(Stream& stream)
      : half_(stream.backend().memory() == Memory::cuda ? 16 << 20 : 64 << 10),
        bytes_(stream.backend(), 2 * half_) {
    constexpr int kCopies = 1000;
    stream.fill(bytes_.view(), 0);
    copy(stream, kCopies);
    copy_us_ = 1e6 * stream.time([&] { copy(stream, kCopies); }) / kCopies;
  }

  void work(Stream& stream, double us) const { copy(stream, std::llround(us / copy_us_)); }

 private:
  void copy(Stream& stream, std::int64_t times) const {
    for (std::int64_t i = 0; i < times; ++i)
      stream.copy(bytes_.view().subview(0, half_), bytes_.view().subview(half_, half_));
  }

  std::int64_t half_;
  Buffer<std::byte> bytes_;
  double copy_us_ = 0;
};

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

void try_schedule(TraceReader& trace, const PipelineOptions& options, const ShardingPlan& plan,
                  const Schedule& schedule, const PipelineResult& setting, ScheduleResult& result) {
  const Backend& backend = find_backend(options.backend);
  StreamOptions streams = options.stream;
  streams.threads = std::max(1, streams.threads);
  const auto stream = backend.make_stream(streams);
  const DenseStandIn dense(*stream);
  const auto chain =
      postproc_chain(options.postprocs, trace.schema(), /*ranks=*/1, *stream, streams.seed);
  const SteadyWindow window(schedule, options.steps);

  const std::vector<std::int64_t> full = FullBatches(trace).numbers;
  const auto forward = [&](Stream& on, PipelineBatch& /*batch*/) {
    dense.work(on, setting.forward_us);
  };
  const auto backward = [&](Stream& on, PipelineBatch& batch) {
    on.copy(batch.lookups[0].output, batch.lookups[0].grad_output);
    dense.work(on, setting.backward_us);
  };

  const auto train = [&](bool serial) {
    TableBatchedEmbedding tables(*stream, tables_of(trace.schema(), options, plan));
    stream->synchronize();
    const auto read = [&, number = std::int64_t{0}](TraceBatch& batch) mutable {
      if (number < window.batches) trace.read(full[number % std::ssize(full)], batch);
      return number++ < window.batches;
    };
    TrainPipeline pipeline(backend, {.schedule = schedule.name,
                                     .pipeline_postproc = schedule.pipeline_postproc,
                                     .start_batch = 0,
                                     .read = read,
                                     .postprocs = chain,
                                     .lookups = {{&tables, output_of(chain)}},
                                     .stages = {{"forward", forward}, {"backward", backward}},
                                     .stream = streams,
                                     .timeline_batches = window.batches,
                                     .serial = serial});
    while (pipeline.progress()) interruption_point();
    return pipeline.timeline();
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
