add_library(embsim_ptx_test_kernels OBJECT expressions.cu libraries.cu planted.cu)
set_target_properties(embsim_ptx_test_kernels PROPERTIES EXPORT_COMPILE_COMMANDS OFF
  CUDA_ARCHITECTURES 90-virtual)

# The interpreter's own tests, and all others again with the `cuda` backend on it.
add_executable(embsim-tests-ptx faults.cpp instructions.cpp program.cpp
  $<TARGET_OBJECTS:embsim-tests> $<TARGET_OBJECTS:embsim_cuda_stream_tests>)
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

# on_interpreter(NAME TESTS...): runs some tests with `cuda` as their only backend. One of TESTS is
# the name of a test, or of a file without its folder. They run under three seeds.
function(on_interpreter name)
  list(TRANSFORM ARGN REPLACE "^([a-z_]+)\\.cpp$" "[#\\1]~[.]")
  list(JOIN ARGN , tests)
  foreach(seed 1 2 3)
    set(test "on the interpreter, seed ${seed}: ${name}")
    add_test(NAME ${test} COMMAND embsim-tests-ptx --filenames-as-tags ${tests})
    set_tests_properties(${test} PROPERTIES
      ENVIRONMENT "EMBSIM_TEST_BACKEND=cuda;EMBSIM_PTX_SEED=${seed}" COST 9)
  endforeach()
endfunction()

on_interpreter(operators backend.cpp backward.cpp bounds_check.cpp bucketize.cpp cache_directory.cpp
  forward.cpp intrinsics.cpp linearize.cpp matrix_product.cpp postproc.cpp streams.cpp unique.cpp)
on_interpreter("awkward shapes" kernels.cpp)
on_interpreter("dense modules" cached_training.cpp checkpoint.cpp embedding.cpp graph.cpp inference.cpp
  module_interface.cpp padded_batches.cpp row_cache.cpp)
on_interpreter("modules of raw ids" collections.cpp collision_maps.cpp key_index.cpp key_value.cpp
  key_value_eviction.cpp managed_collision.cpp "the simulated tiers count as*")
on_interpreter("pipelines and train" "so it does on a GPU's streams*" "a bad id stops a pipeline*"
  "the timeline has each stage*" "*other backends little" "each kind of table trains*")

file(GLOB cases CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/cases/*.json)
foreach(seed 1 2 3)
  set(test "on the interpreter, seed ${seed}: check")
  add_test(NAME ${test} COMMAND embsim-ptx check --backend cuda --seed ${seed} --shapes
    --case ${cases})
  set_tests_properties(${test} PROPERTIES ENVIRONMENT EMBSIM_PTX_SEED=${seed} COST 9)
endforeach()

foreach(group forward quantized backward cache cached-step kv mch hash postprocs pipeline scaling)
  add_test(NAME "gates: ${group}" COMMAND embsim-gates --only ${group})
  set_tests_properties("gates: ${group}" PROPERTIES COST 8)
endforeach()
