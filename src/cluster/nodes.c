/* The phases in which each node is by itself: the roll call, and its own suite. */
#include <errno.h>
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cluster/pods.h"
#include "cluster/run.h"
#include "fleet/table.h"
#include "record/reader.h"

#define PHASE "nodes"
#define ROLL_CALL "roll call"
#define SPOOL_FOLDER "unfinished"
#define MOST_ROWS 256 /* of progress */
#define MOST_NAMED 64
#define TEST_CALLS 3 /* that show whether the launcher still works */

/* One host, or each of a pair. Takes the message. */
static void blame(struct cluster_run *c, struct cluster_team team, struct cluster_finding finding,
                  char *message)
{
    char *repeat = team_runs_repeat(c, team, NULL);
    bool alone = team.count == 1;
    finding.phase = CLUSTER_SUITE;
    finding.message = message;
    finding.repeat = repeat;
    for (size_t i = 0; i < team.count; i++) {
        finding.peer = alone ? NULL : c->names[team.hosts[1 - i]];
        store_finding(c, team.hosts[i], finding);
    }
    display_line(&c->display, "  %s%s%s", alone ? c->names[*team.hosts] : "", alone ? ": " : "",
                 message);
    free(repeat);
    free(message);
}

struct roll_call {
    struct cluster_run *c;
    const char *phase;
    char **troubles;          /* NULL for the first roll call */
    struct err first_failure; /* of a fresh call */
};

static void take_answer(void *state, size_t team, struct head_report *report, bool fresh)
{
    (void)team;
    static const struct cluster_finding unreachable = {
        .grade = GRADE_INCOMPLETE,
        .scope = "unreachable",
        .cause = "it is down, the launcher cannot reach it, or Assay is not at that path there",
        .action = "bring it up, or put --launch-with or --program right, and test it"};
    static const struct cluster_finding lost = {
        .grade = GRADE_FAIL,
        .scope = "lost",
        .cause = "it crashed, hung, lost power or lost its network while under test",
        .action = "read its console and its BMC's log, restart it, and test it again"};
    struct roll_call *call = state;
    struct cluster_run *c = call->c;
    uint32_t host = report->host;
    c->out[host] = !report->answered;
    if (report->answered || !fresh)
        return;
    const struct placement *placement = pods_obstacle(c, host);
    if (placement && placement->obstacle != PLACEMENT_NODE_DOWN) {
        const struct placement_wording *wording = placement_wording(placement->obstacle);
        blame(c, (struct cluster_team){&host, 1},
              (struct cluster_finding){wording->grade, .scope = wording->scope,
                                       .cause = wording->cause, .action = wording->action},
              xstrdup(placement->message));
        return;
    }
    const char *trouble = placement ? placement->message : report->trouble;
    if (!placement)
        err_set(&call->first_failure, ST_SYSTEM, "no node answers; for %s, %s", c->names[host],
                text_or(trouble, "nothing was said"));
    char *message = call->troubles
                        ? xformat("lost in the phase '%s': %s; and it answers no call since",
                                  call->phase, placement ? trouble : call->troubles[host])
                        : xformat("it does not answer: %s", text_or(trouble, ""));
    blame(c, (struct cluster_team){&host, 1}, call->troubles ? lost : unreachable, message);
}

static struct err call_hosts(struct cluster_run *c, const char *phase, char **troubles)
{
    struct roll_call call = {c, phase, .troubles = troubles};
    struct cluster_round round = {0};
    for (uint32_t host = 0; host < c->count; host++)
        if (!c->out[host] && (!troubles || troubles[host]))
            round_add(&round, (struct cluster_team){&host, 1});
    team_runs_start(
        c, &round,
        &(struct team_runs){phase, &order_roll_call, .take = take_answer, .state = &call});
    round_free(&round);
    return call.first_failure;
}

/* Two names of one machine would pass as a pair that no cable joins, and the node that one of them
 * should lead to would never be tested. Nothing says which name that is. */
static void blame_alias(struct cluster_run *c, size_t first, size_t second, const char *evidence)
{
    static const struct cluster_finding same_machine = {
        .grade = GRADE_INCOMPLETE,
        .scope = "same-machine",
        .cause = "the host list names it twice, or a name resolves to the wrong machine",
        .action = "correct the host list or the name service, and test the node that was meant"};
    uint32_t both[] = {(uint32_t)first, (uint32_t)second};
    blame(c, (struct cluster_team){both, 2}, same_machine,
          xformat("%s and %s are one machine: %s", c->names[first], c->names[second], evidence));
}

/* Where all hosts are one machine without a port, the run may be a rehearsal on its CPUs. Its GPUs,
 * if it uses any, give it away later. */
static void take_out_aliases(struct cluster_run *c)
{
    struct map machines = {0};
    bool known = store_has_phase(c, ROLL_CALL), any = false;
    for (size_t host = 0, told = 0; host < c->count; host++) {
        const struct head_hello *hello = &c->head.hellos[host];
        if (!hello->boot || (c->one_machine && hello->ports <= 0))
            continue;
        size_t first = map_get_or_set(&machines, KEY(hello->boot, hello->host), host);
        if (first == host)
            continue;
        any = c->out[host] = true;
        if (told++ < MOST_NAMED)
            cluster_note(c, xformat("%s and %s are one machine.", c->names[first], c->names[host]));
        if (!known)
            blame_alias(c, first, host, "both answer with one host name and boot ID");
    }
    if (any && !known)
        store_end_phase(c, ROLL_CALL, NULL);
    map_free(&machines);
}

void nodes_call_roll(struct cluster_run *c)
{
    display_begin(&c->display, "Roll call");
    int64_t before = writer_size(c->writer);
    struct err failure = call_hosts(c, ROLL_CALL, NULL);
    size_t present = 0;
    const char *boot = NULL;
    bool apart = false;
    for (size_t host = 0; host < c->count; host++) {
        if (!c->head.hellos[host].json)
            continue;
        const char *own = c->head.hellos[host].boot;
        apart |= !own || (present && !same_text(own, boot));
        boot = own;
        present++;
    }
    c->one_machine = present > 1 && !apart;
    if (!cluster_stopped(c))
        take_out_aliases(c);
    /* A wrong path or key is likelier than a cluster that is all dead. */
    if (!present && c->count > 1 && err_failed(&failure) && !cluster_stopped(c)) {
        c->silence = failure;
        writer_truncate(c->writer, before, &c->storage);
    }
    char *summary = xformat("%zu of %zu nodes answer", present, c->count);
    display_end(&c->display, summary);
    free(summary);
}

/* An allocation that has ended, or a key that has expired, must not condemn every node. So before
 * any is given up a few are called, the untroubled first. If none answers, the run stops, and
 * forgets what it stored from the first unfinished launch on. */
static void doubt_launcher(struct cluster_run *c, char *const *troubles)
{
    struct cluster_round round = {0};
    bool any = false;
    for (int troubled = 0; troubled < 2 && (!troubled || !round.team_count); troubled++)
        for (uint32_t host = 0; host < c->count; host++) {
            any |= troubles[host] != NULL;
            if (!c->out[host] && (troubles[host] != NULL) == troubled &&
                round.team_count < TEST_CALLS)
                round_add(&round, (struct cluster_team){&host, 1});
        }
    if (any && c->count > 1 && !cluster_stopped(c))
        team_runs_test_launcher(c, &round);
    if (err_failed(&c->silence))
        writer_truncate(c->writer, c->doubted, &c->storage);
    round_free(&round);
}

void nodes_call_back(struct cluster_run *c, const char *phase, char **troubles, bool take_out)
{
    if (c->doubted)
        doubt_launcher(c, troubles);
    for (size_t host = 0; c->doubted && host < c->count; host++)
        if (troubles[host]) {
            pods_look(c);
            break;
        }
    c->doubted = 0;
    call_hosts(c, phase, troubles);
    for (size_t host = 0; host < c->count; host++) {
        c->out[host] |= take_out && troubles[host];
        free(troubles[host]);
        troubles[host] = NULL;
    }
}

/* A node's records wait in a file of their own until its run is over. So results.jsonl holds no
 * half run for a resumed one to trip over, and an interrupted run still leaves them to be read. */
struct suites {
    struct cluster_run *c;
    struct cluster_round round;
    char *folder;
    char **troubles;
    struct suite_progress {
        bool began, failed, trained, over;
    } * teams;
    size_t ended, on_gpus, on_host, narrowed;
    char *hidden; /* why, on the first of the `narrowed` nodes, a GPU was */
};

static char *spool_path(const struct suites *s, size_t team)
{
    uint32_t host = s->round.hosts[team];
    return xformat("%s/%u-%.200s.jsonl", s->folder, host, s->c->names[host]);
}

static bool shows_failure(json_object *record)
{
    const char *status = json_get_text(record, "status");
    return same_text(json_get_text(record, "kind"), "mismatch") || same_text(status, "failed") ||
           same_text(status, "timeout");
}

static void hear(void *state, size_t team, struct launch_message message)
{
    struct suites *s = state;
    if (!message.record && s->round.team_count <= MOST_ROWS)
        display_job(&s->c->display, s->c->names[s->round.hosts[team]], message.share, message.text);
    if (!message.record || results_check(message.record, &(struct err){0}) != ST_OK)
        return;
    char *path = spool_path(s, team);
    FILE *out = fopen(path, s->teams[team].began ? "ae" : "we");
    bool written = out && fprintf(out, "%s\n", json_line(message.record)) >= 0;
    if ((out && fclose(out) != 0) || !written)
        err_set(&s->c->storage, ST_SYSTEM, "cannot write to %s: %m", path);
    s->teams[team].began = true;
    s->teams[team].failed |= shows_failure(message.record);
    s->teams[team].trained |= same_text(json_get_text(message.record, "bench"), "train");
    free(path);
}

static enum status keep_record(void *c, json_object *record, struct err *e)
{
    store_put_foreign(c, record);
    return e->status;
}

static void keep_records(struct suites *s, size_t team, struct head_report *report)
{
    char *path = spool_path(s, team);
    FILE *in = s->teams[team].began ? fopen(path, "re") : NULL;
    report->trained = s->teams[team].trained;
    if (in) {
        struct err why = {0};
        if (records_read(in, path, keep_record, s->c, &why) != ST_OK)
            err_set(&s->c->storage, ST_SYSTEM, "%s", why.text);
        fclose(in);
    } else if (s->teams[team].began) {
        err_set(&s->c->storage, ST_SYSTEM, "%s: %m", path);
    }
    if (!err_failed(&s->c->storage))
        unlink(path);
    free(path);
}

static void blame_unfinished(struct cluster_run *c, const struct head_report *report)
{
    static const struct cluster_finding cut_off = {
        .grade = GRADE_INCOMPLETE,
        .scope = "cut-off",
        .cause = "the node or its launcher died or hung, or something killed the run",
        .action = "read the node's kernel log and the launcher's, and test it again"};
    static const struct cluster_finding refused = {.grade = GRADE_INCOMPLETE,
                                                   .scope = "refused",
                                                   .cause = "the options do not fit this node",
                                                   .action = "put that right, and test it again"};
    blame(c, (struct cluster_team){&report->host, 1}, report->exit_status == 2 ? refused : cut_off,
          report->trouble ? xformat("its suite did not finish: %s", report->trouble)
                          : xformat("its suite %s%s%s", text_or(report->ending, "ended"),
                                    report->complaint ? ": " : "", text_or(report->complaint, "")));
}

static void take_suite(void *state, size_t team, struct head_report *report, bool fresh)
{
    struct suites *s = state;
    struct cluster_run *c = s->c;
    uint32_t host = report->host;
    const char *grade = report->grade;
    s->teams[team].over = true;
    s->ended++;
    if (fresh)
        keep_records(s, team, report);
    if (fresh && s->round.team_count <= MOST_ROWS)
        display_job_ended(&c->display, c->names[host]);
    if (fresh && grade)
        display_line(&c->display, "  %s: %s (%zu of %zu)", c->names[host], grade, s->ended,
                     s->round.team_count);
    else if (fresh)
        blame_unfinished(c, report);
    if (grade)
        *(report->host_only ? &s->on_host : &s->on_gpus) += 1;
    else
        s->troubles[host] = xstrdup(text_or(report->trouble, "its suite did not finish"));
    if (report->hidden && !s->narrowed++)
        s->hidden = xformat("on %s, %s", c->names[host], report->hidden);
    c->trains |= report->trained;
}

/* A node that has already failed is not given a second chance by an interruption. */
static void keep_failures(struct suites *s)
{
    for (size_t team = 0; team < s->round.team_count; team++) {
        if (s->teams[team].over || !s->teams[team].failed)
            continue;
        struct head_report report = {s->round.hosts[team], .status = LAUNCH_STOPPED};
        keep_records(s, team, &report);
        store_put_team_run(
            s->c, (struct store_team_run){PHASE, ORDER_SUITE, team, round_team(&s->round, team)},
            &report, NAN);
    }
}

static void show_drift(struct cluster_run *c, const struct fleet *fleet)
{
    for (size_t d = 0; d < fleet->drift_count; d++)
        for (size_t v = 1; v < fleet->drifts[d].version_count; v++) {
            const struct fleet_version *odd = &fleet->drifts[d].versions[v];
            char *hosts = hosts_compress(odd->nodes, MIN(odd->node_count, MOST_NAMED));
            display_line(&c->display, "  %s is %s on %s%s, and %s on most", fleet->drifts[d].what,
                         odd->version, hosts, odd->node_count > MOST_NAMED ? " and more" : "",
                         fleet->drifts[d].versions[0].version);
            free(hosts);
        }
}

static void find_shared_gpus(struct cluster_run *c, const struct node_verdict **nodes, bool *failed)
{
    struct map owners = {0};
    for (size_t host = 0; host < c->count; host++) {
        size_t first = host;
        const struct run *run = nodes[host] ? nodes[host]->newest : NULL;
        for (size_t i = 0; run && i < run->part_count && first == host; i++)
            if (part_is_gpu(run->parts[i].name) && run->parts[i].uuid)
                first = map_get_or_set(&owners, KEY(run->parts[i].uuid), host);
        if (first == host)
            continue;
        blame_alias(c, first, host, "their GPUs have the same UUIDs");
        failed[host] = true;
    }
    map_free(&owners);
}

/* Compares the nodes with each other, and stores those that leave the run. */
static void compare_nodes(struct cluster_run *c)
{
    struct fleet fleet;
    display_begin(&c->display, "Drift and outliers");
    struct fleet_table *table = verdict_judge(c, &fleet, &c->storage);
    if (!table)
        return;
    const struct node_verdict **nodes = verdict_by_host(c, &fleet);
    bool *failed = xcalloc(c->count, sizeof *failed);
    find_shared_gpus(c, nodes, failed);
    for (size_t host = 0; host < c->count; host++) {
        failed[host] |= nodes[host] && nodes[host]->grade == GRADE_FAIL;
        c->out[host] |= failed[host];
    }
    store_end_phase(c, PHASE, failed);
    show_drift(c, &fleet);
    char *summary =
        xformat("%s; %zu failed so far", fleet.drift_count ? "versions differ" : "no drift",
                fleet.grade_counts[GRADE_FAIL]);
    display_end(&c->display, summary);
    free(summary);
    free(failed);
    free(nodes);
    fleet_free(&fleet);
    fleet_table_free(table);
}

void nodes_run_suites(struct cluster_run *c)
{
    struct suites s = {.c = c, .round = pattern_alone(c->count, c->out)};
    size_t teams = s.round.team_count;
    s.folder = xformat("%s/" SPOOL_FOLDER, writer_folder(c->writer));
    s.troubles = xcalloc(c->count, sizeof *s.troubles);
    s.teams = xcalloc(teams, sizeof *s.teams);
    if (mkdir(s.folder, 0777) != 0 && errno != EEXIST)
        err_set(&c->storage, ST_SYSTEM, "cannot make %s: %m", s.folder);

    display_begin(&c->display, "Each node's suite");
    for (size_t team = 0; team < teams && teams <= MOST_ROWS && !c->stored; team++)
        display_job(&c->display, c->names[s.round.hosts[team]], -1, NULL);
    if (!team_runs_start(
            c, &s.round,
            &(struct team_runs){PHASE, &c->plan.own_suite, hear, take_suite, .state = &s}))
        keep_failures(&s);
    display_end(&c->display, cluster_stopped(c) ? "stopped" : "done");
    rmdir(s.folder);
    c->on_host = s.on_host > s.on_gpus;
    if (s.narrowed)
        cluster_note(c, xformat("Some GPUs of %zu node%s were hidden, and so not tested: %s.",
                                s.narrowed, s.narrowed == 1 ? "" : "s", s.hidden));
    free(s.hidden);

    /* What is left of a run that was cut off may still hold the node's devices. */
    nodes_call_back(c, PHASE, s.troubles, true);
    store_mark_failed(c, PHASE, c->out);
    if (!cluster_stopped(c) && !store_has_phase(c, PHASE))
        compare_nodes(c);
    round_free(&s.round);
    free(s.teams);
    free(s.troubles);
    free(s.folder);
}
