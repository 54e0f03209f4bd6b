# What lets another project call find_package(embsim).

include(CMakePackageConfigHelpers)
set(destination ${CMAKE_INSTALL_LIBDIR}/cmake/embsim)
configure_file(cmake/embsimConfig.cmake.in embsimConfig.cmake @ONLY)
write_basic_package_version_file(embsimConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT embsim-targets NAMESPACE embsim:: DESTINATION ${destination})
install(FILES ${PROJECT_BINARY_DIR}/embsimConfig.cmake ${PROJECT_BINARY_DIR}/embsimConfigVersion.cmake
  DESTINATION ${destination})
