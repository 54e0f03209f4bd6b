# Everything comes from the system. A library that is linked into embsim's own is also listed in
# embsimConfig.cmake.in.

find_package(absl CONFIG REQUIRED)
find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS context iostreams program_options)
find_package(Eigen3 CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(HDF5 1.10 REQUIRED COMPONENTS C)
find_package(hwy CONFIG REQUIRED)
find_package(nlohmann_json 3.11 CONFIG REQUIRED)
find_package(Threads REQUIRED)
find_package(tomlplusplus CONFIG REQUIRED)

set(EMBSIM_OPENMP "")
if(EMBSIM_USE_OPENMP)
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  set(EMBSIM_OPENMP OpenMP::OpenMP_CXX)
endif()

if(EMBSIM_HAS_CUDA)
  find_package(CUDAToolkit REQUIRED)
endif()

if(EMBSIM_TESTS)
  find_package(benchmark CONFIG REQUIRED)
  find_package(Catch2 CONFIG REQUIRED)
endif()
