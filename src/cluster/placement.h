/* Why a node has no running pod, from the Node and the Pod as Kubernetes gives them. */
#pragma once

#include "base/json.h"
#include "judge/judge.h"

enum placement_obstacle {
    PLACEMENT_CLEAR,
    PLACEMENT_NODE_DOWN,
    PLACEMENT_SHORT_OF_GPUS,
    /* These say nothing against the hardware. */
    PLACEMENT_NO_GPUS,
    PLACEMENT_REFUSED,
    PLACEMENT_BUSY,
    PLACEMENT_NO_IMAGE,
    PLACEMENT_NOT_STARTED,
    PLACEMENT_REMOVED,
    PLACEMENT_UNKNOWN,
};

#define PLACEMENT_UNPLACED "unplaced" /* the scope of those that do not */

/* Start from zero, and free the message. */
struct placement {
    enum placement_obstacle obstacle;
    char *message;
    bool may_clear; /* the kubelet is still trying */
};

struct placement_wording {
    enum grade grade;
    const char *scope, *cause, *action;
};

/* For an obstacle after PLACEMENT_NODE_DOWN, which is as any host that does not answer. */
const struct placement_wording *placement_wording(enum placement_obstacle obstacle);

void placement_set(struct placement *out, enum placement_obstacle obstacle, const char *format, ...)
    PRINTF_LIKE(3);
void placement_clear(struct placement *placement);

/* Both may be given NULL, for one that is not there. `boot` is the node's boot ID when its pod was
 * made, or NULL; `expected` is a number of GPUs, or 0. */
void placement_of_node(json_object *node, const char *boot, int64_t expected,
                       struct placement *out);
void placement_of_pod(json_object *pod, struct placement *out);

const char *placement_boot_id(json_object *node);

/* Puts all of the node's GPUs among a container's limits. */
void placement_ask_for_gpus(json_object *node, json_object *limits);
