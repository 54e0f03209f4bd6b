# Languages, standards and flags.

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

find_program(EMBSIM_CCACHE ccache)
if(EMBSIM_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${EMBSIM_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${EMBSIM_CCACHE})
endif()

set(EMBSIM_CXX_FLAGS -Wall -Wextra -Wshadow -Wno-unknown-pragmas -fno-semantic-interposition)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  list(APPEND EMBSIM_CXX_FLAGS -Wno-restrict)  # g++ 12 raises it inside std::string.
endif()
set(EMBSIM_CUDA_FLAGS --expt-relaxed-constexpr)
if(EMBSIM_WERROR)
  list(APPEND EMBSIM_CXX_FLAGS -Werror)
  list(APPEND EMBSIM_CUDA_FLAGS -Werror=all-warnings)
endif()
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:${EMBSIM_CXX_FLAGS}>"
  "$<$<COMPILE_LANGUAGE:CUDA>:${EMBSIM_CUDA_FLAGS}>")

set(EMBSIM_HAS_CUDA OFF)
if(EMBSIM_CUDA)
  find_program(EMBSIM_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
               PATH_SUFFIXES bin)
  if(EMBSIM_NVCC OR CMAKE_CUDA_COMPILER OR DEFINED ENV{CUDACXX})
    if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
      set(CMAKE_CUDA_COMPILER ${EMBSIM_NVCC} CACHE FILEPATH "")
    endif()
    if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
      set(CMAKE_CUDA_ARCHITECTURES 80-real 90)  # Ampere; Hopper, with PTX for later GPUs.
    endif()
    set(CMAKE_CUDA_STANDARD 20)
    set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
    enable_language(CUDA)
    if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12)
      set(EMBSIM_HAS_CUDA ON)
      # CMake learns these only in 3.25.2.
      set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
      set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
    endif()
  endif()
  if(NOT EMBSIM_HAS_CUDA AND NOT EMBSIM_CUDA STREQUAL AUTO)
    message(FATAL_ERROR "EMBSIM_CUDA is ON, but no nvcc of CUDA 12 or later was found. "
                        "Install the CUDA Toolkit, or set EMBSIM_CUDA to OFF.")
  endif()
endif()
if(NOT EMBSIM_HAS_CUDA)
  message(STATUS "Building without the cuda backend, which needs CUDA 12 or later; "
                 "its kernels still run on the emulated one")
endif()
