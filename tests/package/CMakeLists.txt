# A user's project, which the tests build against the installed package.
cmake_minimum_required(VERSION 3.25)
project(example LANGUAGES CXX)

find_package(embsim 0.1 REQUIRED)
foreach(program example key_value pipeline policies train)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE embsim::embsim)
endforeach()

# A launcher of the user's own, on the interpreter.
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  add_executable(launcher launcher.cu)
  target_link_libraries(launcher PRIVATE embsim::ptx)
  set_target_properties(launcher PROPERTIES CUDA_RUNTIME_LIBRARY None)
endif()
