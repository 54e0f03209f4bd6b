embsim_layer(traces
  export.cpp format.cpp generate.cpp hdf5_file.cpp hdf5_matrix.cpp id_streams.cpp json_fields.cpp
  npy.cpp reader.cpp schema_json.cpp stats.cpp toml_file.cpp writer.cpp
  import/array_file.cpp import/array_set.cpp import/byte_source.cpp import/cells.cpp
  import/converter.cpp import/dialect.cpp import/id_spelling.cpp import/import.cpp
  import/import_plan.cpp import/layout.cpp import/moments.cpp import/reading.cpp import/records.cpp
  import/row_splitter.cpp import/source.cpp import/tables_file.cpp import/text_blocks.cpp
  import/text_source.cpp import/trial_split.cpp
  import/formats/arrays.cpp import/formats/delimited.cpp import/formats/json_lines.cpp
  import/formats/oracle_general.cpp
  reading/order.cpp reading/reading.cpp reading/sample_store.cpp)
target_link_libraries(embsim_traces
  PUBLIC embsim_core
  PRIVATE absl::flat_hash_map absl::strings Boost::iostreams HDF5::HDF5 LibArchive::LibArchive
          $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> Threads::Threads
          tomlplusplus::tomlplusplus ${EMBSIM_OPENMP})
