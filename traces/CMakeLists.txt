embsim_layer(traces
  byte_source.cpp export.cpp format.cpp generate.cpp hdf5_file.cpp id_streams.cpp npy.cpp reader.cpp
  stats.cpp writer.cpp
  import/arrays.cpp import/cells.cpp import/converter.cpp import/dialect.cpp import/import.cpp
  import/import_plan.cpp import/inferred_schema.cpp import/layout.cpp import/records.cpp
  import/row_splitter.cpp import/source.cpp
  import/formats/delimited.cpp import/formats/id_lists.cpp import/formats/json_lines.cpp
  import/formats/libcachesim.cpp import/formats/numpy.cpp
  reading/order.cpp reading/reading.cpp reading/sample_maps.cpp reading/sample_store.cpp
  recording/merge.cpp recording/recording.cpp recording/share.cpp)
target_link_libraries(embsim_traces
  PUBLIC embsim_core
  PRIVATE absl::flat_hash_map absl::strings absl::time HDF5::HDF5 hwy::hwy hwy::hwy_contrib ICU::uc
          LibArchive::LibArchive ZLIB::ZLIB ${EMBSIM_zstd_LIBRARY} Threads::Threads ${EMBSIM_xxhash_LIBRARY} ${EMBSIM_OPENMP})
target_include_directories(embsim_traces SYSTEM PRIVATE ${EMBSIM_xxhash_HEADERS} ${EMBSIM_zstd_HEADERS})
embsim_reuse_precompiled(embsim_traces)
embsim_cold_code(embsim_traces "import/(import_plan|layout|source)")
