# Only the command links this, so that users of the library need no Google Benchmark.
add_library(embsim_bench STATIC
  bench.cpp compare.cpp lenient_json.cpp machine.cpp module_steps.cpp program.cpp result_file.cpp
  statistics.cpp stored_result.cpp suite.cpp user_kernel.cpp)
target_link_libraries(embsim_bench
  PUBLIC embsim::embsim
  PRIVATE absl::strings benchmark::benchmark Boost::headers hwy::hwy ${EMBSIM_OPENMP})
embsim_reuse_precompiled(embsim_bench)
embsim_cold_code(embsim_bench
  "bench|compare|lenient|module_steps|program|result_file|statistics|stored|suite|user")
set_source_files_properties(machine.cpp PROPERTIES
  COMPILE_DEFINITIONS EMBSIM_COMPILER="${CMAKE_CXX_COMPILER_ID}-${CMAKE_CXX_COMPILER_VERSION}")

if(EMBSIM_TESTS)
  # Loaded into Python beside other copies of HDF5 and the like, so it keeps only those it calls.
  add_library(embsim_peer_bridge MODULE peers/bridge.cpp)
  target_link_libraries(embsim_peer_bridge PRIVATE embsim_runtime embsim_simd ${EMBSIM_OPENMP})
  target_link_options(embsim_peer_bridge PRIVATE LINKER:--as-needed)
  set_target_properties(embsim_peer_bridge PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
