# The same tests again, with the `cuda` backend on the interpreter.
add_executable(embsim-tests-ptx $<TARGET_OBJECTS:embsim-tests>)
target_link_libraries(embsim-tests-ptx PRIVATE
  embsim_on_interpreter $<TARGET_PROPERTY:embsim-tests,LINK_LIBRARIES>)
set_target_properties(embsim-tests-ptx PROPERTIES LINKER_LANGUAGE CXX)
add_dependencies(embsim-tests-ptx embsim-tests embsim-ptx)
