add_executable(embsim-gates cache.cpp gates.cpp machine_code.cpp main.cpp operators.cpp steps.cpp)
target_include_directories(embsim-gates PRIVATE ${PROJECT_BINARY_DIR}/layers/experiments)
target_link_libraries(embsim-gates PRIVATE
  embsim_on_interpreter embsim_check embsim_cuda embsim_runtime absl::strings Boost::program_options
  ${EMBSIM_OPENMP})
target_compile_options(embsim-gates PRIVATE -O0)  # The time goes into the interpreter.
embsim_precompile(embsim-gates)

# Not every toolkit has the disassembler, so `./run` installs NVIDIA's wheel of it.
file(GLOB wheels ${PROJECT_BINARY_DIR}/python-env/lib/python*/site-packages/nvidia/*/bin)
find_program(cuobjdump cuobjdump HINTS ${CUDAToolkit_BIN_DIR} ${wheels} NO_CACHE)
if(NOT cuobjdump)
  set(cuobjdump cuobjdump)
endif()
target_compile_definitions(embsim-gates PRIVATE EMBSIM_CUOBJDUMP="${cuobjdump}")
