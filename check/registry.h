#pragma once

#include "check/cases/case_file.h"
#include "check/cases/case_io.h"
#include "check/draw.h"
#include "check/timing/arena.h"

// The one list of embsim's operators. `embsim check`, case files, `embsim bench`, the GPU run and
// `embsim.testing` all take them from here.

namespace embsim {

/// A case, as far as it has been read before its problem is made.
struct CaseSource {
  std::string op;
  Value inputs;
  const std::vector<KernelOutputs>& kernels;
};

/// Makes the problem of a case, for an operator whose `Inputs` need nothing but their own keys.
template <class Made, class Inputs>
std::unique_ptr<Problem> read_problem(const CaseSource& source) {
  return std::make_unique<Made>(CaseIo::read<Inputs>(source.inputs));
}

/// Enough rounds to meet every width with every stored type. Four seeds in a row then meet each of
/// those with every pooling mode.
inline constexpr int kAwkwardRounds = 75;

/// Gives a seeded problem at the sizes where kernels go wrong: around the widths of vectors, warps
/// and blocks, with empty bags, features, ranks and batches, pruned ids, and ids past 32 bits.
/// Successive rounds step through the widths, types and modes; all else is drawn from the seed.
/// If the draw has given lookups, only the settings are drawn, and the problem is built on those.
using DrawProblem = std::unique_ptr<Problem> (*)(Draw& draw);

/// An operator, or a few that take the same inputs.
struct CheckedOperator {
  /// Draws a problem without restrictions.
  std::unique_ptr<Problem> awkward(std::uint64_t seed, int round) const {
    Draw unrestricted(seed, round);
    return draw(unrestricted);
  }

  std::vector<std::string_view> names;  ///< The values of "op" in its cases.
  std::function<std::unique_ptr<Problem>(const CaseSource&)> read;  ///< Makes a case's problem.
  DrawProblem draw;
  std::vector<TimedOperator> workloads;
  std::string_view main_output = "output";  ///< The output that a user's kernel may return alone.
  /// Whether all outputs are floats. Otherwise `holds_floats` tells by an output's name.
  bool only_floats = false;
};

/// Every operator, in the order in which they are checked and timed.
const std::vector<CheckedOperator>& checked_operators();

/// Throws if no operator has that name.
const CheckedOperator& find_operator(std::string_view name);

/// The workloads of all operators.
std::vector<TimedOperator> timed_operators();

}  // namespace embsim
