embsim_layer(runtime embedding.cpp embedding_options.cpp owned_table.cpp)
target_link_libraries(embsim_runtime PUBLIC embsim_core)
