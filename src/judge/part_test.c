/* What a step put a part to, and which such tests clear a failure. */
#include <string.h>

#include "base/alloc.h"
#include "bench/bench.h"
#include "judge/state.h"

bool outcome_concluded(const struct outcome *outcome)
{
    return outcome->status != OUTCOME_SKIPPED && outcome->status != OUTCOME_ERROR;
}

bool run_includes(const struct run *run, const char *gpu)
{
    const struct part *then = run_find_part(run, gpu);
    const char *devices = scalar_text(json_get(json_get(run->header, "partial"), "devices"));
    struct index_list chosen;
    if (then ? then->state.hidden || then->state.missing : run->part_count)
        return false;
    if (same_text(json_get_text(run->header, "backend"), "host"))
        return false;
    return !devices || (parse_index_list(devices, &chosen, &(struct err){0}) == ST_OK &&
                        index_list_has(&chosen, part_number(gpu)));
}

bool run_has_figure(const struct run *run, const char *bench, const char *part)
{
    for (const struct metric *m = run->metrics; m && m < run->metrics + run->metric_count; m++)
        if (same_text(m->bench, bench) &&
            (!part || !strcmp(m->part, part) || same_text(m->peer, part)))
            return true;
    return false;
}

static bool is_load(const struct outcome *step)
{
    const struct bench *bench = bench_find(step->bench);
    return !(bench && bench->passive);
}

bool step_tested(const struct run *run, const struct outcome *step, const char *part)
{
    if (part_is_node(part) || same_text(step->part, part))
        return true;
    if (!part_is_gpu(part))
        return !(part_is_gpu(step->part) && is_load(step)) &&
               run_has_figure(run, step->bench, part);
    const struct bench *bench = bench_find(step->bench);
    if (!part_is_node(step->part) || (bench && bench->no_devices) || !run_includes(run, part))
        return false;
    /* A step of the whole node goes ahead without the GPUs that it may not use. */
    const struct part *gpu = run_find_part(run, part);
    bool hindered = gpu && (gpu->state.busy || gpu->state.unusable);
    return !hindered || run_has_figure(run, step->bench, part);
}

bool suite_tested(const struct judged_run *judged, const char *part)
{
    const struct run *run = judged->run;
    json_object *partial = json_get(run->header, "partial");
    if (!judged_run_is_suite(judged) || json_get_bool(run->header, "host_only") ||
        json_get(partial, "only") || json_get(partial, "skip") || json_get(partial, "set") ||
        (json_get(partial, "devices") && !part_is_gpu(part)))
        return false;
    for (const struct outcome *o = run->outcomes; o && o < run->outcomes + run->outcome_count; o++)
        if (o->status == OUTCOME_OK && is_load(o) && step_tested(run, o, part))
            return true;
    return false;
}

bool step_involved(const struct run *run, const struct outcome *step, const char *gpu)
{
    const struct bench *bench = bench_find(step->bench);
    if (part_is_node(step->part))
        return step_tested(run, step, gpu);
    for (size_t i = 0; bench && bench->shared_load && i < run->outcome_count; i++)
        if (!strcmp(run->outcomes[i].bench, step->bench) && outcome_concluded(&run->outcomes[i]) &&
            same_text(run->outcomes[i].part, gpu))
            return true;
    return false;
}

/* The watcher reads each GPU by itself. */
static bool shares_load(const struct outcome *step, const char *part)
{
    return is_load(step) || part_is_node(part);
}

static bool is_portable(json_object *method)
{
    return same_text(json_get_text(method, "kernels"), "portable");
}

/* Portable kernels stand in for a missing library, and load the chip less. */
static bool had_full_load(const struct run *run, const struct outcome *step)
{
    for (const struct metric *m = run->metrics; m && m < run->metrics + run->metric_count; m++)
        if (same_text(m->bench, step->bench) && same_text(m->part, step->part) &&
            is_portable(m->params))
            return false;
    for (const struct event *v = run->events; v && v < run->events + run->event_count; v++)
        if (same_text(v->bench, step->bench) && same_text(v->part, step->part) &&
            is_portable(v->detail))
            return false;
    return true;
}

struct part_test part_test_of(const struct run *run, const struct outcome *step, const char *part)
{
    json_object *plan = json_get(run->header, "plan");
    struct part_test test = {.bench = step->bench, .part = part, .step = step};
    if (step->step > 0 && (size_t)step->step <= json_length(plan))
        test.options = json_get(json_at(plan, (size_t)step->step - 1), "options");
    for (size_t i = 0; i < run->part_count && shares_load(step, part); i++)
        test.gpus +=
            part_is_gpu(run->parts[i].name) && step_involved(run, step, run->parts[i].name);
    test.on_gpu = part_is_gpu(part) || test.gpus;
    test.held_to = had_full_load(run, step) ? HELD_TO_FULL_LOAD : 0;
    return test;
}

const char *part_test_easier(const struct part_test *first, const struct part_test *repeat)
{
    const struct bench *bench = first->bench ? bench_find(first->bench) : NULL;
    return opt_find_easier(bench ? bench->options : NULL, first->options, repeat->options,
                           first->on_gpu);
}

/* A step stores its figures and events, and then its outcome. In a file that has lost that order,
 * a step that went wrong is the likeliest. A cluster's phases end with one outcome for all. */
static const struct outcome *step_at(const struct failure_site *site)
{
    const struct run *run = site->judged->run;
    const struct outcome *best = NULL;
    int best_score = -1;
    for (size_t i = 0; i < run->outcome_count; i++) {
        const struct outcome *o = &run->outcomes[i];
        if (!same_text(o->bench, site->bench) && strcmp(o->bench, CLUSTER_SUITE) != 0)
            continue;
        bool own = part_is_node(o->part) || same_text(o->part, site->part);
        int score = 4 * own + (i >= site->position ? 2 : o->status != OUTCOME_OK);
        if (score > best_score) {
            best = o;
            best_score = score;
        }
    }
    return best;
}

/* A rank or a switch has no record, and is tested with the node. */
static const char *tested_part(const struct failure_site *site)
{
    bool known = part_is_gpu(site->part) || run_find_part(site->judged->run, site->part);
    return known ? site->part : NODE_PART;
}

/* Whether its step relies on heat, and ended after another that loaded all GPUs together. */
static bool was_heated(const struct failure_site *site)
{
    const struct bench *bench = site->judged && site->bench ? bench_find(site->bench) : NULL;
    if (!bench || !bench->needs_heat)
        return false;
    const struct run *run = site->judged->run;
    const struct outcome *step = step_at(site);
    for (const struct outcome *o = run->outcomes; step && o < step; o++)
        if (o->step < step->step && outcome_concluded(step) && same_text(o->part, site->part) &&
            step_involved(run, o, site->part))
            return true;
    return false;
}

struct part_test *failure_tests(const struct failure_site *site, size_t *count)
{
    const struct run *run = site->judged->run;
    const char *part = tested_part(site);
    const struct outcome *step = step_at(site);
    struct part_test *tests = NULL;
    *count = 0;
    for (size_t i = 0; site->scope == REPEAT_LOAD && i < run->outcome_count; i++) {
        const struct outcome *o = &run->outcomes[i];
        const char *on = part_is_node(part) && o->part ? o->part : part;
        bool unplanned = !o->step && step && step->step; /* it only located the fault */
        if (is_load(o) && outcome_concluded(o) && !unplanned && step_tested(run, o, on) &&
            (on == part || part_is_gpu(on) || part_is_node(on)))
            *APPEND(tests, *count) = part_test_of(run, o, on);
    }
    if (site->scope == REPEAT_STEP)
        *APPEND(tests, *count) =
            step ? part_test_of(run, step, part)
                 : (struct part_test){.bench = site->bench ? site->bench : "", .part = part};
    else if (*count == 0)
        *APPEND(tests, *count) = (struct part_test){.part = part};
    tests->held_to |= site->scope == REPEAT_STEP ? site->held_to : 0;
    return tests;
}

struct failure_site draft_site(const struct finding_draft *draft)
{
    struct failure_site site = {draft->judged, draft->shown_by ? draft->shown_by : draft->bench,
                                draft->part,   draft->position,
                                draft->scope,  draft->held_to};
    if (site.scope == REPEAT_STEP && draft->grade == GRADE_FAIL &&
        (same_text(site.bench, WATCHER_BENCH) || was_heated(&site)))
        site.scope = REPEAT_LOAD;
    return site;
}
