function(python_test name)
  add_test(NAME "python: ${name}"
    COMMAND ${Python_EXECUTABLE} -B -m pytest -q -rs ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
  set_tests_properties("python: ${name}" PROPERTIES
    ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python TIMEOUT 1800 ${ARGN})
endfunction()

foreach(name bench jobs modules operators parquet policies process ptx recorder recorder_endings
             recorder_ranks sources testing testing_scale)
  python_test(${name})
endforeach()
python_test(examples LABELS long)
python_test(planted_faults LABELS long)

# It also runs the tests that need PyTorch.
add_test(NAME "python: both ways of installing"
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install.sh ${Python_EXECUTABLE}
          ${PROJECT_BINARY_DIR}/peers-env/bin/python)
set_tests_properties("python: both ways of installing" PROPERTIES
  LABELS long PROCESSORS 2 TIMEOUT 3600)
