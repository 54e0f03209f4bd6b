# All that builds embsim, for systems whose own packages are too old. `./run` installs it in
# build/conda-env, and `./run wheel` adds nvcc to it in build/wheel-env.
#
# The wheel may need no more of a system's glibc and libstdc++ than RHEL 8 has. Later builds of
# Abseil, Google Benchmark, fmt and ICU need more, and the versions of Boost, libarchive and RocksDB
# follow from theirs.
name: embsim
channels: [conda-forge, nodefaults]
dependencies:
  - binutils
  - ccache
  - cmake>=3.25
  - gxx=12
  - ninja
  - patchelf>=0.18
  - pip
  - python=3.11
  - sysroot_linux-64=2.28

  - benchmark=1.6
  - boost-cpp=1.78
  - catch2=3
  - eigen=3.4
  - fmt=9
  - hdf5=1.14=nompi*
  - icu=70
  - libabseil-static=20220623
  - libarchive=3.6
  - libhwy=1.2
  - nlohmann_json=3
  - openmpi=4
  - rocksdb=8
  - simdjson=3
  - tomlplusplus=3
  - xxhash
  - zlib
  - zstd
