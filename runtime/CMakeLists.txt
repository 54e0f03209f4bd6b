embsim_layer(runtime
  settings.cpp
  dlrm/dlrm.cpp
  pipeline/gpu_streams.cpp pipeline/hazards.cpp pipeline/pipelined_tables.cpp
  pipeline/postproc_graph.cpp pipeline/schedule.cpp pipeline/schedule_file.cpp
  pipeline/thread_streams.cpp pipeline/timeline.cpp pipeline/train_pipeline.cpp
  pipeline/unroller.cpp
  sharding/gradient_reducer.cpp sharding/input_dist_recv.cpp sharding/input_dist_send.cpp
  sharding/layout.cpp sharding/output_dist.cpp sharding/reduced_update.cpp
  sharding/plan_file.cpp sharding/router.cpp sharding/shard_module.cpp
  sharding/sharded_checkpoint.cpp sharding/sharded_embedding.cpp sharding/sharded_step.cpp
  sharding/plan_checks.cpp sharding/sharding_plan.cpp sharding/torchrec_plan.cpp
  sharding/ranks/agreement.cpp sharding/ranks/comm_buffer.cpp sharding/ranks/launch.cpp
  tables/device_steps.cpp tables/embedding_module.cpp tables/features.cpp tables/owned_table.cpp
  tables/raw_batch.cpp
  tables/checkpoint/local_tables.cpp tables/checkpoint/manifest.cpp tables/checkpoint/reader.cpp
  tables/checkpoint/writer.cpp
  tables/kv/batch_copy.cpp tables/kv/cached_eviction.cpp tables/kv/cached_rows.cpp
  tables/kv/dram_ssd_store.cpp tables/kv/dram_store.cpp tables/kv/eviction.cpp
  tables/kv/eviction_rounds.cpp tables/kv/key_directory.cpp tables/kv/key_value.cpp
  tables/kv/keyed_bags.cpp tables/kv/resident_rows.cpp tables/kv/row_pool.cpp tables/kv/tiers.cpp
  tables/quantized/frozen_table.cpp
  tables/quantized/inference.cpp
  tables/tbe/embedding.cpp tables/tbe/embedding_options.cpp tables/tbe/row_cache.cpp
  tables/zch/collision_map.cpp tables/zch/hash_map.cpp tables/zch/managed_collision.cpp
  tables/zch/mch_history.cpp tables/zch/mch_map.cpp tables/zch/table_group.cpp)

set(schedules base sparse-dist prefetch fused semi-sync staged staged-prefetch
  sparse-dist-lite staged-lookup accumulate eval eval-fused eval-lookup)
list(TRANSFORM schedules REPLACE ".+" "pipeline/schedules/\\0.toml")
embsim_embed(embsim_runtime schedules ${schedules})

target_link_libraries(embsim_runtime
  PUBLIC embsim_traces
  PRIVATE absl::flat_hash_map Boost::headers
          Threads::Threads ZLIB::ZLIB
          $<BUILD_INTERFACE:Eigen3::Eigen> ${EMBSIM_OPENMP})
embsim_reuse_precompiled(embsim_runtime)
embsim_cold_code(embsim_runtime
  "settings|options|manifest|plan_(checks|file)|torchrec_plan|pipeline/(hazards|schedule|timeline)|sharding/(layout|shard_module)")

if(EMBSIM_HAS_ROCKSDB)
  target_sources(embsim_runtime PRIVATE tables/kv/rocksdb_store.cpp)
  target_include_directories(embsim_runtime SYSTEM PRIVATE ${EMBSIM_ROCKSDB_HEADERS})
  target_link_libraries(embsim_runtime PRIVATE ${EMBSIM_ROCKSDB_LIBRARY})
else()
  target_sources(embsim_runtime PRIVATE tables/kv/no_rocksdb.cpp)
endif()

if(EMBSIM_HAS_MPI)
  target_sources(embsim_runtime PRIVATE sharding/ranks/mpi.cpp)
  set_source_files_properties(sharding/ranks/mpi.cpp PROPERTIES
    COMPILE_DEFINITIONS "OMPI_SKIP_MPICXX;MPICH_SKIP_MPICXX")
  target_link_libraries(embsim_runtime PRIVATE MPI::MPI_C)
else()
  target_sources(embsim_runtime PRIVATE sharding/ranks/no_mpi.cpp)
endif()

# Eigen picks its instructions when it is compiled, so its product is compiled for each set, in a
# namespace of its own.
function(eigen_product name)
  add_library(embsim_product_${name} OBJECT dlrm/eigen_product.cpp)
  target_compile_definitions(embsim_product_${name} PRIVATE
    Eigen=Eigen_${name} EMBSIM_PRODUCT=multiply_${name} EIGEN_DONT_PARALLELIZE)
  target_compile_options(embsim_product_${name} PRIVATE ${ARGN})
  target_link_libraries(embsim_product_${name} PRIVATE Eigen3::Eigen)
  target_include_directories(embsim_product_${name} PRIVATE ${PROJECT_BINARY_DIR}/layers/runtime)
  target_sources(embsim_runtime PRIVATE $<TARGET_OBJECTS:embsim_product_${name}>)
endfunction()
eigen_product(baseline)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  eigen_product(avx2 -mavx2 -mfma)
  eigen_product(avx512 -mavx512f -mavx512dq -mfma -Wno-uninitialized -Wno-maybe-uninitialized)
  set_target_properties(embsim_product_avx2 embsim_product_avx512 PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
