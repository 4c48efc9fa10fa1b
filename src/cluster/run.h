/* A cluster run under way: the state that the files of this folder share.
 *
 * results.jsonl grows in blocks, each of which ends with a `cluster`, `trial` or `phase` record.
 * Resuming drops a block that has no end, and then runs everything again from the start, taking
 * each team run that is stored in place of its launches. A team run is a `trial` record. */
#pragma once

#include "base/alloc.h"
#include "base/map.h"
#include "base/text.h"
#include "cluster/cluster.h"
#include "cluster/launch_pool.h"
#include "cluster/spine.h"
#include "fleet/fleet.h"
#include "judge/locate.h"
#include "record/writer.h"
#include "report/cluster_figures.h"
#include "run/display.h"

struct cluster_run {
    const struct cluster_request *request;
    struct cluster_plan plan;
    struct launcher launcher;
    struct pods *pods; /* NULL but on Kubernetes */
    struct head head;
    struct launch_pool pool;
    struct display display;

    size_t count;
    const char **names;
    bool *out;        /* it takes no further part */
    bool on_host;     /* the nodes' suites used no GPU */
    bool one_machine; /* all run on one kernel, and so take time from each other */
    bool has_racks;   /* NVLink joins some of the hosts */
    bool trains;      /* some node's suite had a step of training */

    struct partition_host *partitions; /* of each host; NULL if they were not asked */
    json_object *domains;              /* the report's */

    struct switches_map switches; /* empty if there is no topology */
    struct spine_fabric spine;
    bool spine_judged;              /* the speed of the paths between leaves */
    struct cluster_round corrupted; /* the teams that had wrong data under load */
    struct cluster_figures figures;

    struct writer *writer;
    struct err storage; /* a failure stops the run */
    struct err silence; /* why no node can be reached any more, which stops it too */
    int64_t doubted;    /* where this round's first unfinished launch was stored; 0 if none was */
    FILE *stored;       /* when resuming */
    struct map offsets; /* of the team runs and phases in it */
    size_t round_number;

    char **notes; /* sentences for the report */
    size_t note_count;
    json_object *facts; /* the report's `phases` */
};

static inline bool cluster_stopped(const struct cluster_run *c)
{
    return c->pool.signal || err_failed(&c->storage) || err_failed(&c->silence);
}

/* A sentence for the report, or NULL. Takes it. */
static inline void cluster_note(struct cluster_run *c, char *sentence)
{
    if (sentence)
        *APPEND(c->notes, c->note_count) = sentence;
}

/* store.c */

/* Takes the plan from the run in the folder, if there is one yet. */
enum status store_read(struct cluster_run *c, const char *folder, struct err *e);
enum status store_begin(struct cluster_run *c, struct err *e);
void store_close(struct cluster_run *c);

/* Both take the record. The first adds it to the host's part of the cluster run. */
void store_put(struct cluster_run *c, size_t host, json_object *record);
void store_put_foreign(struct cluster_run *c, json_object *record);

/* Which team of the round in hand, and what it was to do. */
struct store_team_run {
    const char *phase, *task;
    size_t index;
    struct cluster_team team;
};
void store_put_team_run(struct cluster_run *c, struct store_team_run run,
                        const struct head_report *reports, double seconds);

/* Fills a report for each rank, and gives the record that they borrow from, for the caller to own.
 * NULL if that run is not stored. */
json_object *store_find_team_run(struct cluster_run *c, struct store_team_run run,
                                 struct head_report *reports);

/* `failed` marks the hosts that leave the run with the phase, and may be NULL. */
void store_end_phase(struct cluster_run *c, const char *name, const bool *failed);
bool store_has_phase(const struct cluster_run *c, const char *name);
void store_mark_failed(const struct cluster_run *c, const char *phase, bool *failed);

struct cluster_finding {
    enum grade grade;
    const char *phase, *scope; /* the check is "phase/scope" */
    const char *part, *peer, *message, *cause, *action, *repeat;
    const char *bench; /* that showed it, and that a later run must repeat; may be NULL */
};
void store_finding(struct cluster_run *c, size_t host, struct cluster_finding finding);

/* team_run.c */

struct team_runs {
    const char *phase;
    const struct order *order;
    /* Optional. */
    void (*hear)(void *state, size_t team, struct launch_message message);
    /* In no fixed order. What it stores of a `fresh` team run is in that team run's block. */
    void (*take)(void *state, size_t team, struct head_report *reports, bool fresh);
    void *state;
    const struct order *const *orders; /* optional: one for each team, in place of `order` */
};

/* False if the run has stopped. */
bool team_runs_start(struct cluster_run *c, const struct cluster_round *round,
                     const struct team_runs *runs);

/* Calls the hosts, and stores nothing. If none answers, `silence` says why. */
void team_runs_test_launcher(struct cluster_run *c, const struct cluster_round *hosts);

/* "n[01-04]", for the caller to free. */
char *team_runs_names(const struct cluster_run *c, struct cluster_team team);

/* "assay cluster --hosts ...", for the caller to free. `only` may be NULL. */
char *team_runs_repeat(const struct cluster_run *c, struct cluster_team team, const char *only);

/* nodes.c */
void nodes_call_roll(struct cluster_run *c);
void nodes_run_suites(struct cluster_run *c);

/* Calls each host that has a trouble (the array has a text or NULL for each; it is emptied), and
 * takes out those that do not answer, or with `take_out` all of them. */
void nodes_call_back(struct cluster_run *c, const char *phase, char **troubles, bool take_out);

/* stage.c and stage_plan.c: one benchmark over the teams of some rounds, and the search for what
 * failed. */
enum stage_kind {
    STAGE_RDMA,
    STAGE_TCP,
    STAGE_PAIRS,
    STAGE_GROUPS,
    STAGE_ALL,
    STAGE_TRAIN,
    STAGE_DOMAIN_COPIES, /* these two get their rounds from domains.c */
    STAGE_DOMAIN_COLLECTIVES,
};

#define STAGE_WHOLE_ATTEMPTS 3 /* each without the nodes that the one before found bad */
#define SHARED_SECONDS "2"     /* long enough for launches that start apart to overlap */
#define NVLINK_PHASE "nvlink"

struct stage_plan {
    const char *phase; /* "nvlink", "fabric", "collectives" or "training" */
    const char *bench;
    const char *level; /* "pairs", "groups", "domain" or "all": the `peer` of the figures */
    enum stage_kind kind;
    json_object *options; /* of the benchmark; NULL if the stage is not run */
    struct cluster_rounds rounds;
};

bool stage_is_fabric(const struct stage_plan *plan);
bool stage_is_in_domains(const struct stage_plan *plan);
size_t cluster_count_present(const struct cluster_run *c);

struct stage_plan stage_plan_of(const struct cluster_run *c, enum stage_kind kind); /* no rounds */
double stage_tolerance(const struct cluster_run *c, enum stage_kind kind);

/* For the hosts that are still in the run. The caller frees its rounds. */
struct stage_plan stage_plan_make(const struct cluster_run *c, enum stage_kind kind);

/* For one of its rounds. The caller frees it with order_free. */
struct order stage_order(const struct cluster_run *c, const struct stage_plan *plan,
                         const struct cluster_round *round);

/* Whether any team passed. */
bool stage_run(struct cluster_run *c, enum stage_kind kind);

/* The same for one go over a plan. `passed` may be NULL, or gets a mark for each host whose team of
 * the pattern passed. */
bool stage_run_once(struct cluster_run *c, const struct stage_plan *plan, int attempt,
                    bool *passed);

/* load.c: rounds that load the whole fabric. */
struct order load_order(const struct cluster_run *c, enum stage_kind kind); /* for order_free */

/* As team_runs_start, but all launches start at once. */
bool load_run_teams(struct cluster_run *c, const struct cluster_round *round,
                    const struct team_runs *runs);

/* Stores the wrong data of those rounds, where no other phase has taken out one of the team. */
void load_blame_wrong_data(struct cluster_run *c);

/* spine_phase.c */
#define SPINE_PHASE "spine"
enum status spine_phase_read(struct cluster_run *c, struct err *e); /* the topology, if any */
void spine_phase_store(struct cluster_run *c);                      /* a copy of it */
void spine_phase_run(struct cluster_run *c);

/* congestion.c */
#define CONGESTION_PHASE "congestion"
#define CONGESTION_FEWEST_HOSTS 10
void congestion_run(struct cluster_run *c, bool with_collectives);

/* domains.c */
bool domains_matter(const struct cluster_run *c); /* to the work that is planned */
struct order domains_order(const struct cluster_run *c);
void domains_survey(struct cluster_run *c);
void domains_run(struct cluster_run *c);
bool domains_join_all(const struct cluster_run *c); /* one holds all hosts that are in the run */

/* findings.c: stores the faults as findings unless `known`, and takes hosts out accordingly. */
void blame_faults(struct cluster_run *c, const struct stage_plan *plan,
                  struct located_faults faults, bool known);
void blame_rails(struct cluster_run *c, const struct stage_plan *plan, struct locate_result answer);
void blame_own(struct cluster_run *c, const struct stage_plan *plan, struct cluster_team team,
               uint32_t host, struct head_problem problem);
bool check_is_shared(const char *check); /* its finding is no one node's fault */

/* ends.c: stores a problem that has `ends` as a finding on those hosts. */
void blame_ends(struct cluster_run *c, const struct stage_plan *plan, struct cluster_team team,
                struct head_problem problem);

/* transports.c: what the collective library used between the nodes of one stage. */
#define SOCKETS_EVERYWHERE "sockets-everywhere"

/* Start from zero. */
struct transports {
    json_object *sockets; /* by host: the problem of each that used them in place of its rails */
    json_object *seen;    /* each way of being joined, as a key */
    bool any_on_rails;
};

/* Takes out the hosts that used sockets, which their own logs name, so that no search is needed. */
void transports_take(struct cluster_run *c, struct transports *transports, struct cluster_team team,
                     const struct head_report *report);
void transports_blame(struct cluster_run *c, const struct stage_plan *plan,
                      const struct transports *transports);
void transports_describe(const struct transports *transports, char **note);
void transports_free(struct transports *transports);

/* verdict.c */

/* Judges all that is stored. The caller frees both; NULL if the results cannot be read. */
struct fleet_table *verdict_judge(struct cluster_run *c, struct fleet *out, struct err *e);

/* Each host's verdict or NULL, in an array to free(). */
const struct node_verdict **verdict_by_host(const struct cluster_run *c, const struct fleet *fleet);
int verdict_deliver(struct cluster_run *c, struct err *e);

/* preview.c */
void preview_print(const struct cluster_run *c, bool as_json);
