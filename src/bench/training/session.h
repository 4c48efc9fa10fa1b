/* One run of `train`: its phases, and the report on it. */
#pragma once

#include "bench/ranked/ranked.h"
#include "engine/train/trainer.h"

#define SESSION_FEWEST_STEPS 10 /* in which the loss is sure to fall */

struct session_plan {
    struct gpt_shape shape;
    uint64_t seed;
    size_t warm_up, steps;
    bool tune, mma_sync, lockstep;
    double started_s; /* when this process took up the job, by clock_now_s */
};

/* Every process calls it. */
void session_train(struct job *job, struct comm_group *comm, struct session_plan plan,
                   struct err *e);

/* What the process that reports has at the end. */
struct session_outcome {
    struct rank_results results; /* each rank's digests, then its steps */
    size_t replayed;             /* the last of the timed steps, which repeat the others */
    size_t operations;           /* of a step */
    json_object *contexts;
    const char *library;
    double first_step_s;
};

/* report.c. Fails instead, and names it, if the loss stopped being finite on one rank before the
 * others. */
void session_report(struct job *job, const struct comm_group *comm, const struct session_plan *plan,
                    const struct session_outcome *outcome, struct err *e);
