embsim_layer(check
  any_input.cpp awkward_inference.cpp awkward_keys.cpp awkward_postprocs.cpp awkward_shapes.cpp
  error_bound.cpp problem.cpp rounding_bias.cpp shrink.cpp small_cache.cpp trace_problems.cpp
  verdict.cpp
  cases/case_file.cpp cases/case_value.cpp cases/case_writer.cpp cases/read_cache_steps.cpp
  cases/read_lookups.cpp cases/read_parts.cpp cases/read_postprocs.cpp cases/read_serving_steps.cpp
  ops/backward.cpp ops/backward_judge.cpp ops/bounds_check.cpp ops/bucketize.cpp
  ops/cache_directory.cpp ops/forward.cpp ops/key_value.cpp ops/linearize.cpp ops/lookup.cpp
  ops/postproc.cpp ops/quantize.cpp ops/remap.cpp ops/unique.cpp)
target_link_libraries(embsim_check
  PUBLIC embsim_reference embsim_runtime
  PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>
          ${EMBSIM_OPENMP})
embsim_precompile(embsim_check)

file(GLOB cold_code cases/*.cpp)
set_source_files_properties(${cold_code} PROPERTIES COMPILE_OPTIONS "${EMBSIM_COLD_CODE}")
