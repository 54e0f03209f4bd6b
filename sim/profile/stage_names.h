#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/pipeline/schedule.h"
#include "sim/profile/recording.h"

// What the names in a profile say about the stages of a step.

namespace embsim {

/// The stage for whatever belongs to no other, such as metrics and logging.
inline constexpr Role kOtherStage = Role::custom;

inline std::string stage_name(Role stage) {
  return std::string(stage == kOtherStage ? "other" : name_of(stage));
}

/// Whether the stage is the dense model's. Ranges of such a stage may hold those of other stages.
constexpr bool is_dense(Role stage) {
  using enum Role;
  return stage == zero_grad || stage == forward || stage == backward || stage == optimizer;
}

/// The stage of one of FBGEMM's kernels or operators.
std::optional<Role> stage_of_kernel(std::string_view name);
/// The stage of a range that TorchRec, FBGEMM or PyTorch records.
std::optional<Role> stage_of_range(std::string_view name);
/// Whether the kernel permutes a KeyedJaggedTensor, as both `route` and `regroup` do.
bool is_permutation(std::string_view kernel);

/// The recording's `range_names` as they are listed, without the batch's number that TorchRec puts
/// in names such as "## forward 17 ##".
std::vector<std::string> listed_range_names(const Recording& recording);

/// The start of a name, for a regular expression. Templates make names of many kilobytes, and the
/// standard library's matcher recurses on each character.
inline std::string searched_part(const std::string& name) { return name.substr(0, 2000); }

}  // namespace embsim
