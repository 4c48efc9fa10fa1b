#include "cluster/plan.h"

#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "cluster/launcher.h"
#include "cluster/wire.h"
#include "judge/limits.h"
#include "run/plan.h"

#define PLAN(member) offsetof(struct plan_options, member)
#define LAUNCH(member) offsetof(struct launch_options, member)
#define MOST_HOSTS_PAIR_WISE 64
/* Linux allows one argument 128 KiB, and ssh makes one of them all. */
#define LONGEST_ORDER 120000

const char *const pattern_names[] = {"auto",    "pair-wise",  "quick", "one-to-many", "many-to-one",
                                     "k-batch", "topo-aware", "file",  NULL};
static const char *const fabric_names[] = {"auto", "rdma", "tcp", NULL};

// clang-format off
const struct opt plan_options[] = {
    {.name = "selector", .type = OPT_TEXT, .offset = PLAN(selector), .value_name = "LABELS",
     .help = "In place of hosts, the Kubernetes nodes that match, such as nvidia.com/gpu.present=true"},
    {.name = "pattern", .type = OPT_CHOICE, .offset = PLAN(pattern), .fallback = "auto",
     .choices = pattern_names, .help = "Who meets whom; auto is pair-wise up to 64 hosts, then quick"},
    {.name = "batch", .type = OPT_INT, .offset = PLAN(batch), .fallback = "8", .min = 2, .max = 100000,
     .help = "Hosts in a group, for k-batch and for the collectives by group"},
    {.name = "topology", .type = OPT_TEXT, .offset = PLAN(topology), .value_name = "FILE",
     .help = "For the spine and topo-aware: ibnetdiscover's output or a topology.conf (default: Slurm's own)"},
    {.name = "pairs", .type = OPT_TEXT, .offset = PLAN(pairs), .value_name = "FILE",
     .help = "SuperBench's pair file: a round on each line, such as 0,3;1,2"},
    {.name = "fabric", .type = OPT_CHOICE, .offset = PLAN(fabric), .fallback = "auto",
     .choices = fabric_names, .help = "What to test; auto is rdma if most nodes have rails or an active port"},
    {.name = "tolerance", .type = OPT_PERCENT, .offset = PLAN(tolerance), .min = 0.01, .max = 1,
     .help = "How much slower than the others a pair or group may be (default 25%, and 50% for tcp)"},
    {.name = "no-congestion", .type = OPT_FLAG, .offset = PLAN(no_congestion),
     .help = "Leave out the phase that floods the network, which slows other jobs on it"},
    {.name = "partition-sizes", .type = OPT_TEXT, .offset = PLAN(partition_sizes), .value_name = "LIST",
     .help = "Nodes in each NVLink partition that the site has made, such as 18 or 16,1"},
    {0},
};

const struct opt launch_options[] = {
    {.name = "launcher", .type = OPT_CHOICE, .offset = LAUNCH(launcher), .fallback = "auto",
     .choices = launcher_names, .help = "What starts the processes; auto is slurm inside an allocation, and kubernetes with --image"},
    {.name = "launch-with", .type = OPT_TEXT, .offset = LAUNCH(command), .value_name = "WORDS",
     .help = "The launcher's program and any arguments, such as 'srun --gpus-per-node=8'"},
    {.name = "program", .type = OPT_TEXT, .offset = LAUNCH(program), .value_name = "PATH",
     .help = "Assay on the nodes (default: the path of this program; in a pod, assay)"},
    {.name = "image", .type = OPT_TEXT, .offset = LAUNCH(image), .value_name = "NAME",
     .help = "Kubernetes: Assay's image, of this version"},
    {.name = "namespace", .type = OPT_TEXT, .offset = LAUNCH(namespace), .value_name = "NAME",
     .help = "Kubernetes: for the pods (default: that of kubectl's context)"},
    {.name = "pod-patch", .type = OPT_TEXT, .offset = LAUNCH(pod_patch), .value_name = "FILE",
     .help = "Kubernetes: a strategic merge patch for each pod, whose container is 'assay'"},
    {.name = "patience", .type = OPT_SECONDS, .offset = LAUNCH(patience_s), .min = 2, .max = 86400,
     .help = "For a node to start, to be silent, and to meet its partner (default 30s)"},
    {.name = "first-patience", .type = OPT_SECONDS, .offset = LAUNCH(first_patience_s), .fallback = "10m",
     .min = 2, .max = 86400, .help = "For a node's first start, which may wait for a prolog or an image"},
    {.name = "fanout", .type = OPT_INT, .offset = LAUNCH(fanout), .fallback = "1024", .min = 1,
     .max = 100000, .help = "Launches at once, within Slurm's SrunPortRange; a larger group still starts whole"},
    {0},
};
// clang-format on

/* The members of the record that hold options. Only the last may change on resuming. */
static const struct plan_section {
    const char *key;
    const struct opt *table;
    size_t offset;
} sections[] = {
    {"plan", plan_options, offsetof(struct cluster_plan, options)},
    {"common", order_node_keys, offsetof(struct cluster_plan, common)},
    {"narrow", order_suite_keys, offsetof(struct cluster_plan, narrow)},
    {"launch", launch_options, offsetof(struct cluster_plan, launch)},
};

static enum pattern_kind pattern_of(const struct cluster_plan *plan)
{
    return plan->options.pattern                      ? (enum pattern_kind)plan->options.pattern
           : plan->options.pairs                      ? PATTERN_FILE
           : plan->options.topology                   ? PATTERN_TOPO_AWARE
           : plan->hosts.count > MOST_HOSTS_PAIR_WISE ? PATTERN_QUICK
                                                      : PATTERN_PAIR_WISE;
}

static json_object *record_of(const struct cluster_plan *asked)
{
    json_object *record = record_new("cluster");
    json_set(record, "hosts", hosts_to_json(&asked->hosts));
    json_set_bool(record, "allocated", asked->allocated);
    json_set_text(record, "suite", asked->suite);
    for (const struct plan_section *s = sections; s < sections + COUNT(sections); s++)
        json_set(record, s->key, opt_to_json(s->table, (const char *)asked + s->offset));
    return record;
}

enum status cluster_plan_read(json_object *record, struct cluster_plan *out, struct err *e)
{
    *out = (struct cluster_plan){.suite = json_get_text(record, "suite"),
                                 .record = record,
                                 .id = json_get_text(record, "run"),
                                 .limits = json_get(record, "rules"),
                                 .partial = json_get(record, "partial"),
                                 .withheld = json_get(record, "withheld")};
    if (!json_length(json_get(record, "hosts")) || !json_get(record, "work"))
        return err_set(e, ST_INPUT, "expected a plan with hosts and work");
    for (const struct plan_section *s = sections; s < sections + COUNT(sections); s++) {
        opt_defaults(s->table, (char *)out + s->offset);
        opt_from_json(s->table, (char *)out + s->offset, json_get(record, s->key), e);
    }
    hosts_add_json(&out->hosts, json_get(record, "hosts"), e);
    out->options.pattern = pattern_of(out);
    out->common.rules = out->limits ? json_line(out->limits) : NULL;
    out->own_suite = out->common;
    out->own_suite.task = cluster_plan_work(out, ORDER_SUITE) ? ORDER_SUITE : NULL;
    opt_from_json(order_suite_keys, &out->own_suite, cluster_plan_work(out, ORDER_SUITE), e);
    return e->status;
}

void cluster_plan_free(struct cluster_plan *plan)
{
    hosts_free(&plan->hosts);
    json_object_put(plan->record);
}

json_object *cluster_plan_work(const struct cluster_plan *plan, const char *bench)
{
    return json_get(json_get(plan->record, "work"), bench);
}

/* A pattern that came from a file is stored as lists of host numbers, pair after pair. */
static struct cluster_rounds stored_rounds(json_object *lists, size_t hosts)
{
    struct cluster_rounds rounds = {0};
    json_array_foreach (list, lists) {
        struct cluster_round *round = APPEND(rounds.items, rounds.count);
        for (size_t i = 0; i + 1 < json_length(list); i += 2)
            round_add_pair(round, json_object_get_uint64(json_at(list, i)) % hosts,
                           json_object_get_uint64(json_at(list, i + 1)) % hosts);
    }
    return rounds;
}

struct cluster_rounds cluster_plan_rounds(const struct cluster_plan *plan)
{
    size_t hosts = plan->hosts.count;
    int pattern = plan->options.pattern;
    if (pattern == PATTERN_PAIR_WISE)
        return pattern_pair_wise(hosts);
    if (pattern == PATTERN_QUICK)
        return pattern_quick(hosts);
    if (pattern == PATTERN_ONE_TO_MANY || pattern == PATTERN_MANY_TO_ONE)
        return pattern_star(hosts, pattern == PATTERN_ONE_TO_MANY);
    if (pattern == PATTERN_K_BATCH)
        return pattern_batches(hosts, NULL, (size_t)plan->options.batch);
    return stored_rounds(json_get(plan->record, "rounds"), hosts);
}

static void read_topology(const struct hosts *hosts, const char *given, struct cluster_rounds *out,
                          struct err *e)
{
    pattern_read_topology(given, hosts, out, e);
    if (!given)
        err_prefix(e, "topo-aware without --topology");
}

static void settle_pattern(const struct cluster_plan *asked, json_object *record, struct err *e)
{
    struct plan_options o = asked->options;
    size_t hosts = asked->hosts.count;
    struct cluster_rounds rounds = {0};
    o.pattern = pattern_of(asked);
    if ((o.pairs != NULL) != (o.pattern == PATTERN_FILE))
        err_set(e, ST_INPUT,
                o.pairs ? "--pairs is a pattern itself, and goes with no other"
                        : "--pattern file needs --pairs FILE");
    else if (o.pattern == PATTERN_FILE)
        pattern_read_pairs(o.pairs, hosts, &rounds, e);
    else if (o.pattern == PATTERN_TOPO_AWARE)
        read_topology(&asked->hosts, o.topology, &rounds, e);
    else if (o.pattern != PATTERN_QUICK && o.pattern != PATTERN_K_BATCH &&
             hosts > PATTERN_ALL_PAIRS_LIMIT)
        err_set(e, ST_INPUT, "%s has a limit of %d hosts, and these are %zu; use --pattern quick",
                pattern_names[o.pattern], PATTERN_ALL_PAIRS_LIMIT, hosts);
    for (size_t r = 0; r < rounds.count; r++) {
        json_object *list = json_object_new_array();
        for (size_t i = 0; i < rounds.items[r].host_count; i++)
            json_object_array_add(list, json_object_new_int64(rounds.items[r].hosts[i]));
        json_object_array_add(json_ensure_array(record, "rounds"), list);
    }
    rounds_free(&rounds);
}

/* The first step of the benchmark whose name is the first `length` characters; or NULL. */
static struct step *step_of(const struct suite *suite, const char *name, size_t length)
{
    for (size_t i = 0; i < suite->step_count; i++)
        if (strlen(suite->steps[i].bench->name) == length &&
            !strncasecmp(suite->steps[i].bench->name, name, length))
            return &suite->steps[i];
    return NULL;
}

/* What nodes run together, with the options that the suite gives it on one node. */
static struct suite team_steps(const struct suite *suite)
{
    static const char *const kinds[][3] = {{"tcp", NULL, NULL},
                                           {"rdma", "verbs", "write"},
                                           {"rack-link", NULL, NULL},
                                           {"collective", "collectives", "all_reduce,alltoall"},
                                           {"train", NULL, NULL}};
    struct suite teams = {.name = xstrdup("cluster")};
    for (size_t i = 0; i < COUNT(kinds); i++) {
        const struct step *own = step_of(suite, kinds[i][0], strlen(kinds[i][0]));
        if (!own && !strcmp(kinds[i][0], "train"))
            continue;
        struct step *step =
            suite_add(&teams, own ? own : &(struct step){.bench = bench_find(kinds[i][0])});
        if (kinds[i][1] && !json_get(step->options, kinds[i][1]))
            json_set_text(step->options, kinds[i][1], kinds[i][2]);
    }
    return teams;
}

/* Gives those that are for the nodes' own suite, for the caller to free; or NULL. */
static char *apply_settings(const char *settings, struct suite *suite, struct suite *teams,
                            struct err *e)
{
    char *copy = xstrdup(settings), *own = NULL;
    for (char *setting = copy, *next; setting && !err_failed(e); setting = next) {
        next = suite_next_setting(setting);
        bool for_teams = step_of(teams, setting, strcspn(setting, "."));
        if (for_teams)
            suite_set(teams, setting, e);
        if (err_failed(e) || (for_teams && !step_of(suite, setting, strcspn(setting, "."))))
            continue;
        suite_set(suite, setting, e);
        text_join(&own, ",", "%s", setting);
    }
    free(copy);
    return own;
}

static void check_names(const char *option, const char *list, const struct suite *suite,
                        const struct suite *teams, struct err *e)
{
    char *copy = xstrdup(list ? list : ""), *rest = copy;
    for (char *name; (name = strtok_r(rest, ", ", &rest));) {
        bool known = false;
        for (const struct bench *const *bench = benchmarks; *bench; bench++)
            known |= !strcasecmp(name, (*bench)->name);
        if (!known)
            err_set(e, ST_INPUT, "--%s: no benchmark '%s'; 'assay list' names them", option, name);
        if (suite && !step_of(suite, name, strlen(name)) && !step_of(teams, name, strlen(name)))
            err_set(e, ST_INPUT, "--%s: the suite %s has no step %s", option, suite->name, name);
    }
    free(copy);
}

static bool is_wanted(const struct run_request *narrow, const struct step *step)
{
    return (!narrow->only || list_has(narrow->only, step->bench->name)) &&
           !list_has(narrow->skip, step->bench->name);
}

static bool is_shipped(const char *suite)
{
    json_object *names = suite_names();
    bool found = false;
    json_array_foreach (name, names)
        found |= !strcmp(suite, json_object_get_string(name));
    json_object_put(names);
    return found;
}

static void settle_work(const struct cluster_plan *asked, struct suite *suite, json_object *record,
                        struct err *e)
{
    const struct run_request *narrow = &asked->narrow.run;
    const char *only = narrow->only, *skip = narrow->skip;
    json_object *work = json_ensure_object(record, "work");
    char *steps = asked->suite && !is_shipped(asked->suite) ? order_steps(suite) : NULL;
    struct suite teams = team_steps(suite);
    char *settings = narrow->settings ? apply_settings(narrow->settings, suite, &teams, e) : NULL;
    char *wanted = NULL;
    check_names("only", only, suite, &teams, e);
    check_names("skip", skip, NULL, NULL, e);
    for (size_t i = 0; i < suite->step_count; i++)
        if (is_wanted(narrow, &suite->steps[i]) && !list_has(wanted, suite->steps[i].bench->name))
            text_join(&wanted, ",", "%s", suite->steps[i].bench->name);
    struct order own = {.run = {.suite = asked->suite,
                                .only = only ? wanted : NULL,
                                .skip = skip,
                                .settings = settings},
                        .steps = steps};
    json_set(work, ORDER_SUITE, wanted ? opt_to_json(order_suite_keys, &own) : NULL);

    enum fabric_kind fabric = asked->options.fabric;
    for (struct step *step = teams.steps; step < teams.steps + teams.step_count; step++) {
        const char *bench = step->bench->name;
        json_object_object_del(step->options, "ranks");
        json_object_object_del(step->options, "local");
        if (is_wanted(narrow, step) && !same_text(bench, fabric == FABRIC_RDMA  ? "tcp"
                                                         : fabric == FABRIC_TCP ? "rdma"
                                                                                : NULL))
            json_set(work, bench, json_object_get(step->options));
    }
    if (!json_object_object_length(work))
        err_set(e, ST_INPUT, "--only, --skip and --fabric leave nothing to run");
    json_object *partial = json_ensure_object(record, "partial");
    json_set_text(partial, "only", only);
    json_set_text(partial, "skip", skip);
    json_set_text(partial, "fabric", fabric == FABRIC_TCP ? fabric_names[fabric] : NULL);
    json_set_text(partial, "set", teams.weakened);
    json_set_text(partial, "devices", asked->common.run.devices);
    free(steps);
    free(wanted);
    free(settings);
    suite_free(&teams);
}

static void check_length(const struct order *order, struct err *e)
{
    char *suite = wire_word("steps", text_or(order->steps, ""));
    char *rules = wire_word("rules", text_or(order->rules, ""));
    if (strlen(suite) + strlen(rules) > LONGEST_ORDER)
        err_set(e, ST_INPUT,
                "the suite and the limits take %zu bytes of a command line, above the limit of %d",
                strlen(suite) + strlen(rules), LONGEST_ORDER);
    free(rules);
    free(suite);
}

enum status cluster_plan_settle(const struct cluster_plan *asked, struct cluster_plan *out,
                                struct err *e)
{
    const char *name = asked->suite, *limits = asked->common.run.limits;
    const char *devices = asked->common.run.devices;
    json_object *record = record_of(asked);
    struct suite suite = {0}, host = {0};
    struct index_list chosen;
    plan_backend(&asked->common.run, e);
    if (devices && !err_failed(e) && parse_index_list(devices, &chosen, e) != ST_OK)
        err_prefix(e, "--devices");
    if (asked->options.partition_sizes && !err_failed(e) &&
        parse_index_list(asked->options.partition_sizes, &chosen, e) != ST_OK)
        err_prefix(e, "--partition-sizes");
    if (limits && strcmp(limits, "default") != 0 && !err_failed(e))
        json_set(record, "rules", limits_load(limits, e));
    if (!err_failed(e))
        suite_load(name ? name : "standard", &suite, e);
    /* With no suite named, each node takes one of these two. */
    if (!name && !err_failed(e))
        suite_load("host", &host, e);
    for (size_t i = 0; i < host.step_count; i++)
        suite_add(&suite, &host.steps[i]);
    if (!err_failed(e))
        settle_work(asked, &suite, record, e);
    if (!err_failed(e))
        settle_pattern(asked, record, e);
    if (cluster_plan_read(record, out, e) == ST_OK)
        check_length(&out->own_suite, e);
    suite_free(&host);
    suite_free(&suite);
    return e->status;
}

enum status cluster_plan_resume(struct cluster_plan *stored, const struct cluster_plan *asked,
                                struct err *e)
{
    json_object *given = record_of(asked), *launch = json_ensure_object(stored->record, "launch");
    const char *stray = hosts_first_stray(&stored->hosts, &asked->hosts);
    if (asked->hosts.count && asked->allocated && stray)
        err_set(e, ST_INPUT,
                "this allocation lacks %s; to go on without it, give the stored run's hosts with "
                "--hosts",
                stray);
    else if (asked->hosts.count && !asked->allocated &&
             !json_object_equal(json_get(given, "hosts"), json_get(stored->record, "hosts")))
        err_set(e, ST_INPUT, "the stored run has other hosts, or has them in another order");
    if (asked->suite && !same_text(asked->suite, stored->suite))
        err_set(e, ST_INPUT, "the stored run has another suite");
    for (const struct plan_section *s = sections; s->table != launch_options; s++) {
        json_object_object_foreach (json_get(given, s->key), key, value)
            if (!json_object_equal(value, json_get(json_get(stored->record, s->key), key)))
                err_set(e, ST_INPUT, "the stored run has another --%s", key);
    }
    if (asked->launch.launcher)
        json_object_object_del(launch, "launch-with");
    json_merge(launch, json_get(given, "launch"));
    opt_defaults(launch_options, &stored->launch);
    opt_from_json(launch_options, &stored->launch, launch, e);
    json_object_put(given);
    return err_prefix(e, "--resume");
}
