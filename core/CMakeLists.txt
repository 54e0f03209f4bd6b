embsim_layer(core
  backend.cpp batch.cpp communicator.cpp host_array.cpp id_numbering.cpp names.cpp raw_batch.cpp
  row_cache.cpp
  base/files.cpp base/huge_pages.cpp base/interruption.cpp base/memory.cpp base/text.cpp
  base/zipf.cpp
  keys/cached_rows.cpp keys/keyed_bags.cpp keys/resident_rows.cpp keys/row_pool.cpp
  maps/collision_map.cpp maps/hash_map.cpp maps/mch_map.cpp
  ops/backward.cpp ops/backward_plan.cpp ops/bounds_check.cpp ops/bucketize.cpp ops/cache.cpp
  ops/forward.cpp ops/forward_segments.cpp ops/linearize.cpp ops/optimizer.cpp ops/postproc.cpp
  ops/preconditions.cpp ops/quantize.cpp ops/unique.cpp)

target_link_libraries(embsim_core PUBLIC fmt::fmt PRIVATE ICU::uc Threads::Threads)
embsim_precompile(embsim_core)
