embsim_layer(experiments
  backends.cpp cache_sizes.cpp check.cpp curve.cpp demo.cpp infer.cpp pipeline.cpp plan.cpp
  profile.cpp replay.cpp torchrec_snippet.cpp train.cpp zch.cpp zch_configs.cpp
  check/failure_folder.cpp
  pipeline/hardware_of.cpp pipeline/postproc_chain.cpp pipeline/trial.cpp
  report/csv.cpp report/describe_check.cpp report/describe_demo.cpp report/describe_infer.cpp
  report/describe_pipeline.cpp report/describe_replay.cpp report/describe_sizing.cpp
  report/describe_trace.cpp report/describe_train.cpp report/describe_zch.cpp report/html.cpp
  report/json.cpp report/json_pipeline.cpp report/svg.cpp report/text.cpp
  train/dense_stages.cpp train/examples.cpp train/model_tables.cpp train/run_settings.cpp)
target_link_libraries(embsim_experiments
  PUBLIC embsim_check embsim_emulated embsim_runtime embsim_sim embsim_simd embsim_traces
  PRIVATE absl::strings $<BUILD_INTERFACE:Eigen3::Eigen> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>
          tomlplusplus::tomlplusplus ${EMBSIM_OPENMP})
embsim_precompile(embsim_experiments <nlohmann/json.hpp>)

if(EMBSIM_HAS_CUDA)
  target_link_libraries(embsim_experiments PUBLIC embsim_cuda)
endif()

file(GLOB cold_code check/*.cpp report/*.cpp)
set_source_files_properties(${cold_code} PROPERTIES COMPILE_OPTIONS "${EMBSIM_COLD_CODE}")

# The top layer brings all the others with it, so it is the one that users link.
set_target_properties(embsim_experiments PROPERTIES EXPORT_NAME embsim)
add_library(embsim::embsim ALIAS embsim_experiments)

add_subdirectory(benchmarks)

# The commands, which the program and the Python package share.
add_library(embsim_cli STATIC
  cli/arguments.cpp cli/bench_commands.cpp cli/cache_commands.cpp cli/check_command.cpp
  cli/console.cpp cli/demo_command.cpp cli/infer_command.cpp cli/output.cpp
  cli/pipeline_commands.cpp cli/program.cpp cli/shared_options.cpp cli/study.cpp
  cli/sweep_command.cpp cli/trace_commands.cpp cli/trace_input.cpp cli/train_command.cpp
  cli/zch_command.cpp)
target_link_libraries(embsim_cli PUBLIC embsim_bench absl::strings Boost::program_options
  PRIVATE tomlplusplus::tomlplusplus ${EMBSIM_OPENMP})
embsim_precompile(embsim_cli <absl/strings/str_split.h> <nlohmann/json.hpp>)
target_compile_options(embsim_cli PRIVATE ${EMBSIM_COLD_CODE})
set_source_files_properties(cli/program.cpp cli/sweep_command.cpp PROPERTIES
  COMPILE_DEFINITIONS EMBSIM_VERSION="${PROJECT_VERSION}")

add_executable(embsim cli/main.cpp)
target_link_libraries(embsim PRIVATE embsim_cli)
install(TARGETS embsim)
