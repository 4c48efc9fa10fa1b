#!/bin/sh
# check.sh [OPTION]...: runs `assay check` every INTERVAL seconds. It leaves the metrics in SHARED,
# and the line "TIME STATUS REASON MESSAGE" for publish.sh. Failures are remembered in STATE.
# shellcheck source=deploy/helm/assay/files/summary.sh
. "${0%/*}/summary.sh"
trap exit TERM
report=$SHARED/report.json
read -r boot </proc/sys/kernel/random/boot_id
mkdir -p "$SHARED/www"

remember_logged_fault() {
    fault=$(jq --raw-output 'first(.nodes[0].findings[]
        | select(.status == "FAIL" and (.check | test("^(s?xid|amdgpu)/")))) | "\(.check) \(.part)"' "$report")
    [ -z "$fault" ] || echo "$boot $fault" >"$STATE/logged-fault"
}

# The kernel log has wrapped, or cannot be read, so a pass says nothing of a reset.
fault_is_out_of_sight() {
    [ -s "$STATE/logged-fault" ] && read -r logged_boot code part <"$STATE/logged-fault" &&
        [ "$logged_boot" = "$boot" ] && ! grep -qF "\"$code\"" "$report" &&
        grep -qF -e '"it reaches back only ' -e '"telemetry/kernel_log.readable"' "$report"
}

# Takes the check's exit status and summary.
decide() {
    if [ "$1" = 1 ]; then
        echo "True CheckFailed $2"
        echo "$2" >"$STATE/failure"
        remember_logged_fault
    elif [ -s "$STATE/sdc/failed/summary" ]; then
        echo "True SdcFailed $(cat "$STATE/sdc/failed/summary")"
    elif fault_is_out_of_sight; then
        echo "True CheckFailed FAIL: $part $code: the kernel log no longer shows it, nor any reset"
    elif [ "$1" != 0 ] && [ -s "$STATE/failure" ]; then
        echo "True CheckFailed $(cat "$STATE/failure"); since then $2"
    elif [ "$1" != 0 ]; then
        echo "Unknown CheckIncomplete $2"
    else
        rm -f "$STATE/failure" "$STATE/logged-fault"
        if [ "$SDC" = true ] && [ -e "$STATE/sdc/latest/incomplete" ]; then
            echo "Unknown SdcIncomplete $(cat "$STATE/sdc/latest/summary")"
        else
            echo "False CheckPassed $2"
        fi
    fi
}

renew_metrics() {
    case $verdict in "True CheckFailed "*) stands=1 ;; *) stands=0 ;; esac
    printf '%s\n' '# HELP assay_failure_stands 1 from a failed check until one clears it.' \
        '# TYPE assay_failure_stands gauge' \
        "assay_failure_stands{node=\"$ASSAY_NODE_NAME\"} $stands" >>"$SHARED/check.prom"
    sdc=$STATE/sdc/failed/metrics
    [ -e "$sdc" ] || sdc=$STATE/sdc/latest/metrics
    [ ! -e "$sdc" ] || sed -E 's/^(# [A-Z]+ )?assay_/&sdc_/' "$sdc" >>"$SHARED/check.prom"
    mv "$SHARED/check.prom" "$SHARED/www/metrics.txt"
}

while :; do
    began=$(date +%s)
    # These come last and so override the site's: another style's 1 is not FAIL.
    assay check "$@" --exit-style assay --format json --textfile "$SHARED/check.prom" >"$report" 2>"$SHARED/errors"
    verdict=$(decide $? "$(summary "$report" "$SHARED/errors")")
    if [ -e "$SHARED/check.prom" ]; then renew_metrics; else rm -f "$SHARED/www/metrics.txt"; fi
    echo "$began $verdict" >"$SHARED/verdict.new" && mv "$SHARED/verdict.new" "$SHARED/verdict"
    [ "$verdict" = "$before" ] || { echo "$verdict" && cat "$SHARED/errors"; }
    before=$verdict
    sleep "$INTERVAL" &
    wait $!
done
