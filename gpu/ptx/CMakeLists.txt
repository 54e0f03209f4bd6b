# The interpreter itself needs nothing of CUDA's.
embsim_library(ptx
  builder.cpp counts.cpp decoder.cpp device.cpp faults.cpp flow.cpp grid.cpp host_guard.cpp
  memory.cpp module.cpp parser.cpp shadow.cpp tokens.cpp warp.cpp
  exemptions.cpp launch.cpp program.cpp
  instructions/collectives.cpp instructions/comparisons.cpp instructions/conversions.cpp
  instructions/floats.cpp instructions/integers.cpp instructions/memory.cpp instructions/moves.cpp
  instructions/async.cpp instructions/builtins.cpp instructions/matrices.cpp instructions/packed.cpp
  instructions/request.cpp both_ways.cpp)
target_link_libraries(embsim_ptx PUBLIC embsim_gpu
  PRIVATE absl::flat_hash_map absl::inlined_vector absl::strings Boost::headers ${CMAKE_DL_LIBS})
target_include_directories(embsim_ptx PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
set_target_properties(embsim_ptx PROPERTIES EXPORT_NAME interpreter)
# Each PTX instruction rounds by itself, and in the mode that it names.
target_compile_options(embsim_ptx PRIVATE -ffp-contract=off -frounding-math -fno-math-errno)
embsim_precompile(embsim_ptx <absl/container/flat_hash_map.h> <absl/container/inlined_vector.h>)
embsim_cold_code(embsim_ptx
  "^(builder|counts|decoder|device|exemptions|faults|host_guard|launch|module|parser|program)")

if(EMBSIM_HAS_CUDA)
  add_subdirectory(cudart)
  install(DIRECTORY include/ TYPE INCLUDE)
endif()
