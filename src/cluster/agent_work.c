/* An agent's child: one run, whose records or digest go back to the head. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/library.h"
#include "base/process.h"
#include "base/text.h"
#include "cluster/agent.h"
#include "cluster/agent_ranks.h"
#include "cluster/wire.h"
#include "device/inventory.h"
#include "record/nvlink.h"

#define PULSE_S 1.0

struct progress {
    size_t planned, done;
    double pulsed_at;
};

static void pulse(void *state)
{
    struct progress *progress = state;
    if (clock_now_s() < progress->pulsed_at + PULSE_S)
        return;
    wire_send(PROCESS_CHANNEL_FD, wire_message("pulse"));
    progress->pulsed_at = clock_now_s();
}

static void pass_record(void *state, json_object *record)
{
    struct progress *progress = state;
    const char *type = json_get_text(record, "type");
    wire_send(PROCESS_CHANNEL_FD, json_object_get(record));
    if (same_text(type, "run"))
        progress->planned = json_length(json_get(record, "plan"));
    if (!same_text(type, "outcome") || !progress->planned)
        return;
    json_object *message = wire_message("at");
    json_set_number(message, "share",
                    fmin((double)++progress->done / (double)progress->planned, 1));
    json_set_format(message, "text", "after %s", json_get_text(record, "bench"));
    wire_send(PROCESS_CHANNEL_FD, message);
}

/* What is said of single ranks belongs to this one team, and `algbw` repeats `busbw`. */
static json_object *digest_figures(const struct node_verdict *node, const char *bench)
{
    json_object *figures = json_object_new_array();
    for (size_t i = 0; i < node->figure_count; i++) {
        const struct metric *m = node->figures[i].metric;
        if (strcmp(m->bench, bench) != 0 || !isfinite(m->value) || !strncmp(m->part, "rank", 4) ||
            !strcmp(m->name, "algbw"))
            continue;
        json_object *member = agent_end_of(node->newest, m->part);
        json_object *record = record_from_metric(
            &(struct metric){.bench = m->bench,
                             .name = m->name,
                             .part = member ? json_get_text(member, "device") : m->part,
                             .value = m->value,
                             .unit = m->unit,
                             .better = m->better,
                             .peak = m->peak,
                             .nominal = m->nominal,
                             .note = m->note,
                             .unjudged = m->unjudged,
                             .params = json_object_get(m->params)});
        json_set_number(record, "rank", json_get_number(member, "rank"));
        json_object_array_add(figures, record);
        json_object_put(member);
    }
    agent_add_pair_medians(node, bench, figures);
    return figures;
}

/* How the node is equipped says nothing of one benchmark, and is for the head to judge. */
static bool concerns_equipment(const struct finding *finding)
{
    return !finding->bench &&
           (!strcmp(finding->check, "inventory") ? part_is_node(finding->part)
                                                 : !strncmp(finding->check, "inventory/", 10));
}

static bool is_located(const struct run *run, const struct finding *finding)
{
    for (const struct event *event = run->events; event < run->events + run->event_count; event++)
        if (same_text(event->bench, finding->check) && same_text(event->part, finding->part) &&
            json_get_bool(event->detail, "located"))
            return true;
    return false;
}

static json_object *digest_problems(const struct node_verdict *node, const char *bench)
{
    json_object *problems = json_object_new_array();
    for (size_t i = 0; i < node->finding_count; i++) {
        const struct finding *finding = &node->findings[i];
        /* A fatal Xid or a port's own counter says which node it is about. */
        bool own = (finding->bench && strcmp(finding->bench, bench) != 0) ||
                   strstr(finding->check, "xid/") || strstr(finding->check, "/port.");
        if (finding->grade < (own ? GRADE_FAIL : GRADE_INCOMPLETE) || concerns_equipment(finding))
            continue;
        json_object *problem = json_object_new_object();
        json_set_text(problem, "status", grade_name(finding->grade));
        json_set_text(problem, "check", finding->check);
        json_set_text(problem, "part", finding->part);
        json_set_text(problem, "message", finding->message);
        json_set(problem, "near", agent_end_of(node->newest, finding->part));
        json_set(problem, "far", agent_end_of(node->newest, finding->peer));
        if (own)
            json_set_bool(problem, "own", true);
        if (is_located(node->newest, finding))
            json_set_bool(problem, "located", true);
        if (own || json_get(problem, "near") || finding->shortfall > 0 ||
            strstr(finding->check, "/sockets")) {
            json_set_text(problem, "cause", finding->cause);
            json_set_text(problem, "action", finding->action);
        }
        json_object_array_add(problems, problem);
    }
    return problems;
}

#define TEAM_STEPS "rdma,rack-link,collective,train"

/* A check's grade, unless it only lacks what the phases between nodes will measure. */
static enum grade grade_alone(const struct run *run, const char *check, enum grade grade)
{
    char *bench = xformat("%.*s", (int)strcspn(check, "/"), check);
    bool pending = grade != GRADE_FAIL && list_has("tcp," TEAM_STEPS, bench);
    for (size_t i = 0; i < run->outcome_count; i++)
        pending &= !same_text(run->outcomes[i].bench, bench);
    free(bench);
    return pending ? GRADE_PASS : grade;
}

static enum grade grade_before_teams(const struct node_verdict *node)
{
    enum grade worst = GRADE_PASS;
    for (size_t i = 0; i < node->section_count; i++) {
        const struct section *section = &node->sections[i];
        worst = MAX(worst, grade_alone(node->newest, section->bench, section->grade));
    }
    for (size_t i = 0; i < node->finding_count; i++) {
        const struct finding *finding = &node->findings[i];
        worst = MAX(worst, grade_alone(node->newest, finding->check, finding->grade));
    }
    return worst;
}

static void send_result(const struct node_verdict *node, const char *bench)
{
    json_object *result = wire_message("result");
    json_set_text(result, "grade", grade_name(bench ? node->grade : grade_before_teams(node)));
    json_set_bool(result, "host_only", node->host_only);
    for (size_t i = 0; !node->host_only && i < node->newest->part_count; i++)
        json_set_text(result, "hidden", node->newest->parts[i].state.hidden);
    if (bench) {
        json_set(result, "figures", digest_figures(node, bench));
        json_set(result, "problems", digest_problems(node, bench));
    }
    for (size_t i = 0; bench && i < node->newest->outcome_count; i++)
        if (!strcmp(node->newest->outcomes[i].bench, bench))
            json_set_text(result, "outcome", outcome_status_name(node->newest->outcomes[i].status));
    for (size_t i = 0; i < node->newest->event_count; i++)
        if (!strcmp(node->newest->events[i].kind, "mismatch"))
            json_set_bool(result, "wrong_data", true);
    wire_send(PROCESS_CHANNEL_FD, result);
}

static void execute(const struct run_request *request, const char *bench, int *status,
                    struct err *e)
{
    struct run_result result;
    if (run_execute(request, &result, e) == ST_OK) {
        *status = run_exit_status(&result, false);
        if (!result.signal)
            send_result(&result.verdict.nodes[0], bench);
    }
    run_result_free(&result);
}

/* The suite `host` lacks the steps that its node runs only in a team. Both give a text to free. */
static char *names_for_host(const char *only)
{
    char *copy = xstrdup(only), *rest = copy, *kept = NULL;
    for (char *name; (name = strtok_r(rest, ",", &rest));)
        if (!list_has(TEAM_STEPS, name))
            text_join(&kept, ",", "%s", name);
    free(copy);
    return kept ? kept : xstrdup("");
}

static char *settings_for_host(const char *settings)
{
    char *copy = xstrdup(settings), *kept = NULL;
    for (char *setting = copy, *next; setting; setting = next) {
        next = suite_next_setting(setting);
        char *bench = xformat("%.*s", (int)strcspn(setting, "."), setting);
        if (!list_has(TEAM_STEPS, bench))
            text_join(&kept, ",", "%s", setting);
        free(bench);
    }
    free(copy);
    return kept;
}

static void send_nothing_to_run(void)
{
    json_object *result = wire_message("result");
    json_set_text(result, "grade", grade_name(GRADE_INFO));
    json_set_bool(result, "host_only", true);
    wire_send(PROCESS_CHANNEL_FD, result);
}

static void run_suite(const struct order *order, struct run_request request, int *status,
                      struct err *e)
{
    struct progress progress = {0};
    char path[32];
    char *only = request.only ? names_for_host(request.only) : NULL;
    char *settings = request.settings ? settings_for_host(request.settings) : NULL;
    request.without_gpus =
        &(struct run_request){.only = only, .skip = request.skip, .settings = settings};
    request.on_record = pass_record;
    request.on_turn = pulse;
    request.state = &progress;
    if (order->steps) {
        int file = memfd_create("suite", MFD_CLOEXEC);
        if (file < 0 || dprintf(file, "%s\n", order->steps) < 0)
            err_set(e, ST_SYSTEM, "cannot keep the suite: %m");
        snprintf(path, sizeof path, "/proc/self/fd/%d", file);
        request.suite = path;
    }
    if (!err_failed(e))
        execute(&request, NULL, status, e);
    if (e->status == ST_UNAVAILABLE && only && !*only) {
        *e = (struct err){0};
        *status = 0;
        send_nothing_to_run();
    }
    free(settings);
    free(only);
}

/* The node as a whole is held to these by the head, which has all its evidence. */
static void waive_requirements(json_object *limits)
{
    json_object_object_del(limits, "require");
    json_object_object_del(limits, "expect");
    json_array_foreach (rule, json_get(limits, "limits"))
        if (json_get(rule, "layer"))
            json_set_text(rule, "required", "false");
}

static void run_bench(const struct order *order, struct run_request request,
                      agent_follower *take_part, int *status, struct err *e)
{
    const char *name = order->task;
    struct step step = {.bench = bench_find(name), .options = order->options};
    if (!step.bench)
        err_set(e, ST_INPUT, "this node's Assay, version " ASSAY_VERSION ", has no '%s'", name);
    void *values = step.bench ? step_values(&step, e) : NULL;
    request.suite = "bench";
    request.steps = &step;
    request.step_count = 1;
    struct progress progress = {0};
    request.on_record = order->records ? pass_record : NULL;
    request.state = &progress;
    request.expect_gpus = 0; /* the head holds the node to it */
    if (request.loaded_limits)
        waive_requirements(request.loaded_limits);
    if (values && !take_part(step.bench, values, &request, status))
        execute(&request, name, status, e);
    free(values);
}

static void send_domain(const struct run_request *request)
{
    library_look_in(request->lib_dir);
    json_object *inventory = inventory_take(
        &(struct inventory_request){.backend = text_or(request->backend, "auto"), .passive = true});
    json_object *result = wire_message("result");
    struct nvlink_domain first = {""};
    size_t gpus = 0;
    json_array_foreach (record, json_get(inventory, "parts")) {
        struct part part;
        if (record_to_part(record, &part, &(struct err){0}) != ST_OK || !part_is_gpu(part.name) ||
            !part.uuid || part.state.hidden || part.state.missing)
            continue;
        struct nvlink_domain domain = part_nvlink_domain(&part);
        first = gpus++ ? first : domain;
        if (strcmp(domain.text, first.text) != 0)
            json_set_bool(result, "several", true);
        json_set_text(result, "model", part.pci_id);
    }
    json_set_text(result, "grade", grade_name(GRADE_INFO));
    json_set_text(result, "domain", first.text);
    wire_send(PROCESS_CHANNEL_FD, result);
    json_object_put(inventory);
}

int agent_work(const struct order *order, agent_follower *take_part, struct err *e)
{
    int status = 0;
    struct run_request request = order->run;
    request.loaded_limits = order->rules ? json_tokener_parse(order->rules) : NULL;
    request.quiet = true;
    if (!strcmp(order->task, ORDER_SUITE))
        run_suite(order, request, &status, e);
    else if (!strcmp(order->task, ORDER_DOMAIN))
        send_domain(&request);
    else
        run_bench(order, request, take_part, &status, e);
    json_object_put(request.loaded_limits);
    return status;
}
