#include "check/ops/backward.h"

#include <algorithm>
#include <map>

#include "check/any_input.h"
#include "check/cases/shared_keys.h"
#include "check/registry.h"
#include "core/base/text.h"
#include "core/names.h"
#include "core/ops/preconditions.h"
#include "runtime/tables/kv/keyed_bags.h"

namespace embsim {

struct KeyValueInputs {
  int dim;
  DType dtype = DType::fp32;
  TypedBatch batch{};  ///< Of one feature. Its indices are keys.
  Pooling pooling = Pooling::sum;
  HostArray grad_output{};
  Optimizer optimizer{};
  std::int64_t cache_sets = 0;  ///< With 0, the rows are resident.
};

/// The first step of a key-value table whose rows start at zero. Its outputs are "weight_id",
/// ascending, and "weight". It is judged as the same step on a dense table with a row for each key.
/// Its parts are its keys' positions.
class KeyValueProblem final : public Problem {
 public:
  explicit KeyValueProblem(KeyValueInputs inputs);

  std::string_view op() const override { return "kv_backward"; }
  CaseInputs case_inputs() const override;
  Outputs run(Stream& stream) const override;
  Verdict judge(const Outputs& outputs) const override;
  HostArray adopt(const std::string& name, HostArray output) const override;

  Parts parts() const override { return all_parts(inputs_.batch.indices.size()); }
  Slice slice(const Parts& parts, const Outputs& outputs) const override;

 private:
  Verdict judge_weights(const HostArray& weights) const;

  KeyValueInputs inputs_;
  std::vector<RawId> keys_;  ///< Distinct and ascending.
  std::unique_ptr<BackwardProblem> dense_;
};

namespace {

constexpr const char* kKeys = "weight_id";
constexpr const char* kWeights = "weight";
constexpr const char* kDenseWeights = "tables[0]";

/// For one table of one bucket.
class SmallStore final : public RowStore {
 public:
  void read(std::span<const Record> records) override {
    for (const Record& record : records) {
      const auto row = rows_.find(record.tag().key);
      row == rows_.end() ? record.invalidate() : record.assign(Record(row->second));
    }
  }
  void write(std::span<const Record> records) override {
    for (const Record& record : records) {
      rows_[record.tag().key].assign(record.bytes().begin(), record.bytes().end());
      if (record.tag().valid == 0) rows_.erase(record.tag().key);
    }
  }
  void scan(int /*table*/, bool /*ordered*/, const std::function<void(Record)>& visit) override {
    for (auto copies = rows_; auto& [key, bytes] : copies) visit(Record(bytes));
  }

 private:
  std::map<RawId, std::vector<std::byte>> rows_;
};

}  // namespace

KeyValueProblem::KeyValueProblem(KeyValueInputs inputs)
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

CaseInputs KeyValueProblem::case_inputs() const {
  CaseInputs fields{{"dim", std::int64_t{inputs_.dim}},
                    {"dtype", std::string(name_of(inputs_.dtype))},
                    {"cache_sets", inputs_.cache_sets},
                    {"indices", inputs_.batch.indices}};
  for (auto& field : dense_->case_inputs()) {
    const std::string& name = field.first;
    if (name == "indices" || name == "step" || name.starts_with("tables") ||
        name.starts_with("state"))
      continue;
    fields.push_back(std::move(field));
  }
  return fields;
}

Outputs KeyValueProblem::run(Stream& stream) const {
  const RecordLayout layout{inputs_.dim, inputs_.dtype,
                            state_widths(inputs_.optimizer.type, inputs_.dim)};
  const KeyedRowsConfig config{{Buckets::over(0, 1)}, layout};
  KeyedBags bags(stream.backend(),
                 inputs_.cache_sets == 0 ? make_resident_rows(stream, config)
                                         : make_cached_rows(stream, config, inputs_.cache_sets,
                                                            std::make_unique<SmallStore>()),
                 {0}, inputs_.pooling);
  const OutputArray output(stream, DType::fp32, inputs_.grad_output.size());
  bags.forward(stream, inputs_.batch.view(), output.view(), 1);
  StagedArray gradient(stream.backend());
  bags.backward(stream, gradient.stage(stream, inputs_.grad_output.view()), inputs_.optimizer, 1);

  std::vector<RawId> found;
  std::vector<std::byte> weights;
  bags.rows().scan(stream, {.table = 0, .ordered = true}, [&](Record record) {
    found.push_back(record.tag().key);
    weights.insert(weights.end(), record.bytes().begin() + layout.weights_at(),
                   record.bytes().end());
    return false;
  });
  return {{kKeys, HostArray(found)},
          {kWeights, HostArray({weights.data(), std::ssize(found) * layout.dim, layout.dtype})}};
}

Verdict KeyValueProblem::judge(const Outputs& outputs) const {
  Verdict total;
  for (const auto& [name, output] : outputs)
    total.add(name == kKeys ? judge_equal(name, output, HostArray(keys_)) : judge_weights(output));
  return total;
}

Verdict KeyValueProblem::judge_weights(const HostArray& weights) const {
  Verdict verdict = judge_size(kWeights, weights, std::ssize(keys_) * inputs_.dim);
  if (!verdict.passed()) return verdict;
  verdict = dense_->judge({{kDenseWeights, weights}});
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

HostArray KeyValueProblem::adopt(const std::string& name, HostArray output) const {
  require_output(name, {kKeys, kWeights});
  return output;
}

Slice KeyValueProblem::slice(const Parts& parts, const Outputs& /*outputs*/) const {
  KeyValueInputs fewer = inputs_;
  fewer.batch = inputs_.batch.only(parts);
  if (inputs_.pooling == Pooling::none)
    fewer.grad_output = pick(inputs_.grad_output, parts, inputs_.dim);
  return {std::make_unique<KeyValueProblem>(std::move(fewer))};
}

namespace {

std::unique_ptr<Problem> read_key_value(const CaseSource& source) {
  const Value& inputs = source.inputs;
  inputs.allow_keys({"dim", "dtype", "indices", "offsets", "pooling", "per_sample_weights",
                     "batch_size_per_feature_per_rank", "grad_output", "optimizer", "cache_sets"});
  KeyValueInputs step{.dim = inputs["dim"].as<int>(),
                      .pooling = inputs["pooling"].as<Pooling>(),
                      .grad_output = read_floats(inputs["grad_output"], {}),
                      .optimizer = read_optimizer(inputs["optimizer"])};
  if (const auto dtype = inputs.find("dtype"))
    step.dtype = parse_float_dtype(dtype->text(), dtype->place());
  inputs.read_key("cache_sets", step.cache_sets);
  read_bags(inputs, 1, step.batch);
  return std::make_unique<KeyValueProblem>(std::move(step));
}

std::unique_ptr<Problem> awkward_key_value(std::uint64_t seed, int round) {
  Random random(seed, round);
  KeyValueInputs inputs{.dim = kWidths[round % kWidths.size()],
                        .dtype = kFloatTypes[round % kFloatTypes.size()],
                        .pooling = any_of<Pooling>(random),
                        .optimizer = any_optimizer(random),
                        .cache_sets = random.pick({0, 0, 1, 3})};
  const bool pooled = inputs.pooling != Pooling::none;
  const std::int64_t budget = std::clamp(10'000 / inputs.dim, 4, 300);
  const std::int64_t distinct = random.pick({1, 6, 1000});
  JaggedBatch batch = any_batch(random, any_shape(random, 1, budget, pooled && random.chance(0.3)),
                                budget, [&](int /*f*/) { return distinct; });
  std::ranges::transform(batch.indices, batch.indices.begin(), spread);
  inputs.batch = TypedBatch(batch, DType::int64, any_int_type(random));
  inputs.grad_output = HostArray(
      DType::fp32, {(pooled ? batch.shape.bags() : std::ssize(batch.indices)) * inputs.dim});
  for (std::int64_t i = 0; i < inputs.grad_output.size(); ++i)
    inputs.grad_output.set_number(i, random.signed_unit());
  return std::make_unique<KeyValueProblem>(std::move(inputs));
}

}  // namespace

CheckedOperator key_value_check() { return {{"kv_backward"}, read_key_value, awkward_key_value}; }

}  // namespace embsim
