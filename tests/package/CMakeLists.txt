# A user's project, which the tests build against the installed package.
cmake_minimum_required(VERSION 3.25)
project(example LANGUAGES CXX)

find_package(embsim 0.1 REQUIRED)
foreach(program example key_value pipeline policies train)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE embsim::embsim)
endforeach()
