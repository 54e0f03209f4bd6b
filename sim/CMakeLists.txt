embsim_layer(sim
  costs/cold_caches.cpp
  costs/collectives.cpp costs/cost_model.cpp costs/exchanges.cpp costs/hardware.cpp
  costs/kernel_costs.cpp costs/loads.cpp costs/row_counts.cpp costs/time_schedule.cpp
  costs/ddp.cpp costs/step_range.cpp costs/store_costs.cpp
  events/task_graph.cpp
  planner/knapsack.cpp planner/local_search.cpp planner/memory_model.cpp planner/planner.cpp
  planner/offloading.cpp planner/proposal.cpp planner/search_space.cpp planner/survey.cpp
  policies/arc.cpp policies/belady.cpp policies/cache_policy.cpp policies/fbgemm.cpp
  policies/fifo.cpp policies/lfu.cpp policies/lookahead.cpp policies/lru.cpp policies/s3_fifo.cpp
  policies/admission.cpp policies/open_caches.cpp policies/sieve.cpp policies/static.cpp
  profile/attribution.cpp profile/matching.cpp profile/postproc_range.cpp profile/profile.cpp
  profile/profiled_job.cpp profile/program.cpp profile/recording.cpp profile/stage_names.cpp
  replay/cache_counts.cpp replay/driver.cpp replay/full_batches.cpp policies/history.cpp
  replay/job_memory.cpp replay/linearizer.cpp replay/lower_tiers.cpp replay/simulated_cache.cpp
  replay/simulation.cpp replay/steady_state.cpp
  sizing/cache_footprints.cpp sizing/footprint.cpp sizing/miss_curves.cpp sizing/popularity.cpp
  sizing/miss_curve.cpp sizing/sampled_distances.cpp sizing/stack_distances.cpp
  zch/key_value.cpp zch/map.cpp zch/modulo.cpp zch/scheme.cpp zch/sparse_hash.cpp
  zch/spread.cpp zch/tiered_rows.cpp)
target_link_libraries(embsim_sim
  PUBLIC embsim_runtime absl::flat_hash_map absl::flat_hash_set
  PRIVATE absl::strings $<BUILD_INTERFACE:Eigen3::Eigen> hwy::hwy
          hwy::hwy_contrib simdjson::simdjson ${EMBSIM_OPENMP})
embsim_embed(embsim_sim hardware
  costs/hardware/v100.toml costs/hardware/a100-40gb.toml costs/hardware/a100.toml
  costs/hardware/h100.toml costs/hardware/h200.toml costs/hardware/b200.toml)
target_compile_definitions(embsim_sim PRIVATE ${EMBSIM_HWY_TARGETS})
embsim_precompile(embsim_sim <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h>)
embsim_cold_code(embsim_sim "costs/(collectives|hardware)|profile/(postproc_range|profiled_job|stage_names)")
