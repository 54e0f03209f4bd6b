execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# With nanobind's library in a package of its own, one module serves every Python from 3.11 on.
nanobind_add_module(embsim_python
  BACKEND_MODULE nanobind_backend BACKEND_PYPI nanobind_backend
  STABLE_ABI_VERSION 3.11 NB_SUPPRESS_WARNINGS
  bindings/call.cpp bindings/caller_stream.cpp bindings/cases.cpp bindings/direct.cpp
  bindings/dlpack.cpp bindings/formats.cpp bindings/jobs.cpp bindings/module.cpp bindings/modules.cpp
  bindings/operators.cpp bindings/plugins.cpp bindings/ptx.cpp bindings/traces.cpp
  bindings/user_kernel.cpp bindings/values.cpp)
embsim_include_as(embsim_python PRIVATE python)
target_link_libraries(embsim_python PRIVATE embsim_app embsim_ptx)
embsim_precompile(embsim_python <nanobind/nanobind.h>)
target_compile_definitions(embsim_python PRIVATE EMBSIM_VERSION="${PROJECT_VERSION}")
# PyTorch brings its own fmt and CUDA runtime into the process, so ours are not exported.
target_link_options(embsim_python PRIVATE LINKER:--exclude-libs,ALL)
# A RUNPATH would hide the interpreter's own RPATH. Under conda, we would then load the system's
# libstdc++, which is too old for a PyTorch that is imported later.
target_link_options(embsim_python PRIVATE LINKER:--disable-new-dtags)
set(package ${PROJECT_BINARY_DIR}/python/embsim)
set_target_properties(embsim_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS embsim_python DESTINATION embsim COMPONENT python EXCLUDE_FROM_ALL)

# The jobs' functions and the keywords' types follow from the field lists, which the module knows.
add_custom_command(TARGET embsim_python POST_BUILD
  COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/generate.py
          $<TARGET_FILE:embsim_python> package ${package})
set_property(TARGET embsim_python APPEND PROPERTY LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/generate.py)
install(FILES ${package}/_functions.py ${package}/_keywords.py
  DESTINATION embsim COMPONENT python EXCLUDE_FROM_ALL)

# With links to the sources beside the module, the package can be imported from the build folder.
file(MAKE_DIRECTORY ${package}/ops ${package}/ptx ${package}/torch)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/embsim embsim/*.py embsim/*.pyi)
foreach(name ${sources})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/embsim/${name} ${package}/${name} SYMBOLIC)
endforeach()
