# Tests include their helpers as "tests/support/file.h".
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/layers/tests)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/layers/tests/tests SYMBOLIC)
include_directories(${PROJECT_BINARY_DIR}/layers/tests)

# Tests find their files, as they find the programs, beside themselves. So they can be moved.
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/test-files SYMBOLIC)

if(Catch2_VERSION VERSION_LESS 3)
  add_library(embsim_catch STATIC support/main.cpp)
  target_compile_options(embsim_catch PRIVATE -O0)
  target_link_libraries(embsim_catch PUBLIC Catch2::Catch2)
else()
  add_library(embsim_catch INTERFACE)
  target_link_libraries(embsim_catch INTERFACE Catch2::Catch2WithMain)
endif()
include(Catch)

add_library(embsim_intrinsics OBJECT)
embsim_emulate(embsim_intrinsics gpu/intrinsics.cu)

add_executable(embsim-tests
  support/support.cpp
  core/backend.cpp core/element_math.cpp core/files.cpp
  reference/backward.cpp reference/bounds_check.cpp reference/bucketize.cpp
  reference/cache_directory.cpp reference/forward.cpp reference/linearize.cpp reference/postproc.cpp
  reference/unique.cpp
  gpu/emulator.cpp gpu/kernels.cpp gpu/streams.cpp
  device/far_positions.cpp device/intrinsics.cpp device/matrix_product.cpp
  traces/data_sets.cpp traces/formats.cpp traces/generate.cpp traces/import.cpp traces/importing.cpp
  traces/locality.cpp traces/npy.cpp traces/reading.cpp traces/trace.cpp
  runtime/cached_training.cpp runtime/checkpoint.cpp runtime/collections.cpp
  runtime/collision_maps.cpp runtime/devices.cpp runtime/durability.cpp runtime/embedding.cpp
  runtime/graph.cpp runtime/inference.cpp runtime/key_index.cpp runtime/key_value.cpp runtime/key_value_eviction.cpp
  runtime/managed_collision.cpp runtime/module_interface.cpp runtime/padded_batches.cpp
  runtime/pipeline.cpp runtime/row_cache.cpp runtime/schedules.cpp runtime/sharded.cpp
  runtime/training.cpp
  check/awkward_shapes.cpp check/error_bound.cpp check/kernel_outputs.cpp check/shrink.cpp
  sim/kernel_costs.cpp sim/kernel_fit.cpp sim/planner.cpp
  sim/footprint.cpp sim/open_policies.cpp sim/plan_files.cpp sim/steady_state.cpp
  sim/hardware.cpp sim/overlap.cpp sim/policies.cpp sim/sharding.cpp sim/sizing.cpp
  sim/sampled_curves.cpp
  experiments/bench.cpp experiments/check.cpp experiments/long.cpp experiments/pipeline.cpp
  experiments/calibration.cpp experiments/profile.cpp experiments/profile_ranks.cpp
  experiments/ranks.cpp experiments/replay.cpp
  experiments/retail.cpp experiments/short_traces.cpp experiments/tall_tables.cpp experiments/tiers.cpp
  experiments/offloading.cpp experiments/quality.cpp experiments/threads.cpp experiments/train.cpp experiments/zch.cpp
  app/cli.cpp app/outputs.cpp
  peers/fbgemm_counters.cpp peers/recorded.cpp)
target_link_libraries(embsim-tests PRIVATE
  embsim_app embsim_catch embsim_intrinsics
  absl::strings HDF5::HDF5 hwy::hwy LibArchive::LibArchive nlohmann_json::nlohmann_json)
target_compile_definitions(embsim-tests PRIVATE
  EMBSIM_HAS_ROCKSDB=$<BOOL:${EMBSIM_HAS_ROCKSDB}> EMBSIM_HAS_MPI=$<BOOL:${EMBSIM_HAS_MPI}>)
# The time goes into the library, not the tests' own code, which compiles much faster this way.
target_compile_options(embsim-tests PRIVATE -O0)
embsim_precompile(embsim-tests <nlohmann/json.hpp> support/catch.h)
add_executable(embsim-resumable runtime/resumable.cpp)
target_link_libraries(embsim-resumable PRIVATE embsim_runtime embsim_simd)
add_dependencies(embsim-tests embsim embsim-resumable)
catch_discover_tests(embsim-tests PROPERTIES SKIP_REGULAR_EXPRESSION "skipped: " TIMEOUT 600)
if(EMBSIM_HAS_CUDA)
  add_library(embsim_cuda_stream_tests OBJECT gpu/streams.cpp)
  target_compile_definitions(embsim_cuda_stream_tests PRIVATE EMBSIM_WITH_CUDART)
  target_compile_options(embsim_cuda_stream_tests PRIVATE -O0)
  target_include_directories(embsim_cuda_stream_tests SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(embsim_cuda_stream_tests PRIVATE embsim::embsim embsim_catch)
  target_link_libraries(embsim-tests PRIVATE embsim_cuda_intrinsics embsim_cuda_stream_tests)
  add_subdirectory(ptx)
endif()

add_test(NAME "the installed package builds a user's project"
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/test.sh ${PROJECT_BINARY_DIR} ${CMAKE_CXX_COMPILER}
          $<$<BOOL:${EMBSIM_HAS_CUDA}>:${CMAKE_CUDA_COMPILER}>)
set_tests_properties("the installed package builds a user's project" PROPERTIES COST 9)  # First.

# The oracle must not be able to share a mistake with the backends that it judges.
add_test(NAME "plain includes none of the other backends' code"
  COMMAND sh -c "grep -rE 'core/portable|reference/simd|gpu/' .; test $? = 1"
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/reference/plain)

# No result shows it if the compiler drops them, but forward then runs at half the speed.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_test(NAME "simd's forward keeps its prefetch instructions"
    COMMAND sh -c "\"$0\" -d \"$1\" | grep -cw prefetcht0" ${CMAKE_OBJDUMP}
            $<FILTER:$<TARGET_OBJECTS:embsim_simd>,INCLUDE,pool_bags>)
endif()

if(NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)
  add_executable(embsim-allocations runtime/allocations.cpp)
  target_link_libraries(embsim-allocations PRIVATE embsim::embsim embsim_catch)
  target_link_options(embsim-allocations PRIVATE LINKER:--wrap=aligned_alloc,--wrap=posix_memalign)
  target_compile_options(embsim-allocations PRIVATE -O0)
  catch_discover_tests(embsim-allocations)
endif()

add_subdirectory(device)

# `./run test --long` runs the tests with this label too.
add_test(NAME "slow tests" COMMAND embsim-tests [long])
add_test(NAME "a billion lookups" COMMAND embsim-tests [scale])
add_executable(embsim-slowed
  experiments/slowdown.cpp ${PROJECT_SOURCE_DIR}/app/cli/main.cpp)
set(forward _ZN6embsim11tbe_forwardERNS_6StreamERKNS_11ForwardArgsENS_12BasicAnyViewIvEE)
target_compile_definitions(embsim-slowed PRIVATE FORWARD="${forward}")
target_link_options(embsim-slowed PRIVATE LINKER:--wrap=${forward})
target_link_libraries(embsim-slowed PRIVATE embsim_app)
add_test(NAME "tests that time, on their own" COMMAND embsim-tests [timed])
set_tests_properties("tests that time, on their own" PROPERTIES LABELS long RUN_SERIAL ON TIMEOUT 3600)
set_tests_properties("slow tests" "a billion lookups" PROPERTIES LABELS long)
add_executable(embsim-list-samples traces/list_samples.cpp)
target_link_libraries(embsim-list-samples PRIVATE embsim_traces)
foreach(peer fbgemm fbgemm_inference autograd libcachesim torchrec torchrec_collectives
             torchrec_mch torchrec_planner torchdata pytorch_dlrm scikit_learn)
  add_test(NAME "embsim agrees with ${peer}"
    COMMAND ${PROJECT_BINARY_DIR}/peers-env/bin/python -B
            ${CMAKE_CURRENT_SOURCE_DIR}/peers/against_${peer}.py $<TARGET_FILE:embsim>)
  set_tests_properties("embsim agrees with ${peer}" PROPERTIES
    LABELS long ENVIRONMENT TORCH_CPP_LOG_LEVEL=FATAL)
endforeach()

if(EMBSIM_PYTHON)
  add_subdirectory(python)
endif()
