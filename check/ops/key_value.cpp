#include <algorithm>

#include "check/any_input.h"
#include "check/cases/shared_keys.h"
#include "check/ops/backward.h"
#include "check/registry.h"
#include "core/ops/preconditions.h"
#include "runtime/tables/kv/keyed_bags.h"

namespace embsim {
namespace {

constexpr const char* kKeys = "weight_id";
constexpr const char* kWeights = "weight";

struct KeyValueInputs {
  int dim;
  DType dtype = DType::fp32;
  TypedBatch batch{};  ///< One feature's bags, whose indices are keys.
  Pooling pooling = Pooling::sum;
  HostArray grad_output{};
  Optimizer optimizer{};
  std::int64_t cache_sets = 0;  ///< The sets of the cache, or 0 for resident rows.

  void describe(CaseIo& io) {
    io.required("dim", dim);
    io.optional("dtype", dtype, /*is_written=*/true, read_float_dtype);
    io.optional("cache_sets", cache_sets, cache_sets != 0);
    io.required("pooling", pooling);
    describe_bags(io, batch, 1);
    describe_step(io, grad_output, optimizer);
  }
};

/// The first step of a key-value table whose rows start at zero, which is judged as the same step
/// on a dense table with a row for each key. The outputs are "weight_id", ascending, and "weight".
/// The parts are the positions of the keys in the batch.
class KeyValueProblem final : public Problem {
 public:
  explicit KeyValueProblem(KeyValueInputs inputs)
      : inputs_(std::move(inputs)), keys_(inputs_.batch.indices.integers()) {
    require_count(inputs_.dim, kMaxDim, "dim");
    if (inputs_.cache_sets != 0) require_count(inputs_.cache_sets, 1 << 16, "cache_sets");
    std::ranges::sort(keys_);
    keys_.erase(std::unique(keys_.begin(), keys_.end()), keys_.end());

    ForwardInputs lookup{.batch = inputs_.batch, .pooling = inputs_.pooling};
    lookup.tables->add("0", HostArray(inputs_.dtype, {std::ssize(keys_), inputs_.dim}));
    HostArray& rows = lookup.batch.indices;
    for (std::int64_t i = 0; i < rows.size(); ++i)
      rows.set_integer(i, std::ranges::lower_bound(keys_, rows.integer(i)) - keys_.begin());
    dense_ = std::make_unique<BackwardProblem>(
        BackwardInputs{lookup, inputs_.grad_output, inputs_.optimizer});
  }

  std::string_view op() const override { return "kv_backward"; }
  CaseInputs case_inputs() const override { return CaseIo::write(inputs_); }
  Parts parts() const override { return all_parts(inputs_.batch.indices.size()); }

  Slice slice(const Parts& parts, const Outputs& /*outputs*/) const override {
    KeyValueInputs fewer = inputs_;
    fewer.batch = inputs_.batch.only(parts);
    if (inputs_.pooling == Pooling::none)
      fewer.grad_output = pick(inputs_.grad_output, parts, inputs_.dim);
    return {std::make_unique<KeyValueProblem>(std::move(fewer))};
  }

  Outputs run(Stream& stream) const override {
    const RecordLayout layout{inputs_.dim, inputs_.dtype,
                              state_widths(inputs_.optimizer.type, inputs_.dim)};
    const KeyedRowsConfig config{{Buckets::over(0, 1)}, layout, {.seeds = {0}}};
    KeyedBags bags(stream.backend(),
                   inputs_.cache_sets == 0 ? make_resident_rows(stream, config)
                                           : make_cached_rows(stream, config, inputs_.cache_sets,
                                                              make_dram_store(config)),
                   {0}, inputs_.pooling);
    CallArrays arrays(stream);
    const AnyView pooled = arrays.output("pooled", DType::fp32, inputs_.grad_output.size());
    bags.forward(stream, inputs_.batch.view(), pooled, 1);
    bags.backward(stream, arrays.input(inputs_.grad_output.view()), inputs_.optimizer, 1);

    std::vector<RawId> found;
    std::vector<std::byte> weights;
    bags.rows().scan(stream, 0, [&](Record record) {
      found.push_back(record.tag().key);
      const std::span row = record.bytes().subspan(layout.weights_at(), layout.weights_bytes());
      weights.insert(weights.end(), row.begin(), row.end());
    });
    return {{kKeys, HostArray(found)},
            {kWeights, HostArray({weights.data(), std::ssize(found) * layout.dim, layout.dtype})}};
  }

  Verdict judge(const Outputs& outputs) const override {
    Verdict total;
    for (const auto& [name, output] : outputs)
      total.add(name == kKeys ? judge_equal(name, output, HostArray(keys_))
                              : judge_weights(output));
    return total;
  }

  HostArray adopt(const std::string& name, HostArray output) const override {
    require_output(name, {kKeys, kWeights});
    return output;
  }

 private:
  Verdict judge_weights(const HostArray& weights) const {
    Verdict verdict = judge_size(kWeights, weights, std::ssize(keys_) * inputs_.dim);
    if (!verdict.passed()) return verdict;
    verdict = dense_->judge({{"tables[0]", weights}});
    for (std::optional<WrongValue>* value : {&verdict.worst_wrong, &verdict.first_wrong}) {
      if (!*value) continue;
      WrongValue& wrong = **value;
      wrong.output = kWeights;
      wrong.place = fmt::format("key {}, column {}", keys_[wrong.position / inputs_.dim],
                                wrong.position % inputs_.dim);
      verdict.failure = wrong.place + ": " + wrong.difference;
    }
    return verdict;
  }

  KeyValueInputs inputs_;
  std::vector<RawId> keys_;  ///< The batch's distinct keys, ascending.
  std::unique_ptr<BackwardProblem> dense_;
};

std::unique_ptr<Problem> awkward_key_value(Draw& draw) {
  Random random(draw.seed, draw.round);
  KeyValueInputs inputs{
      .dim = draw.dim(kWidths[draw.round % kWidths.size()]),
      .dtype = draw.float_type("dtype", kFloatTypes[draw.round % kFloatTypes.size()]),
      .pooling = draw.choose("pooling", any_of<Pooling>(random)),
      .optimizer = any_optimizer(random, draw),
      .cache_sets = draw.choose("cache_sets", random.pick({0, 0, 1, 3}))};
  const bool pooled = inputs.pooling != Pooling::none;
  const std::int64_t budget = std::clamp(10'000 / inputs.dim, 4, 300);
  const std::int64_t distinct = random.pick({1, 6, 1000});
  JaggedBatch batch = any_batch(random, draw, {1, budget, budget, pooled && random.chance(0.3)},
                                [&](int /*f*/) { return distinct; });
  if (batch.shape.features() > 1) batch.shape = BatchShape::fixed(1, batch.shape.bags());
  std::ranges::transform(batch.indices, batch.indices.begin(), spread);
  inputs.batch = TypedBatch(batch, DType::int64, draw.offset_type(any_int_type(random)));
  const std::int64_t output_rows = pooled ? batch.shape.bags() : std::ssize(batch.indices);
  inputs.grad_output = HostArray(any_floats(random, output_rows * inputs.dim));
  const float scale = one_sided_scale(std::ssize(batch.indices));
  for (std::int64_t i = 0; draw.given && i < inputs.grad_output.size(); ++i)
    inputs.grad_output.set_number(i, scale * one_sided(random, i % inputs.dim));
  return std::make_unique<KeyValueProblem>(std::move(inputs));
}

/// The rows are resident, and all have the first table's width and type. The data's rows stand for
/// keys, and every key has its row beforehand.
Workload time_key_value(bool trains, Arena& arena, const WorkloadData& data) {
  const TableSpec& first = data.tables.front();
  const Optimizer optimizer{.type = trains ? kUsualOptimizer : OptimizerType::exact_sgd};
  const RecordLayout layout{first.dim, first.dtype, state_widths(optimizer.type, first.dim)};
  const KeyedRowsConfig config{std::vector(data.tables.size(), Buckets::over(0, 1)),
                               layout,
                               {std::vector<std::uint64_t>(data.tables.size()), 0.01F}};
  const auto bags =
      std::make_shared<KeyedBags>(arena.stream.backend(), make_resident_rows(arena.stream, config),
                                  data.feature_table_map, first.pooling);
  const auto size_for = [&](const JaggedView& batch) { return bags->output_size(batch); };
  const View output = arena.make_output(size_for);
  const View grad = arena.make_output(size_for);
  const auto call = [=](Stream& stream, const TimedBatch& batch) {
    bags->forward(stream, batch.jagged, batch.output(output), 1);
    if (trains) bags->backward(stream, batch.output(grad), optimizer, 1);
  };
  for (const TimedBatch& batch : arena.batches) call(arena.stream, batch);

  const double rows = data.row_bytes([&](const TableSpec& /*table*/) { return layout.bytes(); });
  const double forward_bytes = data.batch_bytes() + arena.output_bytes + rows;
  return arena.workload(trains ? 2 * forward_bytes + rows : forward_bytes, call);
}

}  // namespace

CheckedOperator key_value_check() {
  const std::vector workloads{
      timed("kv_forward", std::bind_front(time_key_value, false),
            {.has_rows = true, .wide_rows = true, .remembers_ids = true}),
      timed("kv_backward/with_forward", std::bind_front(time_key_value, true),
            {.has_rows = true, .remembers_ids = true})};
  return {{"kv_backward"},
          read_problem<KeyValueProblem, KeyValueInputs>,
          awkward_key_value,
          workloads,
          kWeights};
}

}  // namespace embsim
