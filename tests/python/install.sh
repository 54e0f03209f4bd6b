#!/usr/bin/env bash
# Installs the package into new environments outside the checkout: from a wheel that has no CUDA, MPI
# or RocksDB, and from a git URL beside the peers.
# Usage: install.sh PYTHON PEERS_PYTHON
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# With relative paths, the second build finds most of its objects in ccache.
export TMPDIR=$work CCACHE_BASEDIR=$work PIP_DISABLE_PIP_VERSION_CHECK=1 SKBUILD_BUILD_DIR=build/wheel
unset PYTHONPATH

mkdir "$work/source" "$work/elsewhere"
git -C "$root" ls-files -z --cached --others --exclude-standard |
  tar -C "$root" --null --files-from=- --ignore-failed-read -c | tar -C "$work/source" -x
git -C "$work/source" init --quiet
git -C "$work/source" add --all
git -C "$work/source" -c user.name=test -c user.email=test@localhost commit --quiet --message=source
cd "$work/elsewhere"

demo() {
  "$1/bin/embsim" demo -o "$1/demo" >/dev/null
  grep -q '<svg' "$1/demo/report.html"
}

"$1" -m venv "$work/from-wheel"
"$work/from-wheel/bin/pip" wheel --quiet --no-deps --wheel-dir "$work" "$work/source" \
  --config-settings=cmake.define.EMBSIM_{CUDA,MPI,ROCKSDB}=OFF
"$work/from-wheel/bin/pip" install --quiet "$work"/embsim-*.whl pytest
demo "$work/from-wheel"
"$work/from-wheel/bin/python" -B -m pytest -q "$root/tests/python/test_bare.py"
"$work/from-wheel/bin/pip" install --quiet "$(echo "$work"/embsim-*.whl)[nvrtc]"
"$work/from-wheel/bin/python" -B -m pytest -q "$root/tests/python/test_ptx.py"

"$2" -m venv --system-site-packages "$work/from-git"
"$work/from-git/bin/pip" install --quiet "git+file://$work/source" pytest
demo "$work/from-git"
"$work/from-git/bin/python" -B -m pytest -q "$root"/tests/python/test_{torch,torch_modules,torchrec,torchrec_plans}.py
