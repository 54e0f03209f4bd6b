embsim_library(emulator device_wide.cpp fiber.cpp runtime.cpp scheduler.cpp)
target_link_libraries(embsim_emulator PUBLIC embsim_gpu PRIVATE Boost::context Threads::Threads)

embsim_library(emulated)
embsim_emulate(embsim_emulated ${EMBSIM_KERNELS})

if(EMBSIM_TESTS)
  add_library(embsim_access_hooks OBJECT access_hooks.cpp race_detector.cpp sector_counter.cpp)
  target_link_libraries(embsim_access_hooks
    PUBLIC embsim_emulator absl::flat_hash_map absl::inlined_vector)
endif()
