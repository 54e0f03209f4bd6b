#include "embsim/sharded_embedding.h"

#include <array>
#include <bit>

#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "embsim/key_value.h"
#include "runtime/sharding/plan_file.h"
#include "runtime/sharding/ranks/agreement.h"
#include "runtime/sharding/sharded_step.h"

namespace embsim {
namespace {

/// All that decides what the ranks send each other, and how they train it.
std::map<std::string, std::string> settings_of(const ShardLayout& layout) {
  const Optimizer& optimizer = layout.options.optimizer;
  std::map<std::string, std::string> settings{
      {"feature_table_map", joined(layout.options.feature_table_map)},
      {"optimizer", fmt::format("{} {} {}", name_of(optimizer.type), optimizer.weight_decay,
                                optimizer.max_norm)},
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

/// Lays the tables out, once all ranks have been found to ask for the same.
ShardLayout agreed_layout(Communicator& ranks, ShardedEmbeddingOptions options) {
  ShardLayout layout(std::move(options), ranks.ranks());
  require_same_call(ranks, "making a ShardedEmbedding");
  require_alike(ranks, settings_of(layout));
  return layout;
}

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

/// Takes a batch through all stages of a step in turn, after checking that the ranks agree.
class ShardedBatch final : public ModuleBatch {
 public:
  explicit ShardedBatch(ShardedEmbedding::State& tables) : ranks_(tables.ranks), stages_(tables) {}

  ConstAnyView ids() const override { return stages_.batch().indices; }

  void prefetch(Stream& stream, const JaggedView& batch) override {
    stages_.route(stream, batch, is_training);
    require_same_call(ranks_, is_training ? "forward" : "evaluation");
    stages_.exchange_sizes();
    stages_.exchange_ids();
    stages_.regroup();
    stages_.prefetch(stream);
  }

  void take_again(Stream& stream, const JaggedView& batch) override {
    JaggedBatch again;
    copy_to_host(stream, batch, again);
    if (again != stages_.batch()) throw not_the_prefetched_batch();
  }

  void forward(Stream& stream, AnyView output) override {
    const View rows = as_fp32<float>(output, "output");
    require_same_call(ranks_, fmt::format("the lookup of batch {}", number));
    stages_.look_up(stream);
    stages_.exchange_output(stream, rows);
  }

  void backward(Stream& stream, ConstAnyView grad_output,
                View<float> grad_per_sample_weights) override {
    const View gradients = as_fp32<const float>(grad_output, "grad_output");
    if (!grad_per_sample_weights.empty())
      require_view(stream, grad_per_sample_weights, std::ssize(stages_.batch().per_sample_weights),
                   "grad_per_sample_weights");
    require_same_call(ranks_, fmt::format("backward of batch {}", number));
    // A rank without ids cannot show that it wants weight gradients, so it follows the others.
    const auto wanting = sum_over<std::uint64_t>(ranks_, grad_per_sample_weights.empty() ? 0 : 1);
    stages_.exchange_gradients(stream, gradients);
    stages_.set_step(step);
    stages_.update(stream, wanting > 0 ? std::optional(grad_per_sample_weights) : std::nullopt);
  }

  void release(Stream* stream, bool /*was_looked_up*/) override { stages_.release(stream); }

 private:
  Communicator& ranks_;
  ShardedStep stages_;
};

}  // namespace

ShardedEmbedding::State::State(Stream& stream, Communicator& communicator, ShardLayout own)
    : ModuleTables(stream.backend(),
                   {without_padding(specs_of(own.options)), own.options.feature_table_map}),
      ranks(communicator),
      layout(std::move(own)) {
  for (const ShardLayout::Group* group : layout.groups_of(ranks.rank()))
    modules.push_back(layout.make_module(stream, *group));
}

std::shared_ptr<ModuleBatch> ShardedEmbedding::State::make_batch() {
  return std::make_shared<ShardedBatch>(*this);
}

void ShardedEmbedding::State::set_learning_rate(float learning_rate) {
  for (const auto& module : modules) module->set_learning_rate(learning_rate);
}

ShardedEmbedding::ShardedEmbedding(Stream& stream, Communicator& ranks,
                                   ShardedEmbeddingOptions options)
    : EmbeddingModule(
          std::make_unique<State>(stream, ranks, agreed_layout(ranks, std::move(options)))) {}

ShardedEmbedding::State& ShardedEmbedding::state() const { return static_cast<State&>(*tables_); }

// A train pipeline drives the shards' modules itself, so theirs is the step.
std::int64_t ShardedEmbedding::step() const {
  return state().modules.empty() ? EmbeddingModule::step() : state().modules.front()->step();
}

void ShardedEmbedding::set_step(std::int64_t step) {
  EmbeddingModule::set_step(step);
  for (const auto& module : state().modules) module->set_step(step);
}

CollectiveBytes ShardedEmbedding::collective_bytes() {
  auto bytes =
      std::bit_cast<std::array<double, sizeof(CollectiveBytes) / sizeof(double)>>(state().bytes);
  require_same_call(state().ranks, "collective_bytes");
  AllReduce<double>()(state().ranks, bytes);
  return std::bit_cast<CollectiveBytes>(bytes);
}

std::vector<TierCounts> ShardedEmbedding::tiers() {
  std::vector<TierCounts> own;
  for (const std::unique_ptr<LocalEmbedding>& module : state().modules) {
    if (const auto* keyed = dynamic_cast<const KeyValueEmbedding*>(module.get()))
      add_tiers(own, keyed->counters().tiers);
  }
  Communicator& ranks = state().ranks;
  require_same_call(ranks, "tiers");
  std::vector<TierCounts> all;
  for (const auto& of_rank : all_to_all(ranks, std::vector(ranks.ranks(), own)))
    add_tiers(all, of_rank);
  return all;
}

}  // namespace embsim
