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
  # Without this setting, ccache keeps nothing that was compiled with a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${EMBSIM_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${EMBSIM_CCACHE})
endif()

set(EMBSIM_CXX_FLAGS -Wall -Wextra -Wshadow -Wno-unknown-pragmas -fno-semantic-interposition)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  list(APPEND EMBSIM_CXX_FLAGS -Wno-restrict -Wno-stringop-overflow)  # Raised inside std::string.
endif()
set(EMBSIM_CUDA_FLAGS --expt-relaxed-constexpr)
if(EMBSIM_WERROR)
  list(APPEND EMBSIM_CXX_FLAGS -Werror)
  list(APPEND EMBSIM_CUDA_FLAGS -Werror=all-warnings)
endif()
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:${EMBSIM_CXX_FLAGS}>"
  "$<$<COMPILE_LANGUAGE:CUDA>:${EMBSIM_CUDA_FLAGS}>")

# For code that only reads options or writes reports. It compiles in about half the time.
set(EMBSIM_COLD_CODE $<$<NOT:$<CONFIG:Debug>>:-O1>)

# embsim_precompile(TARGET [HEADERS...]): parses the standard library, fmt and HEADERS once for all
# of TARGET's files. Each file still includes what it uses: `./run lint` compiles them without this.
function(embsim_precompile target)
  target_precompile_headers(${target} PRIVATE
    <algorithm> <array> <chrono> <cmath> <deque> <filesystem> <fstream> <functional> <map> <memory>
    <numeric> <optional> <set> <span> <string> <thread> <variant> <vector>
    <fmt/format.h> <fmt/ranges.h> ${ARGN})
endfunction()
