embsim_library(emulator device_wide.cpp fiber.cpp runtime.cpp scheduler.cpp)
target_link_libraries(embsim_emulator PUBLIC embsim_gpu PRIVATE Boost::context Threads::Threads)

embsim_library(emulated)
embsim_emulate(embsim_emulated ${EMBSIM_KERNELS})
