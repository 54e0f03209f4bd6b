cmake_minimum_required(VERSION 3.25)
project(embsim VERSION 0.1.0 LANGUAGES C CXX)

set(EMBSIM_CUDA AUTO CACHE STRING "Build the cuda backend: ON, OFF, or AUTO if nvcc is found")
set(EMBSIM_ROCKSDB AUTO CACHE STRING "Build the RocksDB store: ON, OFF, or AUTO if it is found")
set(EMBSIM_MPI AUTO CACHE STRING "Run on several ranks: ON, OFF, or AUTO if MPI is found")
option(EMBSIM_USE_OPENMP "Run CPU operators on several threads" ON)
option(EMBSIM_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(EMBSIM_WERROR "Treat compiler warnings as errors" OFF)

include(GNUInstallDirs)
include(cmake/Toolchain.cmake)
include(cmake/Cuda.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Layers.cmake)

# Each folder may use only those before it.
add_subdirectory(core)
add_subdirectory(reference)
add_subdirectory(gpu)
add_subdirectory(traces)
add_subdirectory(runtime)
add_subdirectory(sim)
add_subdirectory(experiments)

include(cmake/Package.cmake)

if(EMBSIM_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
