embsim_layer(sim cache_policy.cpp policies/fbgemm.cpp)
target_link_libraries(embsim_sim PUBLIC embsim_core)
