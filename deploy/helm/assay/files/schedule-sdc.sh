#!/bin/sh
# Makes a Job of sdc-job.json for each node of SELECTOR that has not failed. It asks for all of the
# node's GPUs, so the scheduler starts it only when the node is idle.
# shellcheck source=deploy/helm/assay/files/api.sh
. "${0%/*}/api.sh"
set -e
batch=/apis/batch/v1/namespaces/$NAMESPACE

owner=$(api GET "$batch/cronjobs/$CRONJOB")
jobs=$(api GET "$batch/jobs?labelSelector=$JOB_SELECTOR")
nodes=$(api GET "/api/v1/nodes?labelSelector=$SELECTOR")
# shellcheck disable=SC2016
printf '%s\n' "$owner" "$jobs" "$nodes" | cat "${0%/*}/sdc-job.json" - | jq --compact-output --slurp "$definitions"'
    . as [$job, $owner, $jobs, $nodes]
    | [$jobs.items[] | select(.status.active) | .metadata.annotations["assay/node"]] as $waiting
    | $nodes.items[] | select(condition.status != "True") | .metadata.name as $node
    | (.status.capacity | with_entries(select((.key | IN("nvidia.com/gpu", "amd.com/gpu")) and .value != "0"))) as $gpus
    | select($gpus != {} and ($waiting | index($node) | not))
    | $job
    | .metadata.annotations["assay/node"] = $node
    | .metadata.ownerReferences = [$owner | {apiVersion, kind} + (.metadata | {name, uid})]
    | .spec.template.spec.containers[0].resources.limits = $gpus
    | .spec.template.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms
        = [{matchFields: [{key: "metadata.name", operator: "In", values: [$node]}]}]' |
    while read -r job; do
        api POST "$batch/jobs" "$job" >/dev/null
    done
