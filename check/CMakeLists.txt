embsim_layer(check
  any_input.cpp draw.cpp error_bound.cpp problem.cpp registry.cpp shrink.cpp trace_problems.cpp
  cases/case_arrays.cpp cases/case_file.cpp cases/shared_keys.cpp
  ops/backward.cpp ops/backward_judge.cpp ops/bounds_check.cpp ops/bucketize.cpp
  ops/cache_directory.cpp ops/forward.cpp ops/key_value.cpp ops/linearize.cpp ops/lookup.cpp
  ops/postproc.cpp ops/pruning.cpp ops/quantize.cpp ops/remap.cpp ops/unique.cpp
  timing/timed_problems.cpp timing/workloads.cpp)
target_link_libraries(embsim_check
  PUBLIC embsim_reference embsim_runtime
  PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen>
          ${EMBSIM_OPENMP})
embsim_reuse_precompiled(embsim_check)
embsim_cold_code(embsim_check
  "^cases/|^draw|^ops/(bounds|bucketize|cache|key_value|linearize|postproc|pruning|quantize|remap|unique)")
