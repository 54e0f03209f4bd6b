#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/ops/bag_edits.h"

namespace embsim {

/// Checks the edits of a chain, and joins them into the steps of each feature of the result. The
/// functions that add an edit take the settings of the operators in <embsim/postproc.h>.
class EditPlan {
 public:
  /// Starts a plan that copies `batch`, with room for that many edits other than permutations.
  void start(const JaggedView& batch, int steps);

  void permute(std::span<const int> order);
  void truncate(std::span<const std::int64_t> max_lengths, Keep keep);
  void map_ids(std::span<const std::int64_t> rows, BagStep::Kind how);
  void append_negatives(std::span<const std::int64_t> rows, const Negatives& negatives);
  void weigh(const Stream& stream, View<const float> weights);

  /// The shape of the result.
  const BatchShape& shape() const { return shape_; }
  /// Ends the plan for the batch that started it. The result is valid until the next `start`.
  BagEdits finish(const JaggedView& batch);

 private:
  /// What the host knows of the length of a feature's bags.
  struct Lengths {
    std::int64_t most;   ///< A bound on each bag, or 2^31 - 1 if nothing bounds it.
    std::int64_t added;  ///< The negatives that each bag has been given.
  };

  std::int64_t bags_of(int feature) const;
  /// Gives each feature its next step, which `step_of(feature)` makes.
  template <class StepOf>
  void add_step(const StepOf& step_of);
  /// A bound on the ids that the edits so far leave.
  std::int64_t most_ids();

  BatchShape shape_;
  int input_features_ = 0;
  std::int64_t input_ids_ = 0;
  bool weighted_ = false;
  int steps_per_feature_ = 0;
  int steps_taken_ = 0;
  // These lists go by the result's features.
  std::vector<int> sources_;
  std::vector<Lengths> lengths_;
  std::vector<BagStep> steps_;
  std::vector<std::int64_t> uses_;  ///< By feature of the input: how often the result has it.
};

}  // namespace embsim
