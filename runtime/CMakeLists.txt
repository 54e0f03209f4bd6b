embsim_layer(runtime
  embedding.cpp embedding_checkpoint.cpp embedding_options.cpp embedding_state.cpp
  managed_collision.cpp owned_table.cpp plan_file.cpp sharding_plan.cpp
  checkpoint/manifest.cpp checkpoint/reader.cpp checkpoint/table_reader.cpp checkpoint/writer.cpp
  inference/frozen_map.cpp inference/inference.cpp inference/sharded_lookup.cpp
  key_value/dram_store.cpp key_value/eviction.cpp key_value/key_value.cpp key_value/saved_rows.cpp
  pipeline/executor.cpp pipeline/gpu_lanes.cpp pipeline/hazards.cpp pipeline/pipelined_tables.cpp
  pipeline/postproc_graph.cpp pipeline/schedule.cpp pipeline/schedule_file.cpp pipeline/stage.cpp
  pipeline/thread_lanes.cpp pipeline/timeline.cpp pipeline/train_pipeline.cpp pipeline/unroller.cpp)

set(schedules base sparse-dist prefetch fused semi-sync staged staged-prefetch)
list(TRANSFORM schedules REPLACE ".+" "pipeline/schedules/\\0.toml")
embsim_embed(embsim_runtime schedules ${schedules})

target_link_libraries(embsim_runtime
  PUBLIC embsim_traces
  PRIVATE absl::flat_hash_map Boost::headers $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>
          Threads::Threads tomlplusplus::tomlplusplus ZLIB::ZLIB)

if(EMBSIM_HAS_ROCKSDB)
  target_sources(embsim_runtime PRIVATE key_value/rocksdb_store.cpp)
  target_include_directories(embsim_runtime SYSTEM PRIVATE ${EMBSIM_ROCKSDB_HEADERS})
  target_link_libraries(embsim_runtime PRIVATE ${EMBSIM_ROCKSDB_LIBRARY})
else()
  target_sources(embsim_runtime PRIVATE key_value/no_rocksdb.cpp)
endif()
