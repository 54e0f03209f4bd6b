#pragma once

#include "check/problem.h"
#include "runtime/tables/zch/collision_map.h"

namespace embsim {

struct RemapInputs {
  MapConfig map;
  std::vector<std::vector<RawId>> batches{};  ///< Batch b comes at time b + 1.
  std::vector<RawId> identities{};            ///< For hash ZCH: the id in each slot at the start.
  bool readonly = false;
};

/// Batches through a map of either kind. Its outputs are "remapped"; "owned", 1 where an id has
/// that row to itself; "reassigned", each batch's rows that got a new owner, ascending; and
/// "identities", the id in each row at the end. Its parts are its batches.
class RemapProblem final : public ExactProblem {
 public:
  explicit RemapProblem(RemapInputs inputs);

  std::string_view op() const override {
    return inputs_.map.module == Module::mch ? "mch_remap" : "hash_remap";
  }
  CaseInputs case_inputs() const override;
  Outputs run(Stream& stream) const override;

  Parts parts() const override { return all_parts(std::ssize(inputs_.batches)); }
  Slice slice(const Parts& parts, const Outputs& outputs) const override;

 private:
  std::string place_in(const std::string& name, std::int64_t position) const override;

  RemapInputs inputs_;
};

}  // namespace embsim
