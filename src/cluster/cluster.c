#include "cluster/cluster.h"

#include <fnmatch.h>
#include <string.h>

#include "cluster/kubectl.h"
#include "cluster/pods.h"
#include "cluster/run.h"
#include "report/fleet.h"

#define USUAL_PATIENCE_S 30.0

static bool most_have_rdma(const struct cluster_run *c, bool or_idle_rails)
{
    size_t with = 0, all = 0;
    for (size_t host = 0; host < c->count; host++) {
        all += c->head.hellos[host].json != NULL;
        with += c->head.hellos[host].ports > 0 || (or_idle_rails && c->head.hellos[host].has_rails);
    }
    return with && 2 * with >= all;
}

/* TCP says nothing of the rails that a node's jobs would use. */
static void blame_untested_rails(struct cluster_run *c)
{
    static const char phase[] = "untested rails";
    static const struct cluster_finding untested = {
        .grade = GRADE_INCOMPLETE,
        .phase = "fabric",
        .scope = "untested",
        .message = "its rails were not tested between nodes: most other nodes have none",
        .cause = "the host list mixes kinds of node, or the others' adapters are out of sight",
        .action = "test it with nodes that have rails",
        .repeat = "assay cluster --fabric rdma"};
    bool any = false;
    for (size_t host = 0; host < c->count && !store_has_phase(c, phase); host++) {
        if (c->out[host] || !c->head.hellos[host].has_rails)
            continue;
        store_finding(c, host, untested);
        any = true;
    }
    if (any)
        store_end_phase(c, phase, NULL);
}

static void run_teams(struct cluster_run *c)
{
    bool wanted = cluster_plan_work(&c->plan, "rdma");
    bool named = c->plan.narrow.run.only && !cluster_plan_work(&c->plan, "tcp");
    bool rdma =
        wanted && (most_have_rdma(c, true) || named || c->plan.options.fabric == FABRIC_RDMA);
    if (wanted && !rdma && !cluster_stopped(c)) {
        cluster_note(c, xstrdup("RDMA was not tested between nodes: most have no active port."));
        blame_untested_rails(c);
    }
    if (!wanted && most_have_rdma(c, true))
        cluster_note(c, xstrdup("RDMA was not tested between nodes: the options leave it out."));
    domains_run(c);
    /* The spine comes first, so that no node is blamed for its switch. */
    if (rdma)
        spine_phase_run(c);
    bool works = stage_run(c, rdma ? STAGE_RDMA : STAGE_TCP);
    /* One rack may have no network for its GPUs at all. */
    bool networked = most_have_rdma(c, false) || !domains_join_all(c);
    if (!networked && cluster_plan_work(&c->plan, "collective") && !cluster_stopped(c))
        cluster_note(c, xstrdup("Collectives were not tested over the network: NVLink joins all "
                                "the nodes, and most have no active port."));
    /* Pairs that all fail have their findings, and larger teams would only repeat them. */
    if (networked && stage_run(c, STAGE_PAIRS)) {
        stage_run(c, STAGE_GROUPS);
        stage_run(c, STAGE_ALL);
    }
    if (rdma && works && !c->plan.options.no_congestion)
        congestion_run(c, networked && cluster_plan_work(&c->plan, "collective"));
    load_blame_wrong_data(c);
    if (c->trains)
        stage_run(c, STAGE_TRAIN);
}

/* Every node's own records say how much of the network the run covered. */
static json_object *record_of_end(const struct cluster_run *c)
{
    json_object *end = record_end_now();
    json_set_integer(end, "nodes", (int64_t)c->count);
    json_array_foreach (fact, c->facts)
        if (json_get(fact, "pairs"))
            json_set(json_ensure_object(end, "pairs"), json_get_text(fact, "bench"),
                     json_object_get(json_get(fact, "pairs")));
    return end;
}

static void end_runs(struct cluster_run *c)
{
    for (size_t host = 0; host < c->count; host++) {
        store_put(c, host,
                  record_from_outcome(
                      &(struct outcome){.bench = CLUSTER_SUITE, .part = NODE_PART, .step = 1}));
        store_put(c, host, record_of_end(c));
    }
    store_end_phase(c, "end", NULL);
}

static void note_what_was_not_passed(struct cluster_run *c)
{
    cluster_note(c, head_describe_exposure(&c->head));
    json_array_foreach (withheld, c->plan.withheld) {
        const char *name = json_object_get_string(withheld);
        if (name && !getenv(name) && !store_has_phase(c, "end"))
            cluster_note(c, xformat("The run was resumed without %s, whose value in --launch-with "
                                    "is not stored; set it, or give --launch-with again.",
                                    name));
    }
}

/* A resumed run takes its roll call from the store, though its job may be a new one. */
static void wait_for_prologs(struct cluster_run *c)
{
    struct cluster_round hosts = pattern_alone(c->count, c->out);
    if (hosts.team_count > 1 && !cluster_stopped(c))
        team_runs_test_launcher(c, &hosts);
    round_free(&hosts);
}

static int run_phases(struct cluster_run *c, struct err *e)
{
    bool finished = store_has_phase(c, "end");
    display_open(&c->display, c->request->quiet || finished);
    display_line(&c->display, "%s %zu node%s through %s, %s %s", c->stored ? "Resuming" : "Testing",
                 c->count, c->count == 1 ? "" : "s", launcher_names[c->launcher.kind],
                 c->stored ? "in" : "into", writer_folder(c->writer));
    spine_phase_store(c);
    if (c->pods)
        pods_start(c);
    if (!cluster_stopped(c))
        nodes_call_roll(c);
    if (c->stored && !finished && c->launcher.kind == LAUNCHER_SLURM)
        wait_for_prologs(c);
    c->pool.first_patience_s = 0;
    note_what_was_not_passed(c);
    if (domains_matter(c) && !cluster_stopped(c))
        domains_survey(c);
    if (c->plan.own_suite.task && !cluster_stopped(c))
        nodes_run_suites(c);
    if (c->on_host || same_text(c->plan.common.run.backend, "host"))
        cluster_note(c, xstrdup("Host only: no GPU was tested."));
    if (c->one_machine && !c->plan.options.tolerance)
        cluster_note(c, xstrdup("All the hosts are on one machine, so the speeds of "
                                "pairs and groups were not compared."));
    if (c->launcher.kind == LAUNCHER_SLURM && !getenv("SLURM_JOB_ID") && !c->launcher.command)
        cluster_note(c, xstrdup("Outside an allocation, Slurm gave each launch one CPU and no "
                                "GPU, where it confines them; run it under salloc or sbatch."));
    if (c->launcher.most && c->count > c->launcher.most)
        cluster_note(c,
                     xformat("Slurm's SrunPortRange has room for %zu launches at once, so no job "
                             "had more nodes than that.",
                             c->launcher.most));
    if (c->count > 1)
        run_teams(c);
    else
        cluster_note(c, xstrdup("One host has no fabric to test."));
    if (!cluster_stopped(c) && !finished)
        end_runs(c);
    display_end(&c->display, NULL);
    pods_remove(c);
    return verdict_deliver(c, e);
}

/* srun cannot reach a node that the job does not hold, which says nothing against that node. */
static enum status check_allocation(const struct cluster_run *c, struct err *e)
{
    struct hosts held = {0};
    const char *stray = NULL;
    if (c->launcher.kind == LAUNCHER_SLURM && !c->stored && !c->launcher.command &&
        getenv("SLURM_JOB_ID") && hosts_add_allocation(&held, e) == ST_OK && held.count)
        stray = hosts_first_stray(&c->plan.hosts, &held);
    hosts_free(&held);
    return stray ? err_set(e, ST_INPUT, "%s is not in this Slurm allocation", stray) : e->status;
}

static bool is_forwarded(const char *name)
{
    static const char *const patterns[] = {
        "NCCL_*", "RCCL_*", "HSA_*", "FI_*", "ROCM_PATH", "CLOSEST_NIC", "ASSAY_HOST_DEVICES"};
    for (size_t i = 0; i < COUNT(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

/* ssh passes on no environment. */
static json_object *variables_for_agents(void)
{
    json_object *variables = json_object_new_object();
    for (char **entry = environ; *entry; entry++) {
        size_t length = strspn(*entry, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
        char *name = xformat("%.*s", (int)length, *entry);
        if ((*entry)[length] == '=' && is_forwarded(name))
            json_set_text(variables, name, *entry + length + 1);
        free(name);
    }
    return variables;
}

/* The roll call needs these, and must have no variable that may be a secret. */
static json_object *port_settings(void)
{
    static const char *const names[] = {"NCCL_IB_HCA", "ASSAY_RAILS", "ASSAY_MANAGEMENT_PORTS"};
    json_object *variables = json_object_new_object();
    for (size_t i = 0; i < COUNT(names); i++)
        json_set_text(variables, names[i], getenv(names[i]));
    return variables;
}

static enum status open_launcher(struct cluster_run *c, const struct cluster_plan *plan,
                                 struct err *e)
{
    const struct launch_options *launch = &plan->launch, *asked = &c->request->asked.launch;
    bool for_pods =
        c->request->asked.options.selector || asked->image || asked->namespace || asked->pod_patch;
    enum launcher_kind kind =
        !launch->launcher && for_pods ? LAUNCHER_KUBERNETES : (enum launcher_kind)launch->launcher;
    if (for_pods && kind != LAUNCHER_KUBERNETES)
        return err_set(
            e, ST_INPUT,
            "--selector, --image, --namespace and --pod-patch are for --launcher kubernetes");
    if (kind == LAUNCHER_KUBERNETES && !launch->image)
        return err_set(e, ST_INPUT, "give --image: Assay's image, where the nodes can pull it");
    if (launcher_open(kind, launch->command, launch->program, &c->launcher, e) == ST_OK &&
        kind == LAUNCHER_KUBERNETES)
        launcher_add_option(&c->launcher, "namespace", launch->namespace);
    return e->status;
}

static enum status settle_by_selector(struct cluster_run *c, struct err *e)
{
    struct cluster_plan asked = c->request->asked;
    if (open_launcher(c, &asked, e) == ST_OK && launcher_require(&c->launcher, e) == ST_OK &&
        kubectl_select_nodes(&c->launcher, asked.options.selector, &asked.hosts, e) == ST_OK)
        cluster_plan_settle(&asked, &c->plan, e);
    hosts_free(&asked.hosts);
    return e->status;
}

static enum status find_plan(struct cluster_run *c, struct err *e)
{
    const struct cluster_request *request = c->request;
    if (request->resume && !request->folder)
        return err_set(e, ST_INPUT, "--resume needs the run's folder, as in -o DIR");
    if (request->resume && (store_read(c, request->folder, e) != ST_OK || c->stored))
        return e->status;
    if (request->asked.options.selector)
        return settle_by_selector(c, e);
    if (request->asked.hosts.count)
        return cluster_plan_settle(&request->asked, &c->plan, e);
    if (request->resume)
        return err_set(e, ST_INPUT, "--resume: there is no run in %s", request->folder);
    return err_set(e, ST_INPUT,
                   "no hosts: give --hosts, --hostfile or --selector, or run it in an allocation");
}

static enum status prepare(struct cluster_run *c, struct err *e)
{
    const struct launch_options *launch = &c->plan.launch;
    if (find_plan(c, e) != ST_OK || spine_phase_read(c, e) != ST_OK ||
        (!c->launcher.words && open_launcher(c, &c->plan, e) != ST_OK))
        return e->status;
    double patience_s = launch->patience_s ? launch->patience_s : USUAL_PATIENCE_S;
    c->count = c->plan.hosts.count;
    c->names = xcalloc(c->count, sizeof *c->names);
    for (size_t host = 0; host < c->count; host++)
        c->names[host] = c->plan.hosts.items[host].name;
    c->figures = (struct cluster_figures){c->names, .hosts = c->count};
    c->out = xcalloc(c->count, sizeof *c->out);
    c->head = (struct head){&c->plan.hosts, &c->launcher, "RUN",
                            .hellos = xcalloc(c->count, sizeof *c->head.hellos),
                            .port_settings = port_settings()};
    c->pool = (struct launch_pool){&c->head, patience_s, .fanout = (size_t)launch->fanout,
                                   .first_patience_s = launch->first_patience_s};
    if (c->launcher.most)
        c->pool.fanout = MIN(c->pool.fanout, c->launcher.most);
    c->plan.own_suite.variables = c->plan.common.variables = variables_for_agents();
    json_merge(c->plan.common.variables, c->head.port_settings);
    c->plan.own_suite.stall_s = 4 * patience_s;
    return ST_OK;
}

/* A finished run launches nothing. */
static enum status check_launcher(struct cluster_run *c, struct err *e)
{
    if (store_has_phase(c, "end") || launcher_require(&c->launcher, e) != ST_OK)
        return e->status;
    return c->launcher.kind == LAUNCHER_KUBERNETES ? pods_open(c, e) : check_allocation(c, e);
}

int cluster_execute(const struct cluster_request *request, struct err *e)
{
    struct cluster_run c = {
        .request = request, .facts = json_object_new_array(), .domains = json_object_new_array()};
    const char *format = fleet_formats[request->format];
    int status = 0;
    if (request->dry_run && request->format && strcmp(format, "json") != 0)
        err_set(e, ST_INPUT, "--dry-run prints table or json, not %s", format);
    else if (prepare(&c, e) == ST_OK && request->dry_run)
        preview_print(&c, request->format);
    else if (!err_failed(e) && check_launcher(&c, e) == ST_OK &&
             launch_pool_open(&c.pool, e) == ST_OK && store_begin(&c, e) == ST_OK)
        status = run_phases(&c, e);
    store_close(&c);
    json_object_put(c.head.port_settings);
    head_free(&c.head);
    pods_free(c.pods);
    launcher_close(&c.launcher);
    json_object_put(c.plan.common.variables);
    cluster_plan_free(&c.plan);
    json_object_put(c.facts);
    json_object_put(c.domains);
    free(c.partitions);
    free(c.spine.adapters);
    switches_free(&c.switches);
    round_free(&c.corrupted);
    cluster_figures_free(&c.figures);
    for (size_t i = 0; i < c.note_count; i++)
        free(c.notes[i]);
    free(c.notes);
    free(c.names);
    free(c.out);
    return status;
}
