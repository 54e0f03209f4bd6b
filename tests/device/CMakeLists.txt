add_library(embsim_device_steps OBJECT checks.cpp far_positions.cpp main.cpp timings.cpp)
target_link_libraries(embsim_device_steps PUBLIC embsim_check nlohmann_json::nlohmann_json)
target_compile_options(embsim_device_steps PRIVATE -O1)

# device_bundle(PROGRAM FOLDER): the target embsim-FOLDER, which fills build/FOLDER with all that
# a host needs, and with the hashes of the kernel source that the results will stand for.
function(device_bundle program folder)
  set(bundle ${PROJECT_BINARY_DIR}/${folder})
  set(scripts ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  set_target_properties(${program} PROPERTIES
    OUTPUT_NAME embsim-gpu RUNTIME_OUTPUT_DIRECTORY ${bundle})
  target_link_libraries(${program} PRIVATE embsim_device_steps embsim_check)
  add_custom_target(embsim-${folder} ALL
    COMMAND ${CMAKE_COMMAND} -E copy ${scripts}/run.sh ${scripts}/time_peers.py ${bundle}
    COMMAND ${CMAKE_COMMAND} -E sha256sum gpu/kernels/* gpu/faults.h core/portable/* core/ops/*
            > ${bundle}/kernels.sha256
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMENT "Packing ${folder}"
    DEPENDS ${program})
endfunction()

if(EMBSIM_HAS_CUDA)
  add_executable(embsim-gpu open_device.cu ../gpu/intrinsics.cu)
  target_link_libraries(embsim-gpu PRIVATE embsim_cuda)
  set_target_properties(embsim-gpu PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  device_bundle(embsim-gpu gpu-bundle)

  # The host may have nothing but the driver and a C library, so the bundle holds the others.
  target_link_options(embsim-gpu PRIVATE LINKER:--as-needed,--disable-new-dtags)
  set_target_properties(embsim-gpu PROPERTIES BUILD_RPATH $ORIGIN)
  add_custom_command(TARGET embsim-gpu POST_BUILD
    COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:embsim-gpu>
            -P ${CMAKE_CURRENT_SOURCE_DIR}/copy_libraries.cmake)
endif()
