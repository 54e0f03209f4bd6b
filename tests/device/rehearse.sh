#!/usr/bin/env bash
# Runs the GPU script against the emulator. Usage: rehearse.sh BUNDLE PYTHON [PEER]...
set -euo pipefail
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT
PYTHON=$2 "$1/run.sh" "$out"

for op in tbe_forward tbe_backward bounds_check_indices linearize_cache_indices \
  get_unique_indices cache_prefetch; do
  for step in shapes large time; do grep -q "\"step\":\"$step\",\"op\":\"$op\"" "$out/results.jsonl"; done
done
grep -q '"step":"far","op":"tbe_forward"' "$out/results.jsonl"
for peer in "${@:3}"; do grep -q "\"peer\": \"$peer\"" "$out/results.jsonl"; done
cd "$(dirname "$0")/../.."
sha256sum --check --quiet "$out/kernels.sha256"
