#!/usr/bin/env bash
# Checks and times the kernels on this host's GPU, within ten minutes.
# Usage: run.sh [FOLDER]. Results go to FOLDER/results.jsonl as they come, and messages beside it.
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
out=${1:-gpu-results}
python=${PYTHON:-python3}
mkdir -p "$out" && cp "$here/kernels.sha256" "$out" && : >"$out/results.jsonl" || exit 2
failed=0

record() { echo "$1" | tee -a "$out/results.jsonl"; }
skip() { record "{\"step\":\"$1\",\"skipped\":\"$2\"}"; }

# step NAME SECONDS COMMAND...: a step that crashes or hangs does not stop the next one.
step() {
  local name=$1 limit=$2 status
  shift 2
  timeout --kill-after 2 "$limit" "$@" 2>"$out/$name.log" | tee -a "$out/results.jsonl"
  status=${PIPESTATUS[0]}
  record "{\"step\":\"$name\",\"exit_status\":$status}"
  ((status == 0)) && return
  failed=1
  tail -n 20 "$out/$name.log" >&2
  return "$status"
}

step intrinsics 20 "$here/embsim-gpu" intrinsics || (($? != 2)) || exit 2
step shapes 60 "$here/embsim-gpu" shapes
step large 90 "$here/embsim-gpu" large
step far 40 "$here/embsim-gpu" far
step time 90 "$here/embsim-gpu" time

sanitizer=$(PATH=$PATH:/usr/local/cuda/bin command -v compute-sanitizer)
if [[ -n $sanitizer ]] && timeout 20 "$sanitizer" --error-exitcode 1 \
  "$here/embsim-gpu" intrinsics >"$out/compute-sanitizer.log" 2>&1; then
  for tool in memcheck racecheck synccheck; do
    step "$tool" 50 "$sanitizer" --tool "$tool" --error-exitcode 1 --log-file /dev/stderr \
      "$here/embsim-gpu" sanitize
  done
else
  skip sanitize "compute-sanitizer is absent, or fails as compute-sanitizer.log says"
fi

if timeout 20 "$python" -c 'import torch' 2>/dev/null; then
  step peers 90 "$python" "$here/time_peers.py" "$out/results.jsonl"
else
  skip peers "no torch; set PYTHON to an interpreter that has it"
fi
exit "$failed"
