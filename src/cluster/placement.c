#include "cluster/placement.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "report/text.h"

static const char *const gpu_resources[] = {"nvidia.com/gpu", "amd.com/gpu"};

const struct placement_wording *placement_wording(enum placement_obstacle obstacle)
{
    // clang-format off
    static const struct placement_wording wordings[] = {
        [PLACEMENT_SHORT_OF_GPUS] = {GRADE_FAIL, "short-of-gpus",
            "a GPU has left the bus, or the device plug-in has marked it unhealthy",
            "run 'assay check' on the node, and read the device plug-in's log"},
        [PLACEMENT_NO_GPUS] = {GRADE_INCOMPLETE, PLACEMENT_UNPLACED,
            "its driver or device plug-in is not running, or MIG or time-slicing is on",
            "put that right, and test it"},
        [PLACEMENT_REFUSED] = {GRADE_INCOMPLETE, PLACEMENT_UNPLACED,
            "a missing right, a quota or an admission policy",
            "put right what the message names, and test it"},
        [PLACEMENT_BUSY] = {GRADE_INCOMPLETE, PLACEMENT_UNPLACED,
            "other pods hold its GPUs, or it lacks something else that the pod asks for",
            "test it when it is idle; 'kubectl describe node' lists its pods"},
        [PLACEMENT_NO_IMAGE] = {GRADE_INCOMPLETE, PLACEMENT_UNPLACED,
            "the image's name, the registry or its credentials",
            "put --image right, or give imagePullSecrets by --pod-patch, and test it"},
        [PLACEMENT_NOT_STARTED] = {GRADE_INCOMPLETE, PLACEMENT_UNPLACED,
            "a slow pull, a volume that cannot be mounted, or the node's container runtime",
            "read 'kubectl get events', and test it again"},
        [PLACEMENT_REMOVED] = {GRADE_INCOMPLETE, PLACEMENT_UNPLACED,
            "it was preempted, evicted or deleted", "test the node again"},
        [PLACEMENT_UNKNOWN] = {GRADE_INCOMPLETE, PLACEMENT_UNPLACED,
            "the API server, or the credentials for it", "test the node again"},
    };
    // clang-format on
    return &wordings[obstacle];
}

void placement_clear(struct placement *placement)
{
    free(placement->message);
    *placement = (struct placement){0};
}

void placement_set(struct placement *out, enum placement_obstacle obstacle, const char *format, ...)
{
    char *message = NULL;
    va_list arguments;
    va_start(arguments, format);
    text_vappend(&message, format, arguments);
    va_end(arguments);
    placement_clear(out);
    *out = (struct placement){obstacle, .message = text_printable(message)};
    free(message);
}

/* A quantity of devices is a text, in which a thousand is "1k". */
static int64_t count_of(json_object *quantity)
{
    char *end;
    int64_t count = strtoll(text_or(json_object_get_string(quantity), "0"), &end, 10);
    return *end == 'k' ? 1000 * MIN(count, INT32_MAX) : MIN(count, INT32_MAX);
}

static int64_t gpus_in(json_object *resources)
{
    int64_t count = 0;
    for (size_t i = 0; i < COUNT(gpu_resources); i++)
        count += count_of(json_get(resources, gpu_resources[i]));
    return count;
}

/* Of GPUs, by MIG or time-slicing. Jobs can hold these beside a pod that has every whole GPU. */
static bool has_slices(json_object *resources)
{
    static const char mig[] = "nvidia.com/mig-", shared[] = "nvidia.com/gpu.shared";
    if (!json_object_is_type(resources, json_type_object))
        return false;
    json_object_object_foreach (resources, name, quantity)
        if ((!strncmp(name, mig, strlen(mig)) || !strcmp(name, shared)) && count_of(quantity))
            return true;
    return false;
}

void placement_ask_for_gpus(json_object *node, json_object *limits)
{
    json_object *capacity = json_get(json_get(node, "status"), "capacity");
    for (size_t i = 0; i < COUNT(gpu_resources); i++)
        if (count_of(json_get(capacity, gpu_resources[i])))
            json_set(limits, gpu_resources[i],
                     json_object_get(json_get(capacity, gpu_resources[i])));
}

const char *placement_boot_id(json_object *node)
{
    return json_get_text(json_get(json_get(node, "status"), "nodeInfo"), "bootID");
}

void placement_of_node(json_object *node, const char *boot, int64_t expected, struct placement *out)
{
    json_object *status = json_get(node, "status"), *ready = NULL;
    json_array_foreach (condition, json_get(status, "conditions"))
        if (same_text(json_get_text(condition, "type"), "Ready"))
            ready = condition;
    int64_t capacity = gpus_in(json_get(status, "capacity"));
    int64_t healthy = gpus_in(json_get(status, "allocatable")), wanted = MAX(capacity, expected);
    bool sliced = has_slices(json_get(status, "capacity"));
    placement_clear(out);
    if (!node)
        placement_set(out, PLACEMENT_NODE_DOWN, "it has left the cluster");
    else if (!same_text(json_get_text(ready, "status"), "True"))
        placement_set(out, PLACEMENT_NODE_DOWN, "it is not Ready: %s",
                      text_or(json_get_text(ready, "message"), "its kubelet has said nothing"));
    else if (boot && !same_text(boot, placement_boot_id(node)))
        placement_set(out, PLACEMENT_NODE_DOWN, "it has restarted");
    else if (sliced && !capacity)
        placement_set(out, PLACEMENT_NO_GPUS, "its pod cannot be placed: it offers no whole GPU");
    else if (healthy < wanted)
        placement_set(out, healthy && !sliced ? PLACEMENT_SHORT_OF_GPUS : PLACEMENT_NO_GPUS,
                      "its pod cannot be placed: it offers %" PRId64 " of %" PRId64 " GPUs",
                      healthy, wanted);
}

/* Of the first container that is in this state; or NULL. */
static json_object *container_state(json_object *status, const char *state)
{
    json_array_foreach (container, json_get(status, "containerStatuses"))
        if (json_get(json_get(container, "state"), state))
            return json_get(json_get(container, "state"), state);
    return NULL;
}

static void set_by(struct placement *out, enum placement_obstacle obstacle, const char *what,
                   json_object *account)
{
    const char *reason = json_get_text(account, "reason"), *why = json_get_text(account, "message");
    placement_set(out, obstacle, "%s%s%s%s%.400s", what, reason ? ": " : "", text_or(reason, ""),
                  why ? ": " : "", text_or(why, ""));
}

void placement_of_pod(json_object *pod, struct placement *out)
{
    json_object *status = json_get(pod, "status"), *waiting = container_state(status, "waiting");
    json_object *ended = container_state(status, "terminated");
    const char *phase = json_get_text(status, "phase"), *reason = json_get_text(status, "reason");
    const char *waits_for = text_or(json_get_text(waiting, "reason"), "ContainerCreating");
    placement_clear(out);
    if (!pod || json_get(json_get(pod, "metadata"), "deletionTimestamp")) {
        placement_set(out, PLACEMENT_REMOVED, "its pod was removed");
    } else if (same_text(phase, "Failed") && reason) {
        bool busy = !strncmp(reason, "OutOf", 5) || !strcmp(reason, "UnexpectedAdmissionError");
        set_by(out, busy ? PLACEMENT_BUSY : PLACEMENT_REMOVED, "its kubelet turned the pod away",
               status);
    } else if (same_text(phase, "Failed") || same_text(phase, "Succeeded")) {
        set_by(out, PLACEMENT_NOT_STARTED, "its pod has ended", ended);
    } else if (!same_text(phase, "Running") || waiting) {
        set_by(out, strstr(waits_for, "Image") ? PLACEMENT_NO_IMAGE : PLACEMENT_NOT_STARTED,
               "its pod did not start", waiting);
        out->may_clear =
            !same_text(waits_for, "ErrImageNeverPull") && !same_text(waits_for, "InvalidImageName");
    }
}
