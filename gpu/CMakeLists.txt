embsim_layer(gpu faults.cpp)
target_link_libraries(embsim_gpu PUBLIC embsim_core)

set(kernels
  backend.cu backward.cu cache_directory.cu direct_directory.cu forward.cu forward_unpooled.cu
  key_index.cu lfu_directory.cu linearize.cu lru_directory.cu stream.cu)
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

if(EMBSIM_HAS_CUDA)
  # nvcc parses a file's headers three times, so the files with little code are compiled as one.
  set(large ${EMBSIM_KERNELS})
  set(small ${EMBSIM_KERNELS})
  list(FILTER large INCLUDE REGEX "(forward|backward)[^/]*$")
  list(REMOVE_ITEM small ${large})
  list(TRANSFORM small REPLACE ".+" "#include \"\\0\"\n")
  string(JOIN "" includes ${small})
  file(CONFIGURE OUTPUT small_kernels.cu CONTENT "@includes@" @ONLY)
  set(units ${large} ${CMAKE_CURRENT_BINARY_DIR}/small_kernels.cu)

  embsim_library(cuda ${units} kernels/device_wide.cu)
  target_link_libraries(embsim_cuda PUBLIC embsim_gpu PRIVATE CUDA::cudart_static)
  # clang's tools cannot read nvcc's commands, and take the emulator's instead.
  set_target_properties(embsim_cuda PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  # A kernel that spills registers has lost its speed. CUB's own do, by its authors' choice.
  set_source_files_properties(${units} PROPERTIES
    COMPILE_OPTIONS -Xptxas=-warn-spills,-warn-lmem-usage,-Werror)
  target_compile_definitions(embsim_cuda INTERFACE $<BUILD_INTERFACE:EMBSIM_HAS_CUDA>)
endif()
