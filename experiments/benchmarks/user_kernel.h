#pragma once

#include <functional>

#include "check/problem.h"
#include "experiments/benchmarks/suite.h"

namespace embsim {

/// A user's kernel for one of the operators, which takes the inputs of that operator's cases.
struct UserKernel {
  /// What became of a problem that the kernel did not get wrong.
  struct Outcome {
    std::string refusal{};  ///< Why the kernel does not take the problem, if it does not.
    bool on_gpu = false;
  };

  std::string op;
  Value supported;  ///< What the kernel supports, in the form of `Draw::supported`.
  /// Runs the kernel on a problem of the named benchmark, and throws if its answer is wrong.
  std::function<Outcome(const std::string& name, const Problem&)> check;
  /// Sets the kernel up for batches that each put inputs of their own in place of some of `first`.
  /// The result calls the kernel on the next batch, and waits for it.
  std::function<std::function<void()>(const CaseInputs& first,
                                      const std::vector<CaseInputs>& batches)>
      prepare;
};

/// A user's kernel, and the benchmark of ours that does the same work.
struct KernelPair {
  Benchmark ours;
  Benchmark kernel;
  bool on_gpu;  ///< Whether the user's kernel runs on a GPU.
};

/// Checks `options.kernel` on each workload of its operator that the options choose, and lists
/// those that it takes. Both of a pair are timed by the host's clock, until their work is done.
std::vector<KernelPair> checked_pairs(const BenchOptions& options, std::vector<std::string>& notes);

}  // namespace embsim
