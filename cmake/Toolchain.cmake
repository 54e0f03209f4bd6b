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
  # Without the sloppiness, ccache keeps nothing that was compiled with a precompiled header. In
  # depend mode, a file that it has not seen is not preprocessed twice.
  set(CMAKE_CXX_COMPILER_LAUNCHER
    env CCACHE_SLOPPINESS=pch_defines,time_macros CCACHE_DEPEND=1 ${EMBSIM_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

set(EMBSIM_CXX_FLAGS -Wall -Wextra -Wshadow -Wno-unknown-pragmas -fno-semantic-interposition)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  list(APPEND EMBSIM_CXX_FLAGS -Wno-restrict -Wno-stringop-overflow)  # Raised inside std::string.
endif()
set(EMBSIM_CUDA_FLAGS --expt-relaxed-constexpr --extended-lambda -lineinfo)
if(EMBSIM_WERROR)
  list(APPEND EMBSIM_CXX_FLAGS -Werror)
  list(APPEND EMBSIM_CUDA_FLAGS -Werror=all-warnings)
endif()
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:${EMBSIM_CXX_FLAGS}>"
  "$<$<COMPILE_LANGUAGE:CUDA>:${EMBSIM_CUDA_FLAGS}>")

# embsim_cold_code(TARGET REGEX): optimises less those of TARGET's files whose paths match. It is for
# code that spends no time on each id, which then compiles in two thirds of the time.
function(embsim_cold_code target regex)
  # Newer versions of g++ use a header that was precompiled with -O3 only if -O1 gets these too.
  set(options -O1)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    if(CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 12.3)
      list(APPEND options -fexpensive-optimizations)
    endif()
    if(CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
      list(APPEND options -munroll-only-small-loops)
    endif()
  endif()
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX ${regex})
  set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug>>:${options}>")
endfunction()

# embsim_precompile(TARGET [HEADERS...]): parses the standard library, fmt and HEADERS once for all
# of TARGET's files. Each file still includes what it uses: `./run lint` compiles them without this.
function(embsim_precompile target)
  target_precompile_headers(${target} PRIVATE
    <algorithm> <array> <chrono> <cmath> <deque> <filesystem> <fstream> <functional> <map> <memory>
    <numeric> <optional> <set> <span> <string> <thread> <variant> <vector>
    <fmt/format.h> <fmt/ranges.h> ${ARGN})
endfunction()

# embsim_reuse_precompiled(TARGET): takes those headers from embsim_reference. Like that library,
# TARGET must link OpenMP.
function(embsim_reuse_precompiled target)
  target_precompile_headers(${target} REUSE_FROM embsim_reference)
endfunction()
