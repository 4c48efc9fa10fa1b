/* What the ranks of `train` must agree on, and who is to blame where they do not. */
#pragma once

#include "bench/ranked/ranked.h"

/* The first of a rank's samples. Its steps follow, as struct step_result. */
struct rank_digests {
    uint64_t kind, algorithms; /* see trainer.h */
    uint64_t gradients, gradients_again;
    uint64_t weights; /* 0 before training */
};

#define DIGEST_SAMPLES (sizeof(struct rank_digests) / sizeof(double))

struct rank_digests rank_digests_of(const struct rank_results *results, size_t position);

struct agreement_vote {
    uint64_t kind, value; /* given: only those of one kind are compared */
    size_t agreeing;      /* found: of its kind and with its value, itself included */
    size_t voters;        /* of its kind */
    bool stands;          /* no other value of its kind has as many votes */
    bool decided;         /* some value of its kind stands */
};

void votes_count(struct agreement_vote *votes, size_t count);

/* Fails with ST_WRONG_DATA, and reports a mismatch for each rank that is to blame, unless every
 * rank got the same gradients twice, the same as the others of its kind, and has the same weights.
 */
enum status agreement_judge(struct job *job, const struct comm_group *comm,
                            const struct rank_results *results, struct err *e);

enum agreement_fault {
    AGREEMENT_DEVICE,
    AGREEMENT_DEVICE_OR_LINK,
    AGREEMENT_UNDECIDED, /* this rank or another */
};

#define AGREEMENT_MOST_BLAMED 16

/* The same for one rank. `what` follows its name. It takes `detail`, which may be NULL. */
void agreement_blame(struct job *job, const struct comm_group *comm, size_t position,
                     enum agreement_fault fault, const char *what, json_object *detail,
                     struct err *e);
