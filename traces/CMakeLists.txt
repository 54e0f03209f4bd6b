embsim_layer(traces
  format.cpp generate.cpp hdf5_file.cpp npy.cpp reader.cpp schema_json.cpp stats.cpp writer.cpp
  import/byte_source.cpp import/delimited_reader.cpp import/id_spelling.cpp import/import.cpp
  import/import_plan.cpp import/tables_file.cpp)
target_link_libraries(embsim_traces
  PUBLIC embsim_core
  PRIVATE absl::flat_hash_map absl::flat_hash_set absl::strings Boost::iostreams HDF5::HDF5
          $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> tomlplusplus::tomlplusplus)
