#!/usr/bin/env bash
# Builds the manylinux wheel in dist/, and prints its path. It is built with conda-forge's compiler
# and libraries on every system, since those need no more than glibc 2.28.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"

environment=$build/wheel-env
work=$build/wheel/manylinux

make_environment() {
  # An environment whose libraries another version of the script has changed is made anew.
  local slim=$root/scripts/slim_libraries.py requirements
  cmp -s "$slim" "$environment/slimmed-by" || rm -rf "$environment"
  conda_toolchain "$environment" cuda-nvcc-impl=13.0 cuda-cudart-static=13.0
  if [[ ! -f $environment/slimmed-by ]]; then
    conda_environment "$environment/oldest" libstdcxx-ng=7.5 # The version that manylinux_2_28 allows.
    python "$slim" "$environment" "$environment/oldest/lib/libstdc++.so.6"
    cp "$slim" "$environment/slimmed-by"
  fi
  mapfile -t requirements < <(python -c 'import sys, tomllib
print(*tomllib.load(sys.stdin.buffer)["build-system"]["requires"], sep="\n")' <"$root/pyproject.toml")
  pip_install "$environment" auditwheel wheel "${requirements[@]}"
}

compile() {
  unset CFLAGS CXXFLAGS CUDAFLAGS CUDAARCHS LDFLAGS # They may be for this machine alone.
  # ccache would otherwise take the compiler of an environment that was made anew for another one.
  CCACHE_COMPILERCHECK=content CUDACXX=$environment/bin/nvcc \
    python -m pip wheel --verbose --no-deps --no-build-isolation --wheel-dir "$work/compiled" "$root" \
    -C build-dir="$build/wheel/cmake" -C cmake.define.CMAKE_MODULE_LINKER_FLAGS=-Wl,--as-needed \
    -C cmake.define.EMBSIM_CUDA=ON -C cmake.define.EMBSIM_ROCKSDB=ON -C cmake.define.EMBSIM_MPI=OFF
}

# auditwheel copies the libraries in, under names that no other package has. It fails if one of them
# needs a newer system.
bundle() {
  auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --strip --wheel-dir "$work/repaired" \
    "$work"/compiled/*.whl
  wheel unpack --dest "$work/unpacked" "$work"/repaired/*.whl
  python "$root/scripts/add_licences.py" "$environment" "$work"/unpacked/*
  mkdir -p "$root/dist"
  wheel pack --dest-dir "$root/dist" "$work"/unpacked/*
}

[[ $(uname -m) == x86_64 ]] || fail "./run wheel: builds only on x86-64" "use pip install ."
rm -rf "$work"
{
  make_environment
  compile
  bundle
} >&2
echo "$root/dist/$(basename "$work"/repaired/*.whl)"
