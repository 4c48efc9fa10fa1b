/* What is kept of each run: the state that the files of this folder share. All text is interned in
 * the table, so equal texts are equal pointers. */
#pragma once

#include "base/spool.h"
#include "catalog/wear.h"
#include "fleet/state.h"
#include "trend/trend.h"

#define DAY_S 86400.0
#define WEEK_S (7 * DAY_S)

/* One figure by one method on one model, or one counter. */
struct trend_metric {
    const char *check, *bench, *name, *unit, *model;
    const struct wear_counter *counter; /* NULL for a speed */
    enum better better;
    double bytes; /* of its method; NaN for none */
    size_t *series, series_count;
};

struct trend_sample {
    uint32_t run;
    float value;
};

/* One metric of one part, or between two. */
struct trend_series {
    size_t metric, part, peer;    /* `peer` may be MAP_NONE */
    struct trend_sample *samples; /* oldest first; filled once all runs are in */
    size_t count;
    /* Of the newest figure. It has a cause where its conditions would explain a slow one. */
    double limit, limit_time;
    const char *repeat, *cause, *action;
};

/* A part as one run saw it. */
struct trend_sighting {
    const char *name, *pci, *slot;
    uint32_t part;
    bool anonymous; /* it gave no identity, as a GPU that has fallen off the bus does not */
    bool well;      /* its state was read, and nothing was wrong */
};

struct trend_part {
    struct part identity; /* its name is that of its last sighting */
    bool identified, removed;
    struct trend_visit {
        uint32_t run, sighting;
    } * visits; /* oldest first */
    size_t visit_count;
};

/* A failure in one run. */
struct trend_fault {
    size_t sighting;
    const char *check, *message;
    const struct wear_fault *kind; /* NULL unless its return calls for another part */
    bool logged;                   /* in the kernel log, which can lose it */
    bool reset;                    /* the log shows a reset after it */
};

struct trend_reading {
    uint32_t series;
    float value;
};

struct trend_run {
    size_t node;
    const char *id, *boot, *stack; /* the last two may be NULL */
    double time, uptime_s;
    bool dated;
    const char *inventory, *outcome; /* digests; the first is NULL if it lists no parts */
    bool decides;
    struct spool_extent records; /* if it decides */

    struct trend_sighting *sightings;
    struct trend_reading *readings;
    struct trend_fault *faults;
    size_t sighting_count, reading_count, fault_count;
};

struct trend_node {
    const char *name;
    size_t *runs, run_count; /* in the order read, and then oldest first */
};

struct trend_state {
    const struct trend_request *request;
    struct trend *out;
    struct fleet_table *table;
    struct trend_node *nodes;
    struct trend_run *runs;
    struct trend_part *parts;
    struct trend_metric *metrics;
    struct trend_series *series;
    size_t node_count, run_count, part_count, metric_count, series_count;
    struct map node_index, run_index, part_index, metric_index, series_index;
    struct map known_metrics; /* from a figure as it is stored; NOT_FOLLOWED for most states */
    size_t *order;            /* of the runs, oldest first */
    size_t wanted;            /* the part that was asked for, or MAP_NONE */
    struct spool *spool;
};

/* state.c. Each file calls only those that stand before it here. */

const struct trend_run *part_last_run(const struct trend_state *t, size_t part);
const struct trend_sighting *run_sighting(const struct trend_run *run, size_t part); /* or NULL */

/* By their boots where both are known, since one machine may go by two names. */
bool runs_share_boot(const struct trend_run *one, const struct trend_run *other);

/* Adds a finding on the node that has the part, or else last had it, where it is only INFO. Gives
 * its grade. `finding.message` is freed. */
enum grade trend_find(struct trend_state *t, size_t part, struct finding finding);

/* The host part of the node that the run was on; MAP_NONE if the run lists none. */
size_t run_host(const struct trend_state *t, const struct trend_run *run);

/* Gives NULL if another part was asked for. It is good until the next is added. */
struct trend_curve *trend_add_curve(struct trend_state *t, size_t part,
                                    const struct trend_metric *metric, enum grade grade);
void trend_line_add(struct trend_line *line, double time, double value);

/* gather.c. Replaces what the run had. */
void run_gather(struct trend_state *t, struct trend_run *run, const struct node_verdict *alone);

/* places.c. Once the runs are in order: where each part was, and what was swapped. */
void places_follow(struct trend_state *t);
void places_report(struct trend_state *t);
enum status places_find_wanted(struct trend_state *t, struct err *e);

void speeds_judge(struct trend_state *t);
void counters_judge(struct trend_state *t);
void faults_judge(struct trend_state *t);
void overview_draw(struct trend_state *t);

/* runs.c. Reads all runs, puts them in order, and gives each node in the table its verdict. */
enum status runs_read(struct trend_state *t, const struct stream_input *input, struct err *e);
