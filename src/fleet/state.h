/* What a table holds: the state that the files of this folder share. All text is interned, so
 * equal texts are equal pointers, and last as long as the table. */
#pragma once

#include "fleet/fleet.h"
#include "fleet/table.h"
#include "judge/state.h"

/* One metric, by one method, on one model. */
struct metric_key {
    const char *bench, *name, *unit, *model, *catalog;
    json_object *method;
    struct map_key_field method_key;
    enum better better;
    bool compared; /* it says how well the part performs, rather than what state it is in */
    bool from_rows;
    bool of_job; /* on several nodes, from a log: the judge has compared it with like jobs */
    enum superbench_kind kind;
};

/* What a node has or lacks: one metric of one part at one size, by whatever method. */
struct metric_location {
    const char *bench, *name, *part, *repeat;
    bool optional;
};

/* A metric key at one position in a node, under one set of software. */
struct fleet_column {
    uint32_t metric_key, location;
    const char *part, *peer;
    const char *position; /* "gpu0 to gpu1" */
    const char *stack;    /* "driver 580.178.04, cuBLASLt 13.1.0" */
    const char *library, *library_version;
    const char *key;  /* in a row */
    bool is_time;     /* of a row: it must be above zero */
    size_t stamp, at; /* where the node in hand has it, if `stamp` is the table's */
};

struct fleet_reading {
    uint32_t slot;
    float value; /* NaN if it is unreadable or impossible */
};

/* A reading's scatter within its run, as a share of it. Zero where it is not known. */
struct fleet_noise {
    float spread, samples;
};

/* What would explain the reading in a slot, should it turn out to be slow. */
struct likely_cause {
    uint32_t slot;
    const char *cause, *action;
};

struct fleet_node_version {
    const char *what, *version;
};

enum fleet_resource {
    RESOURCE_GPUS,
    RESOURCE_PORTS,
    RESOURCE_CORES,
    RESOURCE_MEMORY,
    RESOURCE_RAIL_RATE, /* from here on, only nodes with the same `adapters` are compared */
    RESOURCE_RAIL_BUS,
    RESOURCE_INTERFACE_RATE,
    RESOURCE_COUNT
};

/* What a node is built from. */
struct equipment {
    double amounts[RESOURCE_COUNT];
    bool known[RESOURCE_COUNT];           /* else it may have more than its results show */
    bool lacks_parts;                     /* and has a finding that says so */
    const char *adapters[RESOURCE_COUNT]; /* the model that has such a rate; else NULL */
    const char *rail_addresses;
    int rails;           /* that are active */
    int management;      /* active ports that are not in `amounts` */
    bool without_roles;  /* its results do not tell those from the others */
    bool rails_expected; /* its limits say how many it should have */
};

struct fleet_node {
    struct node node;
    struct run run;
    struct node_verdict verdict;
    struct fleet_reading *readings;
    struct fleet_noise *noises; /* beside the readings, or NULL */
    struct likely_cause *likely_causes;
    struct fleet_node_version *versions;
    size_t reading_count, likely_cause_count, version_count;
    const char *model; /* of its GPUs, else of its processor; "" if unknown */
    struct equipment equipment;
    double closeness; /* of its worst figure to the learned limit, which is at 1 */
    size_t listed;    /* its place among the expected hosts, from 1; 0 if it is none of them */
};

struct fleet_table {
    const struct judge_request *request;
    bool with_noise;
    struct lh_table *texts;
    json_object *ports; /* the records that stand for ports, shared by all nodes; or NULL */
    struct fleet_node **hosts;
    struct metric_key *metric_keys;
    struct metric_location *locations;
    struct fleet_column *slots;
    size_t fleet_node_count, metric_key_count, location_count, slot_count;
    struct map fleet_node_index, metric_key_index, location_index, slot_index;
    size_t stamp;

    /* The slots of the last row and of the last node, in order: the next is nearly always alike. */
    struct guess *row_guesses, *figure_guesses;
    size_t row_guess_count, figure_guess_count;

    const char *const *expected; /* borrowed */
    size_t expected_count;

    struct fleet_node *current; /* of the last record */
};

/* state.c */
char *fleet_table_intern(struct fleet_table *table, const char *text); /* NULL for NULL */
char *fleet_table_intern_owned(struct fleet_table *table, char *text);
struct fleet_node *fleet_table_member(struct fleet_table *table, const char *name);
void fleet_node_forget_run(struct fleet_node *host);
void fleet_node_free(struct fleet_node *host);

/* Adds a finding with its texts interned, and raises the node's grade. */
void fleet_node_find(struct fleet_table *table, struct fleet_node *host, struct finding finding);

static inline const struct metric_key *metric_key_of(const struct fleet_table *table,
                                                     struct fleet_reading reading)
{
    return &table->metric_keys[table->slots[reading.slot].metric_key];
}

/* extract.c. Replaces all that the node had from records. */
void fleet_node_take_verdict(struct fleet_table *table, const struct node_verdict *verdict);
superbench_row_taker fleet_table_take_row;

/* rows.c. Adds the findings that a row gives by itself, such as a benchmark that failed. */
enum status rows_judge(struct fleet_table *table, struct err *e);

/* expected.c. Adds a node for each expected host that has none. */
void expected_find_silent(struct fleet_table *table, struct fleet *fleet);

/* drift.c */
void fleet_node_take_versions(struct fleet_table *table, struct fleet_node *host,
                              const struct node_verdict *verdict);
void drift_find(struct fleet_table *table, struct fleet *fleet);

/* "driver 550.54 where most have 580.65", for all that the node differs in; or NULL. */
const char *drift_of(struct fleet_table *table, const struct fleet *fleet,
                     const struct fleet_node *host);
