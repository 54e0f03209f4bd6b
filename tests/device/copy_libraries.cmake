# Copies the shared libraries that PROGRAM needs into its folder, apart from the C library's own.
cmake_path(GET PROGRAM PARENT_PATH folder)
file(GLOB older ${folder}/lib*.so*)
if(older)
  file(REMOVE ${older})
endif()
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${PROGRAM} RESOLVED_DEPENDENCIES_VAR libraries
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|m|pthread|rt)[.]so")
file(COPY ${libraries} DESTINATION ${folder} FOLLOW_SYMLINK_CHAIN)
