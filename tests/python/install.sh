#!/usr/bin/env bash
# Installs the package into new environments outside the checkout, and tries it there.
# Usage: install.sh (wheel PYTHON PEERS_PYTHON | git PYTHON)
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export PIP_DISABLE_PIP_VERSION_CHECK=1
unset PYTHONPATH
cd "$work"

# try ENVIRONMENT TESTS...: runs the demo and those files of this folder.
try() {
  local environment=$1 names=("${@:2}")
  "$environment/bin/embsim" demo -o "$environment/demo" >/dev/null
  grep -q '<svg' "$environment/demo/report.html"
  "$environment/bin/python" -B -m pytest -q "${names[@]/#/$root/tests/python/}"
}

from_wheel() {
  local wheel
  wheel=$("$root/run" wheel)
  "$1" -m venv alone
  alone/bin/pip install --quiet "${wheel}[nvrtc]" pytest
  try alone test_installed.py test_wheel.py test_process.py test_ptx.py test_tutorial.py

  # The peers' Python is a newer one, and has PyTorch and h5py.
  "$2" -m venv --system-site-packages beside-peers
  beside-peers/bin/pip install --quiet "$wheel"
  try beside-peers test_neighbours.py
}

from_git() {
  git init --quiet source
  git -C "$root" ls-files -z --cached --others --exclude-standard |
    tar -C "$root" --null --files-from=- --ignore-failed-read -c | tar -C source -x
  git -C source add --all
  git -C source -c user.name=test -c user.email=test@localhost commit --quiet --message=source

  # With relative paths, the next run finds its objects in ccache.
  "$1" -m venv from-git
  TMPDIR=$work CCACHE_BASEDIR=$work from-git/bin/pip install --quiet "git+file://$work/source" pytest \
    --config-settings=cmake.define.EMBSIM_{CUDA,MPI,ROCKSDB}=OFF
  try from-git test_installed.py test_bare.py test_tutorial.py
}

"from_$1" "${@:2}"
