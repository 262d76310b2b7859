#!/bin/bash
# `make test-hosts`: gives each of HOSTS a machine of its own, as many at once as there are cores.
#
#   run.sh [PYTEST ARGUMENTS]
set -uo pipefail

cd "$(dirname "$0")/../.." || exit
results=$(mktemp)
trap 'rm "$results"' EXIT

one() {
  local start=$SECONDS verdict=passed
  tests/hosts/vm/run.sh env PYTHONPATH=tests python -m hosts ${ALL:+--all} "$1" -- "${@:2}" 2>&1 |
    sed -u "s/^/$1: /" || verdict=FAILED
  printf '%-15s %s in %d s\n' "$1" $verdict $((SECONDS - start)) >>"$results"
}

# The longest first.
for host in ${HOSTS:-login setups docker unit docker-default}; do
  if [ "$(jobs -rp | wc -l)" -ge "${JOBS:-$(nproc)}" ]; then wait -n; fi
  one "$host" "$@" &
done
wait
echo
cat "$results"
! grep -q FAILED "$results"
