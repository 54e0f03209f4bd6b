#include "experiments/benchmarks/module_steps.h"

#include <memory>

#include "check/timing/arena.h"
#include "embsim/key_value.h"
#include "embsim/managed_collision.h"
#include "embsim/train_pipeline.h"

namespace embsim {
namespace {

constexpr TimedShapes kShapes{.has_rows = true, .remembers_ids = true};
constexpr Optimizer kOptimizer{.type = kUsualOptimizer};

/// The least that a step moves. Forward and backward each pass over the batch and its output, and
/// each distinct row is read twice and written once.
double step_bytes(const WorkloadData& data, double output_bytes) {
  const auto row_bytes = [](const TableSpec& table) { return table.dim * size_of(table.dtype); };
  return 2 * (data.batch_bytes() + output_bytes) + 3 * data.row_bytes(row_bytes);
}

/// The workload whose call is the module's forward and backward.
Workload step_of(const std::shared_ptr<EmbeddingModule>& module, Arena& arena,
                 const WorkloadData& data) {
  const auto size_for = [&](const JaggedView& batch) { return module->output_size(batch); };
  const View output = arena.make_output(size_for);
  const View grad = arena.make_output(size_for);
  return arena.workload(step_bytes(data, arena.output_bytes),
                        [=](Stream& stream, const TimedBatch& batch) {
                          module->forward(stream, batch.jagged, batch.output(output));
                          module->backward(stream, batch.output(grad));
                        });
}

Workload key_value_step(Store store, const Eviction& eviction, Arena& arena,
                        const WorkloadData& data) {
  KeyValueOptions options{
      .tables = data.tables,
      .optimizer = kOptimizer,
      .store = store,
      .cache_sets = cache_sets_for(arena.space.sentinel(), kUsualLoadFactor, CacheConfig().ways()),
      .eviction = eviction};
  for (TableSpec& table : options.tables) table.module = Module::kv;
  return step_of(std::make_shared<KeyValueEmbedding>(arena.stream, options), arena, data);
}

/// Each table has a slot for one in five of its ids, so that ids soon compete.
Workload managed_collision_step(Module module, Arena& arena, const WorkloadData& data) {
  ManagedCollisionOptions options{{.tables = data.tables, .optimizer = kOptimizer},
                                  {{.hash = {.eviction = HashEviction::lru, .ttl = 4}}}};
  for (TableSpec& table : options.embedding.tables) {
    table.rows = 1 + table.rows / 5;
    table.placement = Placement::device;
    table.module = module;
  }
  return step_of(std::make_shared<ManagedCollisionEmbedding>(arena.stream, options), arena, data);
}

/// Trains cached tables under a schedule, on hashed ids and with no dense model.
class PipelinedSteps {
 public:
  PipelinedSteps(const std::string& schedule, Stream& stream, const WorkloadData& data)
      : data_(data),
        tables_(stream, {.tables = data.tables,
                         .optimizer = kOptimizer,
                         .cache = {.load_factor = kUsualLoadFactor, .prefetch_pipeline = true}}),
        pipeline_(stream.backend(), options_for(schedule)) {
    stream.synchronize();
  }

  double output_bytes() const {
    return 4 * static_cast<double>(tables_.output_size(data_.batches.front().view()));
  }

  void train_all_batches() {
    read_ = 0;
    while (pipeline_.progress()) continue;
  }

  void redraw_all_batches() {
    for (JaggedBatch& batch : data_.batches) batch.indices = data_.draw_ids();
  }

 private:
  TrainPipelineOptions options_for(const std::string& schedule) {
    const auto read = [this](SampleBatch& batch) {
      if (read_ == data_.batches.size()) return false;
      batch.sparse = data_.batches[read_++];
      batch.samples = batch.sparse.shape.batch_size(0, 0);
      return true;
    };
    const auto hash = [rows = data_.rows_by_feature()](Stream& stream, const PostprocInput& input,
                                                       BackendBatch& out) {
      hash_ids(stream, input[0].view(), rows, out);
    };
    const auto backward = [](Stream& stream, PipelineBatch& batch) {
      stream.copy(batch.lookups[0].output, batch.lookups[0].grad_output);
    };
    return {.schedule = schedule,
            .pipeline_postproc = true,
            .read = read,
            .postprocs = {{"hash", hash}},
            .lookups = {{&tables_, "hash"}},
            .stages = {{"backward", backward}},
            .stream = {.threads = 1}};
  }

  WorkloadData data_;
  std::size_t read_ = 0;
  TableBatchedEmbedding tables_;
  TrainPipeline pipeline_;
};

/// A single step only enqueues its work, so a call trains all of the data's batches.
Workload pipelined_steps(const std::string& schedule, Stream& stream, const WorkloadData& data) {
  const auto steps = std::make_shared<PipelinedSteps>(schedule, stream, data);
  const auto count = static_cast<double>(data.batches.size());
  return {.call = [steps] { steps->train_all_batches(); },
          .lookups = count * data.lookups(),
          .bytes = count * step_bytes(data, steps->output_bytes()),
          .has_own_stream = true,
          .refresh = [steps] { steps->redraw_all_batches(); },
          .warm_up_calls = 1};
}

}  // namespace

std::vector<TimedOperator> timed_module_steps() {
  const Eviction by_age{.rule = EvictionRule::age, .ttl = 4, .every_steps = 1};
  std::vector list{
      timed("kv_step/resident", std::bind_front(key_value_step, Store::resident, Eviction()),
            kShapes),
      timed("kv_step/evicting", std::bind_front(key_value_step, Store::resident, by_age), kShapes),
      timed("kv_step/dram", std::bind_front(key_value_step, Store::dram, Eviction()), kShapes),
      timed("mch_step", std::bind_front(managed_collision_step, Module::mch), kShapes),
      timed("hash_step", std::bind_front(managed_collision_step, Module::hash), kShapes)};
  for (const std::string schedule : {"base", "sparse-dist", "prefetch"})
    list.push_back(
        {"pipelined_steps/" + schedule, std::bind_front(pipelined_steps, schedule), kShapes});
  return list;
}

}  // namespace embsim
