#!/bin/sh
# Every INTERVAL seconds: a pass that nobody has renewed for STALE seconds becomes Unknown, as when
# a node's pod was killed. If MAX_CORDONED is set, it cordons the nodes that fail, and gives back
# those of them that pass again. A node that somebody else has cordoned is left as it is, so one that
# was uncordoned by hand loses its annotation: its next cordon may be theirs.
# shellcheck source=deploy/helm/assay/files/api.sh
. "${0%/*}/api.sh"
trap exit TERM

while :; do
    api GET '/api/v1/nodes?resourceVersion=0' | jq --raw-output "$definitions"'
        def stale: (now - (condition.lastHeartbeatTime | fromdate) | fabs) > (env.STALE | tonumber);
        def ours: .metadata.annotations["assay/cordoned"] != null;
        def cordon($why):
            patch(""; {metadata: {annotations: {"assay/cordoned": $why}}, spec: {unschedulable: ($why != null)}});
        .items
        | (.[] | select(condition.status == "False" and stale)
            | set_condition({status: "Unknown", reason: "CheckStopped", lastTransitionTime: (now | todate),
                             message: "no check has been heard of since \(condition.lastHeartbeatTime)"})),
          (select(env.MAX_CORDONED)
            | ((env.MAX_CORDONED | tonumber) - (map(select(ours and .spec.unschedulable)) | length)) as $room
            | map(select(condition.status == "True" and (.spec.unschedulable | not)))[:[$room, 0] | max] as $failed
            | ((. - $failed)[] | select(ours)
                | select((.spec.unschedulable | not) or (condition.status == "False" and (stale | not))) | cordon(null)),
              ($failed[] | cordon(condition.message)))' | patch_each
    sleep "$INTERVAL" &
    wait $!
done
