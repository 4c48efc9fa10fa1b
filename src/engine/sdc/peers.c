#include "engine/sdc/peers.h"

#include "base/alloc.h"

bool sdc_peer_differs(const struct sdc_peer *peer, size_t trial, uint64_t digest)
{
    return trial < peer->count && peer->digests[trial] && peer->digests[trial] != digest;
}

size_t sdc_disputed_trials(const struct sdc_peer *own, const struct sdc_peer *peers, size_t count)
{
    size_t disputed = 0;
    for (size_t i = 0; i < count; i++)
        for (size_t j = i + 1; j <= count; j++)
            for (size_t trial = disputed; trial < peers[i].count; trial++)
                if (peers[i].digests[trial] &&
                    sdc_peer_differs(j < count ? &peers[j] : own, trial, peers[i].digests[trial]))
                    disputed = trial + 1;
    return disputed;
}

/* Fills in how many gave each device's digest, or 0 if it has none, and returns how many have. */
static size_t count_votes(const struct sdc_peer *all, size_t count, size_t trial, size_t *votes)
{
    size_t voters = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t digest = trial < all[i].count ? all[i].digests[trial] : 0;
        votes[i] = 0;
        for (size_t j = 0; digest && j < count; j++)
            votes[i] += trial < all[j].count && all[j].digests[trial] == digest;
        voters += digest != 0;
    }
    return voters;
}

struct sdc_dispute sdc_find_dispute(const struct sdc_peer *own, struct sdc_peer *peers,
                                    size_t count)
{
    struct sdc_peer *all = xcalloc(count + 1, sizeof *all);
    size_t *votes = xcalloc(count + 1, sizeof *votes), trusted = count + 1;
    for (size_t i = 0; i <= count; i++)
        all[i] = i < count ? peers[i] : *own;

    struct sdc_dispute dispute = {0};
    for (size_t trial = 0; trial < own->count && !dispute.found; trial++) {
        if (count_votes(all, count + 1, trial, votes) < MIN(trusted, SDC_FEWEST_TO_OUTVOTE))
            continue;
        size_t most = votes[count];
        dispute = (struct sdc_dispute){.trial = trial, .with = most, .compared = dispute.compared};
        for (size_t i = 0; i < count; i++) {
            most = MAX(most, votes[i]);
            if (votes[i] > dispute.against && all[i].digests[trial] != own->digests[trial]) {
                dispute.against = votes[i];
                dispute.rival = i;
            }
        }
        dispute.found = dispute.with && dispute.against >= dispute.with;
        dispute.compared += !dispute.found && dispute.with > 1;
        for (size_t i = 0; i < count; i++)
            if (votes[i] && votes[i] < most) {
                all[i].count = peers[i].count = trial;
                trusted--;
            }
    }
    free(all);
    free(votes);
    return dispute;
}
