/* From teams that failed to the node, port or link that is at fault. It runs nothing itself, and
 * the same answers always lead it to the same rounds, which is what lets a run be resumed. */
#pragma once

#include "judge/cluster_round.h"
#include "judge/judge.h"

#define ALL_RAILS UINT64_MAX

/* How one team fared. */
struct locate_result {
    enum grade grade; /* PASS; FAIL; or INCOMPLETE if the work could not be done */
    uint64_t rails;   /* that failed: bit N is the port at place N, see head_place_of */
    bool only_slow, wrong_data;
    const char *evidence; /* borrowed until the faults are freed */
};

enum fault_scope {
    FAULT_NODE,      /* it fails with good partners, on `answer.rails` */
    FAULT_LINK,      /* two good nodes fail together, twice in a row */
    FAULT_GROUP,     /* a team fails twice, though none of its halves does */
    FAULT_ONCE,      /* a team failed, and passed when it ran again */
    FAULT_UNLOCATED, /* a host failed, and no good partner was to be had */
    FAULT_UNTESTED,  /* a host had no partner at all */
};

struct located_fault {
    enum fault_scope scope;
    uint32_t *hosts;
    size_t host_count;
    uint32_t partners[2]; /* a bad node's two good ones; an unlocated one's last, twice */
    struct locate_result answer;
};

struct located_faults {
    struct located_fault *items;
    size_t count;
};

/* Runs a round and gives an answer for each team. False stops the search. */
typedef bool round_runner(void *state, const struct cluster_round *round,
                          struct locate_result *answers);

struct search;

/* `absent` marks the hosts that take no part. The runner may mark more, and a team with one of
 * them says nothing of the rest. */
struct search *search_new(size_t hosts, const bool *absent);

/* For a runner that can answer only for some pairs, as from logs. It gets the runner's state. */
typedef bool pair_filter(void *state, uint32_t first, uint32_t second);
void search_restrict(struct search *search, pair_filter *can_run);

/* What each host's links can carry, borrowed. A host that was slow is then tried with, and cleared
 * by, only partners that could show it again. */
void search_set_rates(struct search *search, const double *rates);

/* What the pattern's own rounds gave, oldest first. */
void search_note(struct search *search, struct cluster_team team, struct locate_result answer);

/* Runs more rounds until all is explained, and frees the search. `run` may be NULL. */
struct located_faults search_finish(struct search *search, round_runner *run, void *state);
void faults_free(struct located_faults *faults);
