/* A round of teams, each launched or else taken from what is stored. */
#include <string.h>

#include "cluster/run.h"

struct batch {
    struct cluster_run *c;
    const struct team_runs *runs;
    const struct cluster_round *round;
    bool answered; /* these two are for a test of the launcher */
    struct err why;
};

static const char *task_of(const struct team_runs *runs, size_t team)
{
    return (runs->orders ? runs->orders[team] : runs->order)->task;
}

static void hear(void *state, size_t team, size_t rank, struct launch_message message)
{
    (void)rank;
    const struct batch *b = state;
    if (b->runs->hear)
        b->runs->hear(b->runs->state, team, message);
}

static void done(void *state, size_t team, struct head_report *reports, double seconds)
{
    const struct batch *b = state;
    struct store_team_run run = {b->runs->phase, task_of(b->runs, team), team,
                                 round_team(b->round, team)};
    bool finished = reports->grade;
    for (size_t rank = 0; rank < run.team.count; rank++)
        finished &= reports[rank].status == LAUNCH_FINISHED;
    if (!finished && !b->c->doubted && b->runs->order != &order_roll_call)
        b->c->doubted = writer_size(b->c->writer);
    reports->seconds = seconds;
    b->runs->take(b->runs->state, run.index, reports, true);
    store_put_team_run(b->c, run, reports, seconds);
}

static bool tick(void *state)
{
    const struct batch *b = state;
    display_refresh(&b->c->display);
    return !cluster_stopped(b->c);
}

bool team_runs_start(struct cluster_run *c, const struct cluster_round *round,
                     const struct team_runs *runs)
{
    if (cluster_stopped(c) || !round->team_count)
        return !cluster_stopped(c);
    struct batch b = {c, runs, .round = round};
    bool *is_stored = xcalloc(round->team_count, sizeof *is_stored);
    struct head_report *reports = xcalloc(round->host_count, sizeof *reports);
    c->round_number++;
    for (size_t t = 0; t < round->team_count; t++) {
        struct store_team_run run = {runs->phase, task_of(runs, t), t, round_team(round, t)};
        json_object *stored = store_find_team_run(c, run, reports);
        is_stored[t] = stored != NULL;
        if (stored)
            runs->take(runs->state, t, reports, false);
        json_object_put(stored);
    }
    if (memchr(is_stored, false, round->team_count)) {
        struct launch_work work = {runs->order, NULL, hear,      done,
                                   tick,        &b,   is_stored, runs->orders};
        launch_pool_run(&c->pool, round, &work, &c->storage);
        if (!err_failed(&c->storage))
            writer_sync(c->writer, &c->storage);
    }
    free(is_stored);
    free(reports);
    return !cluster_stopped(c);
}

static void note_answer(void *state, size_t team, struct head_report *report, double seconds)
{
    (void)team, (void)seconds;
    struct batch *b = state;
    b->answered |= report->answered;
    if (report->trouble)
        err_set(&b->why, ST_SYSTEM, "no node answers any more; for %s, %s",
                b->c->names[report->host], report->trouble);
}

void team_runs_test_launcher(struct cluster_run *c, const struct cluster_round *hosts)
{
    struct batch b = {.c = c};
    struct launch_work call = {&order_roll_call, .done = note_answer, .tick = tick, .state = &b};
    if (launch_pool_run(&c->pool, hosts, &call, &c->storage) && !b.answered)
        c->silence = b.why;
}

char *team_runs_names(const struct cluster_run *c, struct cluster_team team)
{
    const char **names = xcalloc(team.count, sizeof *names);
    for (size_t i = 0; i < team.count; i++)
        names[i] = c->names[team.hosts[i]];
    char *list = hosts_compress(names, team.count);
    free(names);
    return list;
}

char *team_runs_repeat(const struct cluster_run *c, struct cluster_team team, const char *only)
{
    const struct run_request *common = &c->plan.common.run;
    char *hosts = team_runs_names(c, team), *command = xstrdup("assay cluster");
    if (c->plan.suite)
        command_add_word(&command, c->plan.suite);
    command_add_option(&command, "hosts", hosts);
    command_add_option(&command, "only", only);
    command_add_option(&command, "launcher", launcher_names[c->launcher.kind]);
    command_add_option(&command, "launch-with", c->launcher.command);
    command_add_option(&command, "program", c->plan.launch.program);
    command_add_option(&command, "image", c->plan.launch.image);
    command_add_option(&command, "namespace", c->plan.launch.namespace);
    command_add_option(&command, "pod-patch", c->plan.launch.pod_patch);
    command_add_option(&command, "set", c->plan.narrow.run.settings);
    command_add_option(&command, "backend", only && c->on_host ? "host" : common->backend);
    command_add_option(&command, "devices", common->devices);
    command_add_option(&command, "limits", common->limits);
    command_add_option(&command, "lib-dir", common->lib_dir);
    free(hosts);
    return command;
}
