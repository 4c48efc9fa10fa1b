/* The devices of one model, comparing the digests of the trials that they have all done. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SDC_FEWEST_TO_OUTVOTE 3

struct sdc_peer {
    const char *part;
    uint64_t *digests; /* of its trials, in order; 0 is none */
    size_t count;      /* a faster device has done more */
};

/* Whether it has a digest of the trial, and that is another. */
bool sdc_peer_differs(const struct sdc_peer *peer, size_t trial, uint64_t digest);

/* How many trials there are up to the last on which any two devices differ. */
size_t sdc_disputed_trials(const struct sdc_peer *own, const struct sdc_peer *peers, size_t count);

/* The first trial in which a device is not among the one largest group that agrees. */
struct sdc_dispute {
    bool found;
    size_t trial;
    size_t with, against; /* devices that gave its digest, itself included; and the other one */
    size_t rival;         /* a peer that gave the other one */
    size_t compared;      /* trials before it, or in all, that a peer confirmed */
};

/* A peer that is outvoted has no further say: its `count` is cut. Where there are enough devices
 * for a majority, a trial that only the two fastest have done is passed over, so the others must
 * first have done all disputed ones. */
struct sdc_dispute sdc_find_dispute(const struct sdc_peer *own, struct sdc_peer *peers,
                                    size_t count);
