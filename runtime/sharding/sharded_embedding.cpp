#include "embsim/sharded_embedding.h"

#include <array>
#include <bit>

#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "runtime/sharding/gather.h"
#include "runtime/sharding/plan_file.h"
#include "runtime/sharding/ranks/agreement.h"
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

}  // namespace

ShardedEmbedding::State::State(Stream& stream, Communicator& communicator,
                               ShardedEmbeddingOptions options)
    : backend(stream.backend()), ranks(communicator), layout(std::move(options), ranks.ranks()) {
  require_same_call(ranks, "making a ShardedEmbedding");
  require_alike(ranks, settings_of(layout));
  for (const ShardLayout::Group& group : layout.ranks[ranks.rank()].groups)
    modules.push_back(make_shard_module(stream, layout, group));
  step.emplace(*this);
}

ShardedEmbedding::ShardedEmbedding(Stream& stream, Communicator& ranks,
                                   ShardedEmbeddingOptions options)
    : state_(std::make_unique<State>(stream, ranks, std::move(options))) {}
ShardedEmbedding::ShardedEmbedding(ShardedEmbedding&&) noexcept = default;
ShardedEmbedding& ShardedEmbedding::operator=(ShardedEmbedding&&) noexcept = default;
ShardedEmbedding::~ShardedEmbedding() = default;

std::int64_t ShardedEmbedding::output_size(const JaggedView& batch) const {
  return InputDistSend::output_size(state_->layout, batch);
}

void ShardedEmbedding::forward(Stream& stream, const JaggedView& batch, View<float> output) {
  require_owner(stream, state_->backend, "collection");
  require_view(stream, output, output_size(batch), "output");
  ShardedStep& step = *state_->step;
  state_->awaits_backward = false;
  step.route(stream, batch);
  require_same_call(state_->ranks, "forward");
  step.exchange_sizes();
  step.exchange_ids();
  step.regroup();
  step.look_up(stream, /*ahead=*/false);
  step.exchange_output(stream, output);
  state_->awaits_backward = true;
}

void ShardedEmbedding::backward(Stream& stream, View<const float> grad_output) {
  require_owner(stream, state_->backend, "collection");
  if (!state_->awaits_backward) throw no_forward_waits();
  require_same_call(state_->ranks, "backward");
  state_->step->exchange_gradients(stream, grad_output);
  state_->awaits_backward = false;
  state_->step->update(stream);
}

void ShardedEmbedding::save(Stream& stream, CheckpointWriter* checkpoint) {
  require_owner(stream, state_->backend, "collection");
  if ((checkpoint != nullptr) != (state_->ranks.rank() == 0))
    throw Error("checkpoint", "is given on another rank than 0, or not on that one",
                "pass null on the others");
  require_same_call(state_->ranks, "save");
  save_shards(stream, *state_, checkpoint);
}

void ShardedEmbedding::load(Stream& stream, const Checkpoint& checkpoint) {
  require_owner(stream, state_->backend, "collection");
  state_->awaits_backward = false;
  for (const auto& module : state_->modules) module->load(stream, checkpoint);
}

std::string ShardedEmbedding::weights_digest(Stream& stream) {
  require_owner(stream, state_->backend, "collection");
  require_same_call(state_->ranks, "weights_digest");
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
