# The GPU program also uses the workloads, so they link nothing but core.
add_library(embsim_workloads STATIC workloads.cpp)
target_link_libraries(embsim_workloads PUBLIC embsim_core)
target_include_directories(embsim_workloads PUBLIC ${PROJECT_BINARY_DIR}/layers/experiments)

add_executable(embsim-benchmarks operators.cpp)
target_link_libraries(embsim-benchmarks PRIVATE embsim::embsim embsim_workloads benchmark::benchmark)

# Loaded into Python beside other copies of HDF5 and the like, so it takes only the simd backend.
add_library(embsim_peer_bridge MODULE peers/bridge.cpp)
target_link_libraries(embsim_peer_bridge PRIVATE embsim_simd)
set_target_properties(embsim_peer_bridge PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
