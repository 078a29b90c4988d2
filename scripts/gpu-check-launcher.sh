#!/usr/bin/env bash
# The start of dist/gpu-check. The rest of that file is an archive, which this unpacks and runs.
set -euo pipefail

case ${1:-all} in
  all | tests | bench) part=${1:-all} ;;
  *)
    echo "usage: gpu-check [all | tests | bench] [the benchmark's options, such as --threads N]" >&2
    exit 2
    ;;
esac

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
archive_line=$(grep --text --line-number --max-count 1 '^# archive$' "$0" | cut -d: -f1)
tail -n +$((archive_line + 1)) "$0" | python3 -c 'import lzma, shutil, sys
shutil.copyfileobj(lzma.open(sys.stdin.buffer), sys.stdout.buffer)' | tar --extract -C "$folder"
cd "$folder"

status=0
bin/dfpredict calibrate --profile profile.json
if [[ $part != bench ]]; then
  export DFPREDICT_TEST_REAL_GPU=1 DFPREDICT_TEST_ROOT=$folder
  bin/cuda --quiet || status=1
  bin/gpu --quiet || status=1
fi
if [[ $part != tests ]]; then
  python3 -m benches.peers.gpu --shell bin/dfpredict "${@:2}" || status=1
fi
exit $status
# archive
