# The commands and their reports, which the program and the Python package share.
add_library(embsim_app STATIC
  cli/bench_commands.cpp cli/call.cpp cli/command_line.cpp cli/console.cpp cli/kernel_commands.cpp
  cli/program.cpp cli/simulator_commands.cpp cli/sweep_command.cpp cli/trace_commands.cpp
  report/csv.cpp report/describe_bench.cpp report/describe_check.cpp report/describe_demo.cpp
  report/describe_infer.cpp report/describe_pipeline.cpp report/describe_plan.cpp report/describe_replay.cpp
  report/assumption_table.cpp report/assumptions.cpp report/describe_sweep.cpp
  report/describe_tiers.cpp
  report/describe_sizing.cpp report/describe_trace.cpp report/describe_train.cpp
  report/describe_profile.cpp report/describe_zch.cpp report/document.cpp
  report/html.cpp report/svg.cpp report/text.cpp)
embsim_include_as(embsim_app PUBLIC app)
target_link_libraries(embsim_app
  PUBLIC embsim_bench absl::strings Boost::program_options
  PRIVATE ICU::uc ${EMBSIM_OPENMP})
embsim_reuse_precompiled(embsim_app)
embsim_cold_code(embsim_app .)
target_compile_definitions(embsim_app PRIVATE EMBSIM_VERSION="${PROJECT_VERSION}")

add_executable(embsim cli/main.cpp)
target_link_libraries(embsim PRIVATE embsim_app)
install(TARGETS embsim)

if(EMBSIM_HAS_CUDA)
  add_executable(embsim-ptx cli/main.cpp)
  target_link_libraries(embsim-ptx PRIVATE embsim_on_interpreter embsim_app)
endif()
