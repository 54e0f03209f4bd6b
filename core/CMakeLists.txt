embsim_layer(core
  backend.cpp batch.cpp communicator.cpp graph.cpp host_array.cpp id_numbering.cpp names.cpp
  settings.cpp
  base/fields.cpp base/files.cpp base/huge_pages.cpp base/interruption.cpp base/memory.cpp
  base/text.cpp base/threads.cpp base/toml.cpp base/value.cpp base/zipf.cpp
  ops/backward.cpp ops/backward_plan.cpp ops/bounds_check.cpp ops/bucketize.cpp ops/cache.cpp
  ops/edit_plan.cpp
  ops/forward.cpp ops/forward_segments.cpp ops/linearize.cpp ops/optimizer.cpp ops/postproc.cpp
  ops/preconditions.cpp ops/quantize.cpp ops/unique.cpp)

target_link_libraries(embsim_core PUBLIC fmt::fmt
  PRIVATE absl::strings ICU::uc Threads::Threads tomlplusplus::tomlplusplus)
target_link_libraries(embsim_core PUBLIC $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
if(EMBSIM_USE_OPENMP)
  # Only this one file uses OpenMP, whose flag the precompiled headers lack.
  target_link_libraries(embsim_core INTERFACE $<LINK_ONLY:${EMBSIM_OPENMP}>)
  set_source_files_properties(base/threads.cpp PROPERTIES
    COMPILE_FLAGS "${OpenMP_CXX_FLAGS}" SKIP_PRECOMPILE_HEADERS ON)
endif()
embsim_precompile(embsim_core)
embsim_cold_code(embsim_core "settings|base/(fields|files|toml|value)")
