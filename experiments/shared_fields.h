#pragma once

// Options that several jobs have.

#include "core/base/fields.h"

namespace embsim {

inline constexpr auto kBackendNames =
    std::to_array<std::string_view>({"plain", "simd", "cuda", "emulated"});

inline Field backend_field(std::string& backend, std::string_view help) {
  return Field("backend", backend, help).among(kBackendNames);
}

inline Field backends_field(std::vector<std::string>& backends) {
  return Field("backend", backends, "the backends; by default all that can run here")
      .among(kBackendNames);
}

/// The backends in `names`, each once. With no names, it gives all that can run here, and notes of
/// each other one that it was not `done`, such as "checked".
std::vector<std::string> choose_backends(const std::vector<std::string>& names,
                                         std::string_view done, std::vector<std::string>& notes);

inline Field optimizer_field(std::optional<OptimizerType>& optimizer) {
  return {"optimizer", optimizer,
          "the optimizer whose state to count; by default the plan's, or exact_row_wise_adagrad"};
}

inline Field postprocs_field(std::vector<std::string>& postprocs) {
  return {"postproc", postprocs,
          "a chain from permute, truncate=N, hash, clamp, negatives=N, position_weights and "
          "deduplicate"};
}

}  // namespace embsim
