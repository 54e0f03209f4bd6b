embsim_library(cudart devices.cpp fatbin.cpp kernels.cpp runtime.cpp streams.cpp)
target_link_libraries(embsim_cudart PUBLIC embsim_ptx
  PRIVATE absl::flat_hash_map absl::inlined_vector absl::strings ${EMBSIM_zstd_LIBRARY})
target_include_directories(embsim_cudart SYSTEM PRIVATE
  ${CUDAToolkit_INCLUDE_DIRS} ${EMBSIM_zstd_HEADERS})
embsim_precompile(embsim_cudart <absl/container/flat_hash_map.h> <absl/container/inlined_vector.h>)
embsim_cold_code(embsim_cudart .)

# A program that links this first has all of CUDA's functions, so the linker takes none from libcudart.
# Users know it as embsim::ptx.
add_library(embsim_on_interpreter INTERFACE)
target_link_libraries(embsim_on_interpreter INTERFACE
  $<LINK_LIBRARY:WHOLE_ARCHIVE,$<TARGET_NAME:embsim_cudart>>)
# Faults name their source lines, and the interpreter cannot read the LZ4 of nvcc before 13.
target_compile_options(embsim_on_interpreter INTERFACE
  "$<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:-lineinfo;--no-compress>")
set_target_properties(embsim_on_interpreter PROPERTIES EXPORT_NAME ptx)
install(TARGETS embsim_on_interpreter EXPORT embsim-targets)
