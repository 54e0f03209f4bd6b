set(python ${Python_EXECUTABLE})
set(peers_python ${PROJECT_BINARY_DIR}/peers-env/bin/python)

# python_test(NAME [PROPERTIES...]): runs test_NAME.py with the interpreter in the variable `python`.
function(python_test name)
  add_test(NAME "python: ${name}"
    COMMAND ${python} -B -m pytest -q -rs ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
  set_tests_properties("python: ${name}" PROPERTIES
    ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python TIMEOUT 1800 ${ARGN})
endfunction()

foreach(name bench direct jobs modules operators parquet policies process ptx recorder
             recorder_endings recorder_ranks sources testing testing_scale tutorial)
  python_test(${name})
endforeach()
python_test(examples LABELS long)
python_test(planted_faults LABELS long)

if(EMBSIM_HAS_CUDA)
  # The package once more, with the interpreter in place of CUDA's runtime. Its compiled module
  # exports CUDA's functions, with which the tests make arrays and streams of their own.
  set(package ${PROJECT_BINARY_DIR}/python-on-interpreter/embsim)
  add_library(embsim_python_on_interpreter MODULE interpreter.cpp $<TARGET_OBJECTS:embsim_python>)
  target_link_libraries(embsim_python_on_interpreter PRIVATE
    embsim_on_interpreter $<TARGET_PROPERTY:embsim_python,LINK_LIBRARIES>)
  set_target_properties(embsim_python_on_interpreter PROPERTIES
    PREFIX "" OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
  add_dependencies(embsim_python_on_interpreter embsim_python)
  file(WRITE ${package}/__init__.py
    "__path__.append('${PROJECT_BINARY_DIR}/python/embsim')\n"
    "exec(open(f'{__path__[1]}/__init__.py').read())\n")
  python_test(dlpack)
  set_tests_properties("python: dlpack" PROPERTIES
    ENVIRONMENT "PYTHONPATH=${package}/..;EMBSIM_PTX_DEVICES=2")
endif()

set(python ${peers_python})
foreach(name neighbours torch torch_modules torchrec torchrec_plans)
  python_test(${name} LABELS long)
endforeach()

set(install ${CMAKE_CURRENT_SOURCE_DIR}/install.sh)
add_test(NAME "python: the wheel" COMMAND ${install} wheel ${Python_EXECUTABLE} ${peers_python})
add_test(NAME "python: an install from a git URL" COMMAND ${install} git ${Python_EXECUTABLE})
set_tests_properties("python: the wheel" "python: an install from a git URL" PROPERTIES
  LABELS long PROCESSORS 2 TIMEOUT 3600
  SKIP_REGULAR_EXPRESSION "needs packages from conda-forge")
