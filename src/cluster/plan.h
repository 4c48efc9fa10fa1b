/* What a cluster run is to do: all that was asked, and all that was read from files. It is stored
 * as the `cluster` record. A new run reads its plan from that record too, so that a resumed run is
 * the same run. */
#pragma once

#include "cluster/order.h"
#include "cluster/pattern.h"

enum pattern_kind {
    PATTERN_AUTO,
    PATTERN_PAIR_WISE,
    PATTERN_QUICK,
    PATTERN_ONE_TO_MANY,
    PATTERN_MANY_TO_ONE,
    PATTERN_K_BATCH,
    PATTERN_TOPO_AWARE,
    PATTERN_FILE,
};
enum fabric_kind { FABRIC_AUTO, FABRIC_RDMA, FABRIC_TCP };
extern const char *const pattern_names[];

struct plan_options {
    int pattern, fabric;
    int64_t batch;
    const char *selector, *topology, *pairs, *partition_sizes;
    double tolerance;
    bool no_congestion;
};

struct launch_options {
    int launcher;
    const char *command, *program;
    const char *image, *namespace, *pod_patch; /* on Kubernetes */
    double patience_s;                         /* 0 if it was not given */
    double first_patience_s;
    int64_t fanout;
};

extern const struct opt plan_options[], launch_options[];

/* Start from zero. */
struct cluster_plan {
    struct hosts hosts;
    bool allocated;    /* nobody named the hosts */
    const char *suite; /* its name, if one was named */
    struct plan_options options;
    struct launch_options launch;
    struct order common; /* what every agent gets: backend, devices, limits, ... */
    struct order narrow; /* --only, --skip and --set */

    /* Once it is read from its record, when `options` has a pattern other than auto: */
    json_object *record;    /* holds all that the plan borrows */
    const char *id;         /* NULL until it is stored */
    struct order own_suite; /* each node's; without a task if there is none to run */
    json_object *limits;    /* unless they are the default ones */
    json_object *partial;   /* as in a `run` record */
    json_object *withheld;  /* names of the variables whose values were taken out of `launch` */
};

/* Checks what was asked, reads the files that it names, and adds the rest. */
enum status cluster_plan_settle(const struct cluster_plan *asked, struct cluster_plan *out,
                                struct err *e);

/* Takes the record. */
enum status cluster_plan_read(json_object *record, struct cluster_plan *out, struct err *e);
void cluster_plan_free(struct cluster_plan *plan);

/* Refuses what differs from the `stored` plan, but for the `launch` options, which it updates. */
enum status cluster_plan_resume(struct cluster_plan *stored, const struct cluster_plan *asked,
                                struct err *e);

struct cluster_rounds cluster_plan_rounds(const struct cluster_plan *plan);

/* The options with which teams run a benchmark; NULL if they do not. */
json_object *cluster_plan_work(const struct cluster_plan *plan, const char *bench);
