/* Many nodes, judged against each other. docs/fleet.md has the method. */
#pragma once

#include "judge/judge.h"

/* With fewer nodes than this, nothing is compared. */
enum { FLEET_LEAST_NODES = 5, FLEET_BINS = 40 };

/* A figure beyond its metric's limit. */
struct fleet_outlier {
    const char *node, *part, *peer; /* only `peer` can be NULL */
    double value;
};

/* The figures of one metric that are alike: one model, one method, all parts of all nodes. */
struct fleet_metric {
    const char *bench, *name, *unit;
    const char *model;   /* the part's, or NULL */
    const char *catalog; /* the model's name in gpus.yaml, or NULL */
    json_object *method; /* the params, without versions; may be NULL */
    const char *group;   /* "gpu3" or "driver 550.54": set apart, as it differs on all its nodes */
    enum better better;
    size_t count, nodes;
    bool common; /* more than half of the nodes with this model have it */
    double median, min, max;
    double spread;    /* the standard deviation of the healthy figures, as a share of the median */
    double tolerance; /* the limit's distance from the median, as a share of it; NaN with `limit` */
    double limit;     /* a figure worse than this is an outlier; NaN if there is none */
    bool heavy_tails; /* the limit was widened for them */
    const char *unjudged; /* why there is no limit, or none that says much; else NULL */

    /* Bins of equal width from `low` to `high`, which take in the limit and all that is healthy.
     * A figure beyond either end is counted in the bin at that end. */
    double low, high;
    uint32_t bins[FLEET_BINS];

    struct fleet_outlier *outliers; /* worst first */
    size_t outlier_count;
};

struct fleet_version {
    const char *version;
    const char **nodes; /* in natural order */
    size_t node_count;
};

/* Something of which the fleet has more than one version. */
struct fleet_drift {
    const char *what;               /* "driver", "cuBLASLt", "firmware of NVIDIA H200" */
    struct fleet_version *versions; /* the commonest first */
    size_t version_count;
};

/* A part with a finding of WARN or worse. */
struct fleet_part {
    const struct node_verdict *node;
    const struct finding *worst;
    size_t finding_count;
};

struct fleet {
    /* The nodes, worst first, each with its own findings and the fleet's. They have no figures,
     * and one run that holds only its id, its times and the parts. Not for verdict_free. */
    struct verdict verdict;
    size_t grade_counts[GRADE_FAIL + 1];
    size_t comparisons; /* figures that were held to a learned limit */

    struct fleet_part *parts;     /* worst first */
    struct fleet_metric *metrics; /* those with outliers first, then in the order measured */
    struct fleet_drift *drifts;
    char **notes; /* sentences on what was not judged, and why */
    size_t part_count, metric_count, drift_count, note_count;
    const struct node_verdict **listed; /* for each host of fleet_table_expect */
    json_object *hosts;                 /* their lists, for the JSON; borrowed, or NULL */
    json_object *cluster; /* what `assay cluster` adds to the JSON; borrowed, or NULL */
    const struct cluster_figures *cluster_figures; /* and to the report; likewise */
};

struct fleet_table;

/* The least tolerance of a cluster's verdict, as `assay fleet` has it by default. */
#define FLEET_FLOOR 0.01

struct fleet_request {
    double floor;        /* the least tolerance, as a share */
    bool for_keeping;    /* the limits will judge other nodes, so none depends on the faults here */
    bool limits_suffice; /* a node with too few peers keeps the verdict of its own limits */
};

/* The fleet borrows from the table, and adds its findings to the table's nodes: call it once.
 * Text in it is as the inputs had it, and not yet safe to show. */
struct fleet fleet_judge(struct fleet_table *table, const struct fleet_request *request);
void fleet_free(struct fleet *fleet);
