#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/names.h"

namespace embsim {

/// What a stage does for one batch, in the order of a serial loop.
enum class Role : std::uint8_t {
  read,
  copy,
  postproc,
  route,
  exchange_sizes,
  sizes,
  exchange_ids,
  regroup,
  totals,
  prefetch,
  lookup,
  exchange_output,
  zero_grad,
  forward,
  backward,
  exchange_gradients,
  all_reduce,
  update,
  optimizer,
  synchronize,
  custom,  ///< A schedule's own.
};

template <>
inline constexpr auto kNames<Role> = std::to_array<std::string_view>(
    {"read",           "copy",     "postproc",     "route",
     "exchange_sizes", "sizes",    "exchange_ids", "regroup",
     "totals",         "prefetch", "lookup",       "exchange_output",
     "zero_grad",      "forward",  "backward",     "exchange_gradients",
     "all_reduce",     "update",   "optimizer",    "synchronize"});

/// Whether the role is one of the stages from a postproc's result to the embeddings that forward
/// takes.
constexpr bool serves_lookups(Role role) {
  return role >= Role::route && role <= Role::exchange_output;
}

struct Stage {
  /// Whether a whole step can do without this stage.
  bool is_optional() const { return late || role == Role::prefetch || role == Role::synchronize; }

  std::string name;
  Role role = Role::custom;
  std::vector<std::string> reads{};
  std::vector<std::string> writes{};
  std::vector<std::string> locks{};  ///< Stages may take these in any order, but not at once.
  bool collective = false;
  bool late = false;  ///< The stage works within forward, for what could not be pipelined.
  double us = 0;      ///< A custom stage's time.
};

/// The stages that every schedule knows, in serial order and with their late twins.
std::vector<Stage> standard_stages();

}  // namespace embsim
