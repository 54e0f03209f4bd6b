embsim_layer(runtime
  embedding.cpp embedding_options.cpp owned_table.cpp plan_file.cpp sharding_plan.cpp)
target_link_libraries(embsim_runtime PUBLIC embsim_traces PRIVATE tomlplusplus::tomlplusplus)
