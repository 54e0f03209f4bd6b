#!/usr/bin/env bash
# Installs the build, compiles each public header alone, and runs a project against the package.
set -euo pipefail
build=$1 compiler=$2 nvcc=${3-}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cmake --install "$build" --prefix "$work/prefix" >/dev/null
"$work/prefix/bin/embsim" --version
"$compiler" -std=c++20 -fsyntax-only -x c++ -w -I "$work/prefix/include" "$work"/prefix/include/embsim/*.h
cmake -S "$(dirname "$0")" -B "$work/build" -G Ninja \
  -DCMAKE_PREFIX_PATH="$work/prefix" -DCMAKE_CXX_COMPILER="$compiler" \
  -DCMAKE_CUDA_COMPILER="$nvcc" >/dev/null
cmake --build "$work/build"

cd "$work"
build/example | tee output
grep -qx 'pooled 4 40' output
grep -q '^409600 lookups, hit rate 0\.' output
build/train | grep -x '0\.9999[0-9]*'
build/pipeline | grep -x 100
build/key_value
build/policies
printf 'item\n-1\n7\n' >ids.csv
prefix/bin/embsim infer model.h5 ids.csv --json | grep -m1 '"unseen_rate": 0.5,'

if [[ -n $nvcc ]]; then
  build/launcher | grep -x 'last 255, sector use 1'
  if build/launcher past-the-end >output; then exit 1; fi
  grep 'kernel gather, block 7, thread 0, at launcher.cu:14: reads 4 bytes out of bounds' output
fi
