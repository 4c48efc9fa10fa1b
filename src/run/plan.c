#include "run/plan.h"

#include <string.h>

#include "base/alloc.h"
#include "base/text.h"

bool part_is(const struct part *part, const char *kind)
{
    return same_text(part->kind, kind);
}

const char *part_digits(const struct part *part)
{
    return part->name + strcspn(part->name, "0123456789");
}

static const char *or_environment(const char *given, const char *variable)
{
    return given ? given : text_or(getenv(variable), NULL);
}

const char *plan_backend(const struct run_request *request, struct err *e)
{
    static const char *const names[] = {"auto", "cuda", "hip", "host"};
    const char *wanted = or_environment(request->backend, "ASSAY_BACKEND");
    for (size_t i = 0; i < COUNT(names); i++)
        if (!wanted || !strcasecmp(wanted, names[i]))
            return names[i];
    err_set(e, ST_INPUT, "%s: expected auto, cuda, hip or host, not '%s'",
            request->backend ? "--backend" : "ASSAY_BACKEND", wanted);
    return NULL;
}

static bool runs_on_host(const struct step *step)
{
    return step->on_host || step->bench->target == BENCH_ON_HOST || step->bench->no_devices;
}

static bool wants_gpus(const struct suite *suite)
{
    for (size_t i = 0; i < suite->step_count; i++)
        if (!suite->steps[i].watches && !runs_on_host(&suite->steps[i]))
            return true;
    return false;
}

static const char *device_kind(const struct plan *plan)
{
    return plan->on_host ? "numa" : "gpu";
}

static void choose_one(struct plan *plan, int number, struct err *e)
{
    for (size_t i = 0; i < plan->part_count; i++) {
        const struct part *part = &plan->parts[i];
        if (part_is(part, device_kind(plan)) && part_number(part->name) == number) {
            *APPEND(plan->chosen, plan->chosen_count) = part;
            return;
        }
    }
    err_set(e, ST_INPUT, "this node has no %s%d; 'assay info' lists its parts", device_kind(plan),
            number);
}

static void choose_all(struct plan *plan)
{
    for (size_t i = 0; i < plan->part_count; i++) {
        const struct part *part = &plan->parts[i];
        if (part_is(part, device_kind(plan)) && !part->state.hidden && !part->state.missing)
            *APPEND(plan->chosen, plan->chosen_count) = part;
    }
}

enum status plan_choose(struct plan *plan, bool all, struct err *e)
{
    struct index_list list = {0};
    if (all || !plan->devices)
        choose_all(plan);
    else
        parse_index_list(plan->devices, &list, e);
    for (size_t i = 0; i < list.count && !err_failed(e); i++)
        choose_one(plan, list.items[i], e);
    if (plan->chosen_count && plan->chosen[0]->backend)
        plan->backend = plan->chosen[0]->backend;
    return e->status;
}

char *plan_obstacle(const struct plan *plan, const struct part *part)
{
    const char *why = part->state.missing;
    if (why || (why = part->state.unusable))
        return xstrdup(why);
    if (!plan->request->force && (why = part->state.busy))
        return xformat("busy: %s; --force uses it anyway", why);
    return NULL;
}

const char *plan_absent(const struct plan *plan, const struct step *step, const struct part *part,
                        const struct part *const *devices, size_t count)
{
    struct job job = {.bench = step->bench->name,
                      .part = part,
                      .parts = plan->parts,
                      .part_count = plan->part_count,
                      .chosen = devices,
                      .chosen_count = count,
                      .is_rank = plan->request->is_rank,
                      .share_gpu = plan->request->share_gpu,
                      .optional = step->optional};
    return step->bench->absent ? step->bench->absent(&job) : NULL;
}

static void add_part(struct plan_stage *stage, const struct part *part)
{
    for (size_t i = 0; i < stage->part_count; i++)
        if (stage->parts[i] == part)
            return;
    *APPEND(stage->parts, stage->part_count) = part;
}

static void find_parts(const struct plan *plan, struct plan_stage *stage)
{
    if (stage->step->bench->target == BENCH_ON_NODE) {
        add_part(stage, plan->host);
    } else if (runs_on_host(stage->step) && !plan->on_host) {
        for (size_t i = 0; i < plan->part_count; i++)
            if (part_is(&plan->parts[i], "numa"))
                add_part(stage, &plan->parts[i]);
    } else {
        for (size_t i = 0; i < plan->chosen_count; i++)
            add_part(stage, plan->chosen[i]);
    }
}

static const char *why_no_device(const struct plan *plan, const struct step *step)
{
    const char *problem = json_get_text(plan->inventory, "problem");
    const char *unusable = plan->host->state.unusable;
    if (unusable && (plan->on_host || runs_on_host(step)))
        return unusable;
    if (problem)
        return problem;
    if (json_get_bool(plan->inventory, "gpu_node"))
        return "every GPU is hidden from this process, or does not answer";
    return "no GPU was found (--backend host runs it on the CPU)";
}

static void enter(struct plan *plan, struct plan_stage *stage)
{
    stage->first = (int)json_length(plan->entries) + 1;
    for (size_t i = 0; i < stage->part_count; i++) {
        json_object *entry = json_object_new_object();
        json_set_text(entry, "bench", stage->step->bench->name);
        json_set_text(entry, "part", stage->parts[i]->name);
        json_set(entry, "options", json_object_get(stage->step->options));
        json_set(entry, "selection", step_selection(stage->step));
        json_object_array_add(plan->entries, entry);
    }
}

static void leave_out(struct plan *plan, const struct step *step, const char *name,
                      const char *reason)
{
    json_object *entry = json_object_new_object();
    json_set_text(entry, "bench", step->bench->name);
    json_set_text(entry, "case", name);
    json_set_text(entry, "reason", reason);
    json_object_array_add(plan->not_planned, entry);
}

static void leave_out_case(struct plan *plan, struct plan_stage *stage)
{
    const struct step *step = stage->step;
    if (!step->optional || step->on_host || !step->bench->absent_case)
        return;
    struct job job = {.chosen = plan->chosen, .chosen_count = plan->chosen_count};
    void *values = step_values(step, &(struct err){0});
    const char *name, *reason = values ? step->bench->absent_case(&job, values, &name) : NULL;
    if (reason) {
        stage->left_out = name;
        leave_out(plan, step, name, reason);
    }
    free(values);
}

const char *plan_left_out(const struct plan *plan, const struct step *step)
{
    for (size_t i = 0; i < plan->stage_count; i++)
        if (plan->stages[i].step == step)
            return plan->stages[i].left_out;
    return NULL;
}

/* A benchmark that was asked for by name is never quietly left out: it is skipped. */
static void plan_step(struct plan *plan, const struct step *step, bool lost)
{
    struct plan_stage stage = {.step = step};
    find_parts(plan, &stage);
    if ((lost && !step->bench->no_devices) || !stage.part_count) {
        stage.skip = why_no_device(plan, step);
        add_part(&stage, plan->host);
    } else {
        stage.skip = plan_absent(plan, step, stage.parts[0], plan->chosen, plan->chosen_count);
        bool named = plan->request->steps || list_has(plan->request->only, step->bench->name);
        if (stage.skip && !named) {
            leave_out(plan, step, NULL, stage.skip);
            free(stage.parts);
            return;
        }
        if (!named)
            leave_out_case(plan, &stage);
    }
    enter(plan, &stage);
    *APPEND(plan->stages, plan->stage_count) = stage;
}

enum status plan_begin(const struct run_request *request, json_object *inventory, struct plan *out,
                       struct err *e)
{
    *out = (struct plan){.request = request,
                         .inventory = inventory,
                         .backend = plan_backend(request, e),
                         .devices = or_environment(request->devices, "ASSAY_DEVICES")};
    out->on_host = same_text(out->backend, "host");
    json_array_foreach (part, json_get(inventory, "parts"))
        record_to_part(part, APPEND(out->parts, out->part_count), e);
    for (size_t i = 0; i < out->part_count; i++)
        if (part_is(&out->parts[i], "host"))
            out->host = &out->parts[i];
    return out->host ? e->status : err_set(e, ST_SYSTEM, "the inventory lacks the host");
}

enum status plan_make(const struct run_request *request, const struct suite *suite,
                      json_object *inventory, bool lost, struct plan *out, struct err *e)
{
    if (plan_begin(request, inventory, out, e) != ST_OK)
        return e->status;
    out->entries = json_object_new_array();
    out->not_planned = json_object_new_array();
    const char *unusable = out->host->state.unusable;
    if (unusable && or_environment(NULL, "ASSAY_HOST_DEVICES"))
        return err_set(e, ST_INPUT, "%s", unusable); /* the host cannot be cut as asked */
    out->on_host |= !wants_gpus(suite);
    plan_choose(out, lost, e);
    for (size_t i = 0; i < out->chosen_count; i++) {
        const char *hidden = out->chosen[i]->state.hidden;
        if (hidden)
            err_set(e, ST_INPUT, "%s is hidden from this process: %s", out->chosen[i]->name,
                    hidden);
    }
    if (err_failed(e))
        return err_prefix(e, "%s", request->devices ? "--devices" : "ASSAY_DEVICES");

    for (size_t i = 0; i < suite->step_count; i++) {
        const struct step *step = &suite->steps[i];
        if (!step->watches) {
            plan_step(out, step, lost);
        } else if (!out->on_host && out->chosen_count) {
            out->watcher.step = step;
            add_part(&out->watcher, out->host);
            enter(out, &out->watcher);
        }
    }
    return ST_OK;
}

void plan_free(struct plan *plan)
{
    for (size_t i = 0; i < plan->stage_count; i++)
        free(plan->stages[i].parts);
    free(plan->stages);
    free(plan->watcher.parts);
    free(plan->chosen);
    free(plan->parts);
    json_object_put(plan->entries);
    json_object_put(plan->not_planned);
}

char *plan_repeat(const struct plan *plan, const struct step *step, const struct part *part)
{
    char *command = step_command(step->watches ? &(struct step){.bench = step->bench} : step);
    bool whole_node = part == plan->host;
    bool together = whole_node || step->bench->shared_load;
    bool on_host = whole_node ? plan->on_host || step->on_host : part_is(part, "numa");
    if (on_host && step->bench->target != BENCH_ON_HOST && !step->bench->no_devices)
        command_add_option(&command, "backend", "host");
    if (!step->bench->no_devices)
        command_add_option(&command, "devices", together ? plan->devices : part_digits(part));
    command_add_option(&command, "limits", plan->request->limits);
    command_add_option(&command, "lib-dir", plan->request->lib_dir);
    return command;
}
