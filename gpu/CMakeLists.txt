embsim_layer(gpu faults.cpp)
target_link_libraries(embsim_gpu PUBLIC embsim_core)

set(kernels
  backend.cu
  backward.cu
  bounds_check.cu
  bucketize.cu
  cache_directory.cu
  cache_misses.cu
  capture.cu
  deduplicate.cu
  direct_directory.cu
  edit_bags.cu
  events.cu
  expand.cu
  forward.cu
  forward_unpooled.cu
  hash_zch.cu
  key_cache.cu
  key_eviction.cu
  key_index.cu
  keyed_rows.cu
  lfu_directory.cu
  linearize.cu
  lru_directory.cu
  matrix_product.cu
  mch_find.cu
  mch_newcomers.cu
  mch_record.cu
  mch_update.cu
  mch_victims.cu
  merge_sort.cu
  move_rows.cu
  pruning.cu
  quantize.cu
  staging.cu step_state.cu
  reassigned_rows.cu
  stream.cu
  unique.cu
)
list(TRANSFORM kernels PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/kernels/)
set(EMBSIM_KERNELS ${kernels} CACHE INTERNAL "The source that is compiled for both GPU backends")

# embsim_emulate(TARGET SOURCES...): adds CUDA source to TARGET as host C++, for the emulator.
# A file has one language in each CMake directory, so call this from another than nvcc's target.
function(embsim_emulate target)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  target_sources(${target} PRIVATE ${ARGN})
  target_compile_options(${target} PRIVATE -fno-strict-aliasing)
  target_link_libraries(${target} PUBLIC embsim_emulator)
endfunction()

add_subdirectory(emulator)
add_subdirectory(ptx)

if(EMBSIM_HAS_CUDA)
  embsim_library(cuda ${EMBSIM_KERNELS} kernels/device_wide.cu)
  target_link_libraries(embsim_cuda PUBLIC embsim_gpu PRIVATE CUDA::cudart_static)
  # clang's tools cannot read nvcc's commands, and take the emulator's instead.
  set_target_properties(embsim_cuda PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  # A kernel that spills registers has lost its speed. CUB's own do, by its authors' choice.
  set_source_files_properties(${EMBSIM_KERNELS} PROPERTIES
    COMPILE_OPTIONS -Xptxas=-warn-spills,-warn-lmem-usage$<$<BOOL:${EMBSIM_WERROR}>:$<COMMA>-Werror>)
  target_compile_definitions(embsim_cuda INTERFACE $<BUILD_INTERFACE:EMBSIM_HAS_CUDA>)
endif()
