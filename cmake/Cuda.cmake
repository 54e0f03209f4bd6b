# Sets EMBSIM_HAS_CUDA, and enables the language if it is on.

# Enabling it with an nvcc that is too old, or that rejects the host's compiler, would be fatal.
function(why_nvcc_is_unusable result)
  set(${result} "no nvcc was found" PARENT_SCOPE)
  if(NOT EMBSIM_NVCC)
    return()
  endif()
  set(probe ${PROJECT_BINARY_DIR}/CMakeFiles/probe.cu)
  file(WRITE ${probe} "__global__ void kernel() {}\n")
  set(host ${CMAKE_CUDA_HOST_COMPILER} $ENV{CUDAHOSTCXX})
  list(TRANSFORM host PREPEND -ccbin=)
  execute_process(COMMAND ${EMBSIM_NVCC} -std=c++20 ${host} -c ${probe} -o ${probe}.o
    RESULT_VARIABLE status OUTPUT_QUIET ERROR_VARIABLE complaint)
  if(status EQUAL 0)
    set(${result} "" PARENT_SCOPE)
  else()
    set(${result} "${EMBSIM_NVCC} cannot compile C++20 here. ${complaint}" PARENT_SCOPE)
  endif()
endfunction()

# Adds to the code that CMAKE_CUDA_ARCHITECTURES asks for.
function(add_cuda_targets)
  set(options "")
  if(CMAKE_CUDA_ARCHITECTURES STREQUAL 75)
    # Later GPUs get their code from Turing's PTX, which takes far less time than compiling anew.
    # Code for one GPU also runs on the others of its generation.
    set(later 80 90)
    if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
      list(APPEND later 100 120)
    endif()
    list(TRANSFORM later REPLACE .+ "--generate-code=arch=compute_75$<COMMA>code=sm_\\0"
      OUTPUT_VARIABLE options)
  elseif(CMAKE_CUDA_ARCHITECTURES MATCHES "^([0-9]+)[a-z]?-real(;[0-9]+[a-z]?-real)*$")
    # The interpreter needs PTX.
    set(options --generate-code=arch=compute_${CMAKE_MATCH_1}$<COMMA>code=compute_${CMAKE_MATCH_1})
  endif()
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 13)
    list(APPEND options --no-compress)  # The interpreter reads zstd, and these versions write LZ4.
  endif()
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${options}>")
endfunction()

set(why_no_cuda "EMBSIM_CUDA is OFF")
if(EMBSIM_CUDA)
  if(CMAKE_CUDA_COMPILER)
    set(EMBSIM_NVCC ${CMAKE_CUDA_COMPILER})
  elseif(DEFINED ENV{CUDACXX})
    set(EMBSIM_NVCC $ENV{CUDACXX})
  endif()
  find_program(EMBSIM_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
               PATH_SUFFIXES bin)
  why_nvcc_is_unusable(why_no_cuda)
endif()

if(why_no_cuda STREQUAL "")
  set(EMBSIM_HAS_CUDA ON)
  set(CMAKE_CUDA_COMPILER ${EMBSIM_NVCC} CACHE FILEPATH "")
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 75 CACHE STRING "The GPUs to compile for")
  endif()
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  enable_language(CUDA)
  # CMake learns these only in 3.25.2.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  add_cuda_targets()
elseif(EMBSIM_CUDA AND NOT EMBSIM_CUDA STREQUAL AUTO)
  message(FATAL_ERROR "This needs the CUDA Toolkit 12 or later, but ${why_no_cuda}\n"
                      "Install it; or, for all but the GPU bundle, set EMBSIM_CUDA to OFF.")
else()
  set(EMBSIM_HAS_CUDA OFF)
  message(STATUS "The CUDA kernels will run on the emulator alone: ${why_no_cuda}")
endif()
