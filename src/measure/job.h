/* One benchmark at work on one part: what it is given, and how it reports. */
#pragma once

#include "device/device.h"
#include "device/telemetry.h"
#include "record/record.h"

struct job {
    const char *bench;
    const struct part *part;  /* under test; "host" for a benchmark of the whole node */
    const struct part *parts; /* the whole inventory */
    size_t part_count;
    /* The usable devices chosen for the run, in the order given. With --devices 0,0 one stands
     * here twice. */
    const struct part *const *chosen;
    size_t chosen_count;
    struct device *device;       /* open; NULL for the whole node, and in a passive run */
    struct telemetry *telemetry; /* NULL where the part has none */
    bool together;               /* the other devices run this benchmark now too */
    bool is_rank;                /* this process is one of its ranks, and starts none */
    bool share_gpu;              /* for `absent`, which sees no options: ranks may share a device */
    bool optional;               /* for `absent` too: the suite can do without it */
    const char *left_out;        /* the case that the plan does without, or NULL */
    const char *peer;            /* a benchmark sets it while events concern a link to that part */
    struct sink *sink;
    /* Each may be NULL. Call them through the functions below. */
    json_object *(*barrier)(struct job *job, json_object *owned);
    void (*checkpoint)(struct job *job, json_object *owned_records);
    void (*progress)(struct job *job, double share, const char *text);
};

/* Fill in `bench`, and `part` unless it is set; take ownership of the JSON members. */
void job_metric(struct job *job, struct metric metric);
void job_event(struct job *job, struct event event);

/* Reports a "mismatch" event with `detail` (owned; may be NULL), and fails with ST_WRONG_DATA. */
enum status job_mismatch(struct job *job, json_object *detail, struct err *e, const char *format,
                         ...) PRINTF_LIKE(4);

/* Waits until the jobs running beside this one are here too, or have ended. */
void job_barrier(struct job *job);

/* A barrier that gathers: it takes an object, and returns the list of those that the other jobs
 * gave, for the caller to release; NULL if there are none. From its first call on, a job that makes
 * no progress for long is taken to have hung, since the others would wait for it. */
json_object *job_exchange(struct job *job, json_object *owned);

/* What `report` gives takes the place of the last checkpoint. That is stored when the job ends,
 * even if it is interrupted, hangs or crashes. */
void job_checkpoint(struct job *job, void (*report)(struct job *job, void *state), void *state);

/* For the display: `share` done from 0 to 1, and a few words. */
void job_progress(struct job *job, double share, const char *text);
