add_library(embsim_ptx STATIC
  builder.cpp counts.cpp decoder.cpp device.cpp faults.cpp flow.cpp grid.cpp host_guard.cpp
  memory.cpp module.cpp parser.cpp shadow.cpp tokens.cpp warp.cpp
  cudart/devices.cpp cudart/fatbin.cpp cudart/kernels.cpp cudart/runtime.cpp cudart/streams.cpp
  instructions/collectives.cpp instructions/comparisons.cpp instructions/conversions.cpp
  instructions/floats.cpp instructions/integers.cpp instructions/memory.cpp instructions/moves.cpp
  instructions/request.cpp)
target_link_libraries(embsim_ptx PUBLIC embsim_gpu
  PRIVATE absl::flat_hash_map absl::inlined_vector absl::strings Boost::headers
          ${EMBSIM_zstd_LIBRARY} ${CMAKE_DL_LIBS})
target_include_directories(embsim_ptx SYSTEM PRIVATE
  ${CUDAToolkit_INCLUDE_DIRS} ${EMBSIM_zstd_HEADERS})
# Each PTX instruction rounds by itself, and in the mode that it names.
target_compile_options(embsim_ptx PRIVATE -ffp-contract=off -frounding-math -fno-math-errno)
embsim_precompile(embsim_ptx <absl/container/flat_hash_map.h> <absl/container/inlined_vector.h>)
embsim_cold_code(embsim_ptx "^(builder|counts|decoder|device|faults|host_guard|module|parser)|cudart")

# A program that links this first has all of CUDA's functions, so the linker takes none from libcudart.
add_library(embsim_on_interpreter INTERFACE)
target_link_libraries(embsim_on_interpreter INTERFACE $<LINK_LIBRARY:WHOLE_ARCHIVE,embsim_ptx>)
