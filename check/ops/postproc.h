#pragma once

#include <array>

#include "check/problem.h"
#include "core/names.h"
#include "embsim/postproc.h"

namespace embsim {

enum class PostprocOp : std::uint8_t {
  permute_features,
  truncate_bags,
  hash_ids,
  clamp_ids,
  append_negatives,
  weigh_positions,
  deduplicate_bags,
};

template <>
inline constexpr auto kNames<PostprocOp> =
    std::to_array<std::string_view>({"permute_features", "truncate_bags", "hash_ids", "clamp_ids",
                                     "append_negatives", "weigh_positions", "deduplicate_bags"});
template <>
inline constexpr auto kNames<Keep> = std::to_array<std::string_view>({"first", "last"});

/// Each operator reads only its own settings.
struct PostprocInputs {
  /// What case files call `numbers`. Null if the operator has none.
  const char* name_of_numbers() const;

  PostprocOp op;
  TypedBatch batch;
  std::vector<std::int64_t> numbers{};  ///< The order, the most lengths, or the rows.
  Keep keep = Keep::first;
  Negatives negatives{};
  std::vector<float> position_weights{};
};

/// Its outputs are "offsets", "indices" and, if it has any, "weights" and "inverse_indices", none
/// of which can be sliced. Its parts are its indices.
class PostprocProblem final : public ExactProblem {
 public:
  explicit PostprocProblem(PostprocInputs inputs);

  std::string_view op() const override { return name_of(inputs_.op); }
  CaseInputs case_inputs() const override;
  Outputs run(Stream& stream) const override;
  Parts parts() const override { return all_parts(inputs_.batch.indices.size()); }
  Slice slice(const Parts& parts, const Outputs& outputs) const override;

 private:
  PostprocInputs inputs_;
};

struct ExpansionInputs {
  std::vector<std::int64_t> batch_sizes;  ///< By feature, after deduplication.
  std::vector<std::int64_t> inverse_indices;
  std::vector<std::int64_t> dims;
  std::vector<float> pooled;
  std::vector<float> grad_output;
};

/// Its outputs are "output" and "grad_pooled".
class ExpansionProblem final : public ExactProblem {
 public:
  explicit ExpansionProblem(ExpansionInputs inputs);

  std::string_view op() const override { return "expand_pooled"; }
  CaseInputs case_inputs() const override;
  Outputs run(Stream& stream) const override;

 private:
  ExpansionInputs inputs_;
};

}  // namespace embsim
