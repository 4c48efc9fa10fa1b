# shellcheck shell=sh
# Calls to the API server, with the pod's own token.

# api METHOD PATH [BODY]: prints the answer, or on standard error why there is none.
api() {
    account=/var/run/secrets/kubernetes.io/serviceaccount
    case $KUBERNETES_SERVICE_HOST in
    *:*) server=[$KUBERNETES_SERVICE_HOST] ;;
    *) server=$KUBERNETES_SERVICE_HOST ;;
    esac
    type=application/json
    [ "$1" != PATCH ] || type=application/strategic-merge-patch+json
    answer=$(printf 'Authorization: Bearer %s' "$(cat "$account/token")" |
        curl --silent --show-error --fail-with-body --max-time 60 --cacert "$account/ca.crt" \
            --header @- --header "Content-Type: $type" --request "$1" ${3:+--data-raw "$3"} \
            "https://$server:$KUBERNETES_SERVICE_PORT$2") || {
        printf '%s %s: %s\n' "$1" "$2" "$answer" >&2
        return 1
    }
    printf '%s\n' "$answer"
}

# Takes lines of "PATH BODY".
patch_each() {
    failed=0
    while read -r path body; do
        api PATCH "$path" "$body" >/dev/null && echo "$path $body" || failed=1
    done
    return "$failed"
}

# For jq. `patch` gives such a line for a node, which is refused if the node has changed meanwhile.
# shellcheck disable=SC2016,SC2034
definitions='
def condition: first(.status.conditions[]? | select(.type == env.CONDITION)) // {};
def patch($suffix; $body):
    "/api/v1/nodes/\(.metadata.name)\($suffix) \($body * {metadata: (.metadata | {resourceVersion} | del(.[] | nulls))} | tojson)";
def set_condition($new): patch("/status"; {status: {conditions: [{type: env.CONDITION} + $new]}});
'
