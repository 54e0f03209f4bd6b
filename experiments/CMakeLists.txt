embsim_layer(experiments
  backends.cpp check.cpp curve.cpp demo.cpp infer.cpp pipeline.cpp plan.cpp
  profile.cpp replay.cpp torchrec_snippet.cpp train.cpp zch.cpp zch_fields.cpp
  pipeline/calibration.cpp pipeline/capacity.cpp pipeline/measure.cpp pipeline/postproc_chain.cpp
  pipeline/schedule_simulator.cpp pipeline/tier_use.cpp pipeline/what_if.cpp
  plan/answer.cpp plan/fields.cpp plan/trials.cpp profile/parts.cpp
  train/examples.cpp train/fields.cpp train/predictions.cpp
  train/schemes.cpp train/served_model.cpp train/setup.cpp)
target_link_libraries(embsim_experiments
  PUBLIC embsim_check embsim_emulated embsim_runtime embsim_sim embsim_simd embsim_traces
  PRIVATE absl::strings $<BUILD_INTERFACE:Eigen3::Eigen> ${EMBSIM_OPENMP})
embsim_reuse_precompiled(embsim_experiments)
embsim_cold_code(embsim_experiments
  "^(backends|check|curve|demo|pipeline|plan|profile|replay|torchrec_snippet)\\.cpp|calibration|capacity|schedule_simulator|tier_use|what_if|plan/|train/fields|train/schemes|train/setup")

if(EMBSIM_HAS_CUDA)
  target_link_libraries(embsim_experiments PUBLIC embsim_cuda)
endif()

# This layer brings all those above it, so it is the one that users link.
set_target_properties(embsim_experiments PROPERTIES EXPORT_NAME embsim)
add_library(embsim::embsim ALIAS embsim_experiments)

add_subdirectory(benchmarks)
if(EMBSIM_HAS_CUDA AND EMBSIM_TESTS)
  add_subdirectory(gates)
endif()
