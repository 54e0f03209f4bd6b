# The GPU test program must run on hosts without Highway, so `simd` is a library of its own.
embsim_layer(reference
  host_backend.cpp
  plain/backend.cpp plain/backward.cpp plain/bounds_check.cpp plain/bucketize.cpp
  plain/cache_directory.cpp plain/forward.cpp plain/hash_zch.cpp plain/key_cache.cpp
  plain/key_eviction.cpp
  plain/key_index.cpp plain/keyed_rows.cpp plain/linearize.cpp plain/mch.cpp plain/move_rows.cpp
  plain/optimizers.cpp plain/postproc.cpp plain/pruning.cpp plain/quantize.cpp
  plain/reassigned_rows.cpp plain/unique.cpp)
target_link_libraries(embsim_reference
  PUBLIC embsim_core
  PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen> ${EMBSIM_OPENMP})
embsim_precompile(embsim_reference)

embsim_library(simd
  simd/key_cache.cpp simd/key_eviction.cpp simd/keyed_rows.cpp
  simd/deduplicate.cpp simd/edit_bags.cpp simd/expand.cpp simd/quantize.cpp
  simd/backend.cpp simd/backward.cpp simd/bounds_check.cpp simd/bucketize.cpp
  simd/direct_directory.cpp simd/forward.cpp simd/key_index.cpp simd/lfu_directory.cpp
  simd/linearize.cpp simd/list_terms.cpp simd/locate_rows.cpp simd/lru_directory.cpp
  simd/move_rows.cpp simd/pool_bags.cpp
  simd/pool_codes.cpp simd/stream.cpp simd/unique.cpp simd/update_rows.cpp simd/victim_order.cpp
  simd/hash_zch.cpp simd/mch_find.cpp simd/mch_record.cpp simd/mch_update.cpp)
target_link_libraries(embsim_simd
  PUBLIC embsim_reference
  PRIVATE hwy::hwy hwy::hwy_contrib ${EMBSIM_OPENMP})
# Neither changes a result, and without them no loop with a square root or a choice is vectorised.
set_source_files_properties(simd/list_terms.cpp simd/update_rows.cpp PROPERTIES
  COMPILE_OPTIONS "-fno-math-errno;-fno-trapping-math" SKIP_PRECOMPILE_HEADERS ON)
target_compile_definitions(embsim_simd PRIVATE ${EMBSIM_HWY_TARGETS})
embsim_reuse_precompiled(embsim_simd)
