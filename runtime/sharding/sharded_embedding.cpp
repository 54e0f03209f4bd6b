#include "embsim/sharded_embedding.h"

#include <array>
#include <bit>

#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "runtime/sharding/gather.h"
#include "runtime/sharding/plan_file.h"
#include "runtime/sharding/ranks/agreement.h"
#include "runtime/tables/checkpoint/reader.h"
#include "runtime/tables/module_batch.h"
#include "runtime/tables/raw_batch.h"
#include "runtime/tables/tbe/embedding_options.h"

namespace embsim {
namespace {

/// All that decides what the ranks send each other, and how they train it.
std::map<std::string, std::string> settings_of(const ShardLayout& layout) {
  std::map<std::string, std::string> settings{
      {"feature_table_map", joined(layout.options.feature_table_map)},
      {"optimizer", std::string(name_of(layout.options.optimizer.type))},
      {"plan", to_plan_file(layout.plan)}};
  for (const TableOptions& table : layout.options.tables) {
    const TableSpec& spec = table.spec;
    settings["dim"] += fmt::format("{} ", spec.dim);
    settings["number of rows"] += fmt::format("{} ", spec.rows);
    settings["dtype, pooling or module"] +=
        fmt::format("{} {} {} ", name_of(spec.dtype), name_of(spec.pooling), name_of(spec.module));
    settings["buckets or input_hash_size"] += fmt::format(
        "{} {} ", table.collision.buckets, table.collision.input_hash_size.value_or(-1));
  }
  return settings;
}

struct ShardedBatch : ModuleBatch {
  explicit ShardedBatch(ShardedEmbedding::State& tables) : stages(tables) {}

  ConstAnyView ids() const override { return stages.batch().indices; }

  ShardedStep stages;
};

/// Routing leaves padding out, so a batch need not be rewritten for it.
std::vector<TableSpec> without_padding(std::vector<TableSpec> tables) {
  for (TableSpec& table : tables) table.padding_idx.reset();
  return tables;
}

template <class Float, class Any>
View<Float> as_fp32(Any values, const char* name) {
  if (values.dtype() != DType::fp32)
    throw Error(name, fmt::format("is {}", name_of(values.dtype())), "sharded tables take fp32");
  return {static_cast<Float*>(values.data()), values.size(), values.memory()};
}

}  // namespace

ShardedEmbedding::State::State(Stream& stream, Communicator& communicator,
                               ShardedEmbeddingOptions options)
    : backend(stream.backend()), ranks(communicator), layout(std::move(options), ranks.ranks()) {
  require_same_call(ranks, "making a ShardedEmbedding");
  require_alike(ranks, settings_of(layout));
  for (const ShardLayout::Group& group : layout.ranks[ranks.rank()].groups)
    modules.push_back(make_shard_module(stream, layout, group));
}

ShardedEmbedding::ShardedEmbedding(Stream& stream, Communicator& ranks,
                                   ShardedEmbeddingOptions options)
    : ShardedEmbedding(std::make_unique<State>(stream, ranks, std::move(options))) {}
ShardedEmbedding::ShardedEmbedding(std::unique_ptr<State> state)
    : EmbeddingModule(state->backend, without_padding(specs_of(state->layout.options)),
                      state->layout.options.feature_table_map),
      state_(std::move(state)) {}
ShardedEmbedding::ShardedEmbedding(ShardedEmbedding&&) noexcept = default;
ShardedEmbedding& ShardedEmbedding::operator=(ShardedEmbedding&&) noexcept = default;
ShardedEmbedding::~ShardedEmbedding() = default;

std::shared_ptr<ModuleBatch> ShardedEmbedding::make_batch(const Backend& /*backend*/) {
  return std::make_shared<ShardedBatch>(*state_);
}

void ShardedEmbedding::do_prefetch(Stream& stream, const JaggedView& batch, ModuleBatch& own) {
  ShardedStep& sharded = static_cast<ShardedBatch&>(own).stages;
  sharded.route(stream, batch, own.is_training);
  require_same_call(state_->ranks, own.is_training ? "forward" : "evaluation");
  sharded.exchange_sizes();
  sharded.exchange_ids();
  sharded.regroup();
  sharded.prefetch(stream);
}

void ShardedEmbedding::do_take_again(Stream& stream, const JaggedView& batch, ModuleBatch& own) {
  JaggedBatch again;
  copy_to_host(stream, batch, again);
  if (again != static_cast<ShardedBatch&>(own).stages.batch()) throw not_the_prefetched_batch();
}

void ShardedEmbedding::do_forward(Stream& stream, ModuleBatch& own, AnyView output) {
  ShardedStep& sharded = static_cast<ShardedBatch&>(own).stages;
  const View rows = as_fp32<float>(output, "output");
  require_same_call(state_->ranks, fmt::format("the lookup of batch {}", own.number));
  sharded.look_up(stream);
  sharded.exchange_output(stream, rows);
}

void ShardedEmbedding::do_backward(Stream& stream, ModuleBatch& own, ConstAnyView grad_output,
                                   View<float> grad_per_sample_weights) {
  ShardedStep& sharded = static_cast<ShardedBatch&>(own).stages;
  const View gradients = as_fp32<const float>(grad_output, "grad_output");
  if (!grad_per_sample_weights.empty())
    require_view(stream, grad_per_sample_weights, std::ssize(sharded.batch().per_sample_weights),
                 "grad_per_sample_weights");
  require_same_call(state_->ranks, fmt::format("backward of batch {}", own.number));
  // A rank without ids cannot show that it wants weight gradients, so it follows the others.
  std::array<std::uint64_t, 1> wanting{grad_per_sample_weights.empty() ? 0U : 1U};
  AllReduce<std::uint64_t>()(state_->ranks, wanting);
  sharded.exchange_gradients(stream, gradients);
  sharded.set_step(own.step);
  wanting[0] > 0 ? sharded.update(stream, grad_per_sample_weights) : sharded.update(stream);
}

void ShardedEmbedding::do_release(Stream* stream, ModuleBatch& own, bool /*was_looked_up*/) {
  static_cast<ShardedBatch&>(own).stages.release(stream);
}

// A train pipeline drives the shards' modules itself, so theirs is the step.
std::int64_t ShardedEmbedding::step() const {
  return state_->modules.empty() ? EmbeddingModule::step() : state_->modules.front().module->step();
}

void ShardedEmbedding::set_step(std::int64_t step) {
  EmbeddingModule::set_step(step);
  for (const ShardModule& shards : state_->modules) shards.module->set_step(step);
}

void ShardedEmbedding::set_learning_rate(float learning_rate) {
  for (const ShardModule& shards : state_->modules) shards.module->set_learning_rate(learning_rate);
}

bool ShardedEmbedding::can_prefetch_ahead() const { return state_->layout.plan.prefetch_pipeline; }

void ShardedEmbedding::save(Stream& stream, CheckpointWriter* checkpoint) {
  require_backend(stream);
  if ((checkpoint != nullptr) != (state_->ranks.rank() == 0))
    throw Error("checkpoint", "is given on another rank than 0, or not on that one",
                "pass null on the others");
  require_same_call(state_->ranks, "save");
  release_dropped(stream);
  save_shards(stream, *state_, checkpoint);
}

void ShardedEmbedding::load(Stream& stream, const Checkpoint& checkpoint) {
  require_backend(stream);
  release_all();
  for (const ShardModule& shards : state_->modules) shards.load(stream, checkpoint);
  const std::string& first = state_->layout.plan.tables.front().spec.name;
  EmbeddingModule::set_step(checkpoint.file().table(first).table().step);
}

std::string ShardedEmbedding::weights_digest(Stream& stream) {
  require_backend(stream);
  require_same_call(state_->ranks, "weights_digest");
  release_dropped(stream);
  return digest_of_shards(stream, *state_);
}

CollectiveBytes ShardedEmbedding::collective_bytes() {
  auto bytes =
      std::bit_cast<std::array<double, sizeof(CollectiveBytes) / sizeof(double)>>(state_->bytes);
  require_same_call(state_->ranks, "collective_bytes");
  AllReduce<double>()(state_->ranks, bytes);
  return std::bit_cast<CollectiveBytes>(bytes);
}

}  // namespace embsim
