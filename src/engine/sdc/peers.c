#include "engine/sdc/peers.h"

static size_t votes_for(const struct sdc_peer *peers, size_t count, size_t trial, uint64_t digest)
{
    size_t votes = 0;
    for (size_t i = 0; i < count; i++)
        votes += trial < peers[i].count && peers[i].digests[trial] == digest;
    return votes;
}

struct sdc_dispute sdc_find_dispute(const struct sdc_peer *own, const struct sdc_peer *peers,
                                    size_t count)
{
    struct sdc_dispute dispute = {0};
    for (; dispute.trial < own->count; dispute.trial++) {
        size_t trial = dispute.trial;
        dispute.with = 1 + votes_for(peers, count, trial, own->digests[trial]);
        dispute.against = 0;
        for (size_t i = 0; i < count; i++) {
            if (trial >= peers[i].count || peers[i].digests[trial] == own->digests[trial])
                continue;
            size_t votes = votes_for(peers, count, trial, peers[i].digests[trial]);
            dispute.rival = votes > dispute.against ? i : dispute.rival;
            dispute.against = votes > dispute.against ? votes : dispute.against;
        }
        dispute.found = dispute.against >= dispute.with;
        if (dispute.found)
            break;
        dispute.compared += dispute.with > 1;
    }
    return dispute;
}
