if(EMBSIM_HAS_CUDA)
  add_library(embsim_cuda_intrinsics STATIC ../gpu/intrinsics.cu)
  target_link_libraries(embsim_cuda_intrinsics PRIVATE embsim_cuda)
  set_target_properties(embsim_cuda_intrinsics PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  set(stand_in $<TARGET_FILE:embsim-ptx> $<TARGET_FILE:embsim-tests-ptx> cuda)
else()
  set(stand_in $<TARGET_FILE:embsim> $<TARGET_FILE:embsim-tests> emulated)
endif()

# add_rehearsal(NAME PYTHON CLASSES...): a test that runs those classes of rehearse.py.
function(add_rehearsal name python)
  add_test(NAME ${name} COMMAND ${python} -B -m device.rehearse ${stand_in} ${ARGN}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
  set_tests_properties(${name} PROPERTIES TIMEOUT 600)
endfunction()

add_rehearsal("the runs for a GPU are rehearsed" python3 Right Truth Peers Limits)
add_rehearsal("the manual says where each kernel file has run" python3 Manual)
add_rehearsal("the run peers is rehearsed with PyTorch and FBGEMM"
  ${PROJECT_BINARY_DIR}/peers-env/bin/python WithPyTorch)
set_tests_properties("the run peers is rehearsed with PyTorch and FBGEMM" PROPERTIES LABELS long)
