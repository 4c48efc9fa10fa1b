/* Who works with whom, and when. Hosts are numbered from 0 in the order of their list. */
#pragma once

#include "cluster/hosts.h"
#include "judge/cluster_round.h"

/* Beyond this, a pattern of all pairs has more than two million of them. */
#define PATTERN_ALL_PAIRS_LIMIT 2048
#define PATTERN_QUICK_ROUNDS 3

struct cluster_rounds {
    struct cluster_round *items;
    size_t count;
};

void rounds_free(struct cluster_rounds *rounds);

/* Whether some host, of `hosts` in all, is in two of its teams. */
bool round_shares_hosts(const struct cluster_round *round, size_t hosts);

/* Every pair once, and no host twice in a round: N - 1 rounds, or N for an odd N. */
struct cluster_rounds pattern_pair_wise(size_t hosts);

/* PATTERN_QUICK_ROUNDS of those rounds, evenly spaced. */
struct cluster_rounds pattern_quick(size_t hosts);

/* A round for each host, in which it is paired with all the others: as the first of each pair if
 * it `sends`, else as the second. */
struct cluster_rounds pattern_star(size_t hosts, bool sends);

/* One round of neighbours in teams of `size`. A host that is left over joins the last team.
 * `absent` may be NULL, or marks hosts to pass over. */
struct cluster_rounds pattern_batches(size_t hosts, const bool *absent, size_t size);

/* One round in which each host is a team. */
struct cluster_round pattern_alone(size_t hosts, const bool *absent);

/* SuperBench's pair file: a round on each line, as "0,3;1,2". */
enum status pattern_read_pairs(const char *path, size_t hosts, struct cluster_rounds *out,
                               struct err *e);

/* switches.c. From ibnetdiscover's output or Slurm's topology.conf, a round for each distance:
 * hosts on one switch, then two switches further apart, and so on, and last those that no path
 * joins. A host that the file lacks is ST_INPUT. A NULL `path` is Slurm's own. */
enum status pattern_read_topology(const char *path, const struct hosts *hosts,
                                  struct cluster_rounds *out, struct err *e);

/* A slower partner cannot load a host. So this is `quick` among the hosts of each rate above the
 * lowest, and has no round where all have one rate. A rate of 0 is unknown. */
struct cluster_rounds pattern_like_with_like(size_t hosts, const bool *out, const double *rates);
