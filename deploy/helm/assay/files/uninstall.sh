# shellcheck shell=sh disable=SC2154
# Follows api.sh. Takes the condition off each node, unless it is a failure.
set -e
nodes=$(api GET /api/v1/nodes)
printf '%s\n' "$nodes" | jq --raw-output "$definitions"'
    .items[] | select(condition.status | . and . != "True") | del(.metadata.resourceVersion)
    | set_condition({"$patch": "delete"})' | patch_each
