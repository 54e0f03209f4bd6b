# Everything comes from the system. A library that is linked into embsim's own is also listed in
# embsimConfig.cmake.in.

# Finds a package or else notes it, so that one message can name all that are missing.
set(missing "")
macro(embsim_find package description)
  find_package(${package} ${ARGN} QUIET)
  if(NOT ${package}_FOUND)
    string(APPEND missing "\n  ${description}")
  endif()
endmacro()

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  string(APPEND missing "\n  g++ 12 or later")
endif()

embsim_find(absl "Abseil" CONFIG)
embsim_find(benchmark "Google Benchmark" CONFIG)
embsim_find(Boost "Boost 1.74 or later: Context, Math and Program_options"
  1.74 CONFIG COMPONENTS context program_options)
embsim_find(Eigen3 "Eigen" CONFIG)
embsim_find(fmt "fmt" CONFIG)
embsim_find(HDF5 "HDF5 1.10.7 or later" 1.10.7 COMPONENTS C)
embsim_find(hwy "Highway" CONFIG)
embsim_find(ICU "ICU" COMPONENTS uc)
embsim_find(LibArchive "libarchive")
embsim_find(nlohmann_json "nlohmann JSON 3.11 or later" 3.11 CONFIG)
embsim_find(simdjson "simdjson" CONFIG)
embsim_find(Threads "a threads library")
embsim_find(tomlplusplus "toml++" CONFIG)
embsim_find(ZLIB "zlib")

# The flags that HDF5 was hardened with would keep its users from sharing a precompiled header.
if(HDF5_FOUND)
  get_property(definitions TARGET HDF5::HDF5 PROPERTY INTERFACE_COMPILE_DEFINITIONS)
  list(FILTER definitions EXCLUDE REGEX _FORTIFY_SOURCE)
  set_property(TARGET HDF5::HDF5 PROPERTY INTERFACE_COMPILE_DEFINITIONS ${definitions})
endif()

# Not every distribution gives these a package file.
foreach(name xxhash zstd)
  find_path(EMBSIM_${name}_HEADERS ${name}.h)
  find_library(EMBSIM_${name}_LIBRARY ${name})
  if(NOT EMBSIM_${name}_HEADERS OR NOT EMBSIM_${name}_LIBRARY)
    string(APPEND missing "\n  ${name}")
  endif()
endforeach()

# Not by its package file, which asks for every library that RocksDB itself was built with.
set(EMBSIM_HAS_ROCKSDB OFF)
if(EMBSIM_ROCKSDB)
  find_path(EMBSIM_ROCKSDB_HEADERS rocksdb/db.h)
  find_library(EMBSIM_ROCKSDB_LIBRARY rocksdb)
  if(EMBSIM_ROCKSDB_HEADERS AND EMBSIM_ROCKSDB_LIBRARY)
    set(EMBSIM_HAS_ROCKSDB ON)
  elseif(EMBSIM_ROCKSDB STREQUAL AUTO)
    message(STATUS "RocksDB was not found: key-value tables will have no store on disk")
  else()
    string(APPEND missing "\n  RocksDB")
  endif()
endif()

set(EMBSIM_HAS_MPI OFF)
if(EMBSIM_MPI)
  find_package(MPI QUIET COMPONENTS C)
  if(MPI_C_FOUND)
    set(EMBSIM_HAS_MPI ON)
  elseif(EMBSIM_MPI STREQUAL AUTO)
    message(STATUS "MPI was not found: embsim will run as one rank")
  else()
    string(APPEND missing "\n  MPI")
  endif()
endif()

# The kernels keep vectors in arrays, which scalable ones do not allow, and need hardware fp16.
set(EMBSIM_HWY_TARGETS "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_NEON|HWY_EMU128|HWY_SCALAR))")

set(EMBSIM_OPENMP "")
if(EMBSIM_USE_OPENMP)
  embsim_find(OpenMP "OpenMP" COMPONENTS CXX)
  set(EMBSIM_OPENMP OpenMP::OpenMP_CXX)
endif()

if(EMBSIM_HAS_CUDA)
  embsim_find(CUDAToolkit "the libraries of the CUDA Toolkit")
endif()

if(EMBSIM_PYTHON)
  embsim_find(Python "Python 3.11 or later, with its headers"
    3.11 COMPONENTS Interpreter Development.Module)
endif()

if(EMBSIM_TESTS)
  embsim_find(Catch2 "Catch2" CONFIG)
endif()

if(missing)
  embsim_stop_without("${missing}")
endif()
