# The commands and their reports, which the program and the Python package share.
add_library(embsim_app STATIC
  cli/arguments.cpp cli/bench_commands.cpp cli/cache_commands.cpp cli/check_command.cpp
  cli/console.cpp cli/demo_command.cpp cli/infer_command.cpp cli/output.cpp
  cli/pipeline_commands.cpp cli/program.cpp cli/shared_options.cpp cli/study.cpp
  cli/sweep_command.cpp cli/trace_commands.cpp cli/trace_input.cpp cli/train_command.cpp
  cli/zch_command.cpp
  report/csv.cpp report/describe_bench.cpp report/describe_check.cpp report/describe_demo.cpp
  report/describe_infer.cpp report/describe_pipeline.cpp report/describe_replay.cpp
  report/describe_sizing.cpp report/describe_trace.cpp report/describe_train.cpp
  report/describe_zch.cpp report/html.cpp report/json.cpp report/json_pipeline.cpp report/svg.cpp
  report/text.cpp)
embsim_include_as(embsim_app PUBLIC app)
target_link_libraries(embsim_app
  PUBLIC embsim_bench absl::strings Boost::program_options
  PRIVATE tomlplusplus::tomlplusplus ${EMBSIM_OPENMP})
embsim_precompile(embsim_app <absl/strings/str_split.h> <nlohmann/json.hpp>)
target_compile_options(embsim_app PRIVATE ${EMBSIM_COLD_CODE})
target_compile_definitions(embsim_app PRIVATE EMBSIM_VERSION="${PROJECT_VERSION}")

add_executable(embsim cli/main.cpp)
target_link_libraries(embsim PRIVATE embsim_app)
install(TARGETS embsim)
