add_library(embsim_ptx_test_kernels OBJECT expressions.cu planted.cu)
set_target_properties(embsim_ptx_test_kernels PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

# The interpreter's own tests, and all others again with the `cuda` backend on it.
add_executable(embsim-tests-ptx faults.cpp instructions.cpp $<TARGET_OBJECTS:embsim-tests>)
target_link_libraries(embsim-tests-ptx PRIVATE
  embsim_on_interpreter embsim_ptx_test_kernels $<TARGET_PROPERTY:embsim-tests,LINK_LIBRARIES>)
target_compile_definitions(embsim-tests-ptx PRIVATE
  $<TARGET_PROPERTY:embsim-tests,COMPILE_DEFINITIONS>)
target_include_directories(embsim-tests-ptx SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(embsim-tests-ptx PRIVATE -O0 -g1)
add_dependencies(embsim-tests-ptx embsim-tests embsim-ptx)
catch_discover_tests(embsim-tests-ptx TEST_SPEC [ptx] TEST_PREFIX "interpreter: ")

add_test(NAME "two GPUs on the interpreter" COMMAND embsim-tests-ptx [devices])
set_tests_properties("two GPUs on the interpreter" PROPERTIES
  ENVIRONMENT EMBSIM_PTX_DEVICES=2 FAIL_REGULAR_EXPRESSION "skipped: ")
