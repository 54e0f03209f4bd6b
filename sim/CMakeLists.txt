embsim_layer(sim
  cache_counts.cpp cache_policy.cpp full_batches.cpp history.cpp job_memory.cpp knapsack.cpp
  memory_model.cpp miss_curves.cpp planner.cpp router.cpp simulated_cache.cpp simulation.cpp
  stack_distances.cpp
  events/task_graph.cpp
  pipeline/collectives.cpp pipeline/cost_model.cpp pipeline/hardware.cpp pipeline/loads.cpp
  pipeline/time_schedule.cpp
  policies/arc.cpp policies/belady.cpp policies/fbgemm.cpp policies/fifo.cpp policies/lfu.cpp
  policies/lookahead.cpp policies/lru.cpp policies/s3_fifo.cpp policies/sieve.cpp
  policies/static.cpp
  profile/dense_time.cpp profile/matching.cpp profile/profile.cpp profile/program.cpp
  profile/recording.cpp profile/trace_events.cpp
  zch/key_value.cpp zch/map.cpp zch/modulo.cpp zch/scheme.cpp zch/sparse_hash.cpp)
target_link_libraries(embsim_sim
  PUBLIC embsim_runtime absl::flat_hash_set
  PRIVATE absl::flat_hash_map absl::strings $<BUILD_INTERFACE:Eigen3::Eigen> hwy::hwy
          simdjson::simdjson tomlplusplus::tomlplusplus ${EMBSIM_OPENMP})
embsim_embed(embsim_sim hardware
  pipeline/hardware/v100.toml pipeline/hardware/a100.toml pipeline/hardware/h100.toml)
target_compile_definitions(embsim_sim PRIVATE ${EMBSIM_HWY_TARGETS})
embsim_precompile(embsim_sim <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h>)
