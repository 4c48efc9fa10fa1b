#!/bin/sh
# sdc.sh [OPTION]...: runs `assay run sdc`, and leaves the run in STATE/sdc for check.sh: as `failed`,
# which no later run replaces, or as `latest`. One that is preempted counts only if it had failed.
# shellcheck source=deploy/helm/assay/files/summary.sh
. "${0%/*}/summary.sh"
mkdir -p "$STATE/sdc" && cd "$STATE/sdc" || exit

# Takes whether the run came to its end.
settle() {
    assay judge running --format json >running/report.json 2>>errors
    judged=$?
    summary running/report.json errors >running/summary
    assay report running --format prometheus --output running/metrics 2>/dev/null
    if [ "$judged" = 1 ] && [ ! -e failed ]; then
        mv running failed
    elif $1; then
        [ "$judged" = 0 ] || touch running/incomplete
        rm -rf latest && mv running latest
    fi
    rm -rf running errors
}

[ ! -e running ] || settle false
mkdir running
ended=true
assay run sdc --quiet --output running "$@" 2>errors &
run=$!
trap 'ended=false; kill "$run"' TERM
wait "$run"
status=$?
wait
cat errors >&2
settle "$ended"
exit "$status"
