#!/bin/sh
# Makes each verdict of check.sh the condition of this node. A pass becomes Unknown once it is STALE
# seconds old, and when the pod stops.
# shellcheck source=deploy/helm/assay/files/api.sh
. "${0%/*}/api.sh"

# publish TIME STATUS REASON MESSAGE. Only a pass ends a failure.
publish() {
    node=$(api GET "/api/v1/nodes/$ASSAY_NODE_NAME/status") || return
    printf '%s\n' "$node" |
        jq --raw-output --argjson time "$1" --arg status "$2" --arg reason "$3" --arg message "$4" "$definitions"'
            select($status != "Unknown" or condition.status != "True")
            | set_condition({$status, $reason, $message, lastHeartbeatTime: ($time | todate)}
                + if condition.status == $status then {} else {lastTransitionTime: (now | todate)} end)' |
        patch_each >/dev/null
}

# The node may change between the reading and the patch, so this is tried again.
stop() {
    for _ in 1 2 3; do
        publish "$(date +%s)" Unknown CheckStopped 'the pod that checks this node has stopped' && break
    done
    exit
}
trap stop TERM

time=$(date +%s) status=
while :; do
    [ ! -e "$SHARED/verdict" ] || read -r time status reason message <"$SHARED/verdict"
    if [ $(($(date +%s) - time)) -gt "$STALE" ] && [ "$status" != True ]; then
        status=Unknown reason=CheckStopped message="no check has ended for $STALE s"
    fi
    if [ -n "$status" ] && [ "$time $status" != "$published" ]; then
        publish "$time" "$status" "$reason" "$message" && published="$time $status"
    fi
    sleep 3 &
    wait $!
done
