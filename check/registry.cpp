#include "check/registry.h"

#include "core/names.h"

namespace embsim {

// Each entry is in a file of ops/, with the operator's problem, case, awkward shapes and workloads.
CheckedOperator forward_check();
CheckedOperator backward_check();
CheckedOperator cached_check();
CheckedOperator bounds_check();
CheckedOperator linearize_check();
CheckedOperator row_idx_check();
CheckedOperator unique_check();
CheckedOperator prefetch_check();
CheckedOperator quantize_check();
CheckedOperator quantized_forward_check();
CheckedOperator pruning_check();
CheckedOperator bucketize_check();
CheckedOperator mch_check();
CheckedOperator hash_check();
CheckedOperator key_value_check();
CheckedOperator postproc_check();
CheckedOperator expansion_check();

const std::vector<CheckedOperator>& checked_operators() {
  static const std::vector<CheckedOperator> all{forward_check(),   backward_check(),
                                                cached_check(),    bounds_check(),
                                                linearize_check(), row_idx_check(),
                                                unique_check(),    prefetch_check(),
                                                quantize_check(),  quantized_forward_check(),
                                                pruning_check(),   bucketize_check(),
                                                mch_check(),       hash_check(),
                                                key_value_check(), postproc_check(),
                                                expansion_check()};
  return all;
}

const CheckedOperator& find_operator(std::string_view name) {
  std::vector<std::string_view> names;
  std::vector<const CheckedOperator*> owners;
  for (const CheckedOperator& one : checked_operators()) {
    names.insert(names.end(), one.names.begin(), one.names.end());
    owners.resize(names.size(), &one);
  }
  return *owners[choose(name, names, "op")];
}

std::vector<TimedOperator> timed_operators() {
  std::vector<TimedOperator> all;
  for (const CheckedOperator& one : checked_operators())
    all.insert(all.end(), one.workloads.begin(), one.workloads.end());
  return all;
}

}  // namespace embsim
