embsim_layer(core
  backend.cpp backward.cpp backward_plan.cpp batch.cpp bounds_check.cpp cache.cpp files.cpp
  forward.cpp forward_segments.cpp host_array.cpp huge_pages.cpp id_numbering.cpp linearize.cpp
  names.cpp optimizer.cpp preconditions.cpp row_cache.cpp text.cpp unique.cpp zipf.cpp)

# Only fmt's headers are used: text.cpp compiles what the rest of the project calls.
target_include_directories(embsim_core SYSTEM PUBLIC
  "$<BUILD_INTERFACE:$<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>>")
