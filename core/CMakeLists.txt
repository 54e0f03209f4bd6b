embsim_layer(core
  backend.cpp backward.cpp backward_plan.cpp batch.cpp bounds_check.cpp bucketize.cpp cache.cpp
  communicator.cpp files.cpp forward.cpp forward_segments.cpp host_array.cpp huge_pages.cpp
  id_numbering.cpp interruption.cpp linearize.cpp memory.cpp names.cpp optimizer.cpp postproc.cpp
  preconditions.cpp quantize.cpp raw_batch.cpp row_cache.cpp text.cpp unique.cpp zipf.cpp
  keys/cached_rows.cpp keys/keyed_bags.cpp keys/resident_rows.cpp keys/row_pool.cpp
  maps/collision_map.cpp maps/hash_map.cpp maps/mch_map.cpp)

target_link_libraries(embsim_core PUBLIC fmt::fmt PRIVATE ICU::uc Threads::Threads)
embsim_precompile(embsim_core)
