#include "engine/sdc/peers.h"

bool sdc_peer_differs(const struct sdc_peer *peer, size_t trial, uint64_t digest)
{
    return trial < peer->count && peer->digests[trial] && peer->digests[trial] != digest;
}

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
        if (!own->digests[trial])
            continue;
        dispute.with = 1 + votes_for(peers, count, trial, own->digests[trial]);
        dispute.against = 0;
        for (size_t i = 0; i < count; i++) {
            if (!sdc_peer_differs(&peers[i], trial, own->digests[trial]))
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
