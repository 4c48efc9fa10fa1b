/* Ranks that take the same batches, and the first operation in which their hashes differ.
 *
 * A rank is compared with the others of its kind or, in a replay, with itself. Every process makes
 * the same calls. */
#pragma once

#include "bench/training/agreement.h"
#include "engine/train/trainer.h"

/* All but the step is known only to the process that reports. */
struct lockstep_difference {
    size_t step, operation;
    struct agreement_vote *votes; /* of each rank; in a replay, one that repeated itself stands */
};

struct lockstep {
    bool has_lone_rank; /* with no other of its kind */
    bool differs;       /* in the steps since the beginning, or since that of the replay */

    /* Its own. */
    struct comm_group *comm;
    struct lockstep_rank *members;
    size_t steps, operations;
    uint64_t *kinds; /* of each rank */
    size_t *leaders; /* for each rank, the first of its kind */
    bool replays, is_tie;
    struct lockstep_difference among_ranks, in_replay;
};

/* Gives each rank the algorithms of the first of its kind, and has up to `steps` steps hashed.
 * `digests` has been collected from the ranks. */
void lockstep_begin(struct lockstep *l, struct comm_group *comm, struct trainer *const *trainers,
                    const struct rank_results *digests, size_t steps, struct err *e);
void lockstep_free(struct lockstep *l); /* accepts one that is all zeros */

/* The trainers are to start again from step 0. */
void lockstep_begin_replay(struct lockstep *l);

/* Of steps that have been taken. */
void lockstep_compare(struct lockstep *l, size_t first, size_t count, struct err *e);

/* After a difference: 0, unless it takes a replay to say who is to blame. */
size_t lockstep_steps_to_replay(const struct lockstep *l);

/* Then the process that reports fails, as agreement_judge does. */
void lockstep_blame(const struct lockstep *l, struct job *job, struct err *e);
