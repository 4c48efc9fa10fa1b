/* Several runs of one node. A later run clears a failure only by putting the same part to a test
 * that is no easier. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/options.h"
#include "judge/trial.h"

/* Below this, a step's length says more about starting up than about the fault. */
#define SLOW_FAULT_S 60

bool sitting_is_dated(const struct sitting *sitting)
{
    return !sitting_is(sitting, "import");
}

bool outcome_concluded(const struct outcome *outcome)
{
    return outcome->status != OUTCOME_SKIPPED && outcome->status != OUTCOME_ERROR;
}

void outcomes_index(struct trial *t)
{
    for (size_t s = 0; s < t->sitting_count; s++) {
        const struct run *run = t->sittings[s].run;
        for (size_t i = 0; i < run->outcome_count; i++)
            if (outcome_concluded(&run->outcomes[i]))
                index_set(&t->concluded, KEY(run->outcomes[i].bench), s);
    }
}

bool run_includes(const struct run *run, const char *gpu)
{
    const struct part *then = run_find_part(run, gpu);
    const char *devices = scalar_text(json_get(json_get(run->header, "partial"), "devices"));
    struct index_list chosen;
    if ((then && json_get(then->json, "hidden")) ||
        same_text(json_get_text(run->header, "backend"), "host"))
        return false;
    return !devices || (parse_index_list(devices, &chosen, &(struct err){0}) == ST_OK &&
                        index_list_has(&chosen, part_number(gpu)));
}

/* A failure of the whole node may lie with any GPU that took part. */
static bool repeats_on(const struct run *later, const struct run *earlier, const char *part)
{
    if (part_is_gpu(part))
        return run_includes(later, part);
    for (size_t i = 0; part_is_node(part) && i < earlier->part_count; i++) {
        const char *name = earlier->parts[i].name;
        if (part_is_gpu(name) && run_includes(earlier, name) && !run_includes(later, name))
            return false;
    }
    return true;
}

/* What the step took from each list of choices that it narrowed; NULL if that is not on record. */
static json_object *selection_of(const struct run *run, const struct outcome *outcome)
{
    json_object *plan = json_get(run->header, "plan");
    if (outcome->step <= 0 || (size_t)outcome->step > json_length(plan))
        return NULL;
    json_object *selection =
        json_get(json_object_array_get_idx(plan, (size_t)outcome->step - 1), "selection");
    return json_object_is_type(selection, json_type_object) ? selection : NULL;
}

static bool has_all(json_object *words, json_object *wanted)
{
    for (size_t i = 0; i < json_length(wanted); i++) {
        bool found = false;
        for (size_t j = 0; j < json_length(words); j++)
            found |= json_object_equal(json_object_array_get_idx(words, j),
                                       json_object_array_get_idx(wanted, i));
        if (!found)
            return false;
    }
    return json_length(wanted) > 0;
}

static bool is_no_easier(const struct run *later, const struct outcome *repeat,
                         const struct run *earlier, const struct outcome *bad)
{
    /* A fault at the very end of a burn must be cleared by a burn of the same length. */
    if (bad->status == OUTCOME_FAILED && bad->seconds > SLOW_FAULT_S &&
        repeat->seconds < 0.9 * bad->seconds)
        return false;
    json_object *now = selection_of(later, repeat), *then = selection_of(earlier, bad);
    if (!now || !then)
        return true;
    json_object_object_foreach (now, option, words) {
        if (!has_all(words, json_get(then, option)))
            return false;
    }
    return true;
}

/* `bad` is the step to be made good, or NULL for a fault that ended none. */
static bool is_repeated(const struct trial *t, const struct sitting *sitting, const char *bench,
                        const char *part, const struct outcome *bad)
{
    size_t newest = sitting_is_dated(sitting) ? index_get(&t->concluded, KEY(bench)) : INDEX_NONE;
    for (size_t s = newest; newest != INDEX_NONE && &t->sittings[s] > sitting; s--) {
        const struct run *later = t->sittings[s].run;
        for (size_t i = 0; sitting_is_dated(&t->sittings[s]) && i < later->outcome_count; i++) {
            const struct outcome *outcome = &later->outcomes[i];
            if (outcome_concluded(outcome) && same_text(outcome->bench, bench) &&
                (part_is_node(outcome->part) ? repeats_on(later, sitting->run, part)
                                             : same_text(outcome->part, part)) &&
                (!bad || is_no_easier(later, outcome, sitting->run, bad)))
                return true;
        }
    }
    return false;
}

bool trial_superseded(const struct trial *t, const struct sitting *sitting, const char *bench,
                      const char *part)
{
    bool repeated = is_repeated(t, sitting, bench, part, NULL);
    for (size_t i = 0; repeated && i < sitting->run->outcome_count; i++) {
        const struct outcome *outcome = &sitting->run->outcomes[i];
        if (outcome->status != OUTCOME_OK && same_text(outcome->bench, bench) &&
            (part_is_node(outcome->part) || same_text(outcome->part, part)))
            repeated = is_repeated(t, sitting, bench, part, outcome);
    }
    return repeated || trial_part_replaced(t, sitting, part);
}

bool metric_supersedes(const struct metric *later, const struct metric *earlier)
{
    static const char *const method[] = {"shape", "data", "load"};
    for (size_t i = 0; i < COUNT(method); i++) {
        json_object *now = json_get(later->params, method[i]);
        json_object *then = json_get(earlier->params, method[i]);
        if (now && then && !json_object_equal(now, then))
            return false;
    }
    return !(json_get_number(later->params, "seconds") <
             json_get_number(earlier->params, "seconds"));
}

/* Machines that are not yet named all call themselves "localhost". Taken for one node whose cards
 * were changed, the last of them would speak for all. */
void machines_judge(struct trial *t)
{
    for (const struct sitting *s = t->sittings; s < t->inventory; s++) {
        size_t known = 0, gone = 0;
        for (size_t i = 0; i < s->run->part_count; i++) {
            const struct part *part = &s->run->parts[i];
            known += part_is_gpu(part->name) && part->uuid;
            gone += part_is_gpu(part->name) && trial_part_replaced(t, s, part->name);
        }
        struct claim claim = {
            .grade = GRADE_INCOMPLETE,
            .check = "inventory",
            .cause = "two machines have one host name, or all the GPUs were replaced",
            .action = "give each machine a name of its own, or judge these runs apart",
            .repeat = "assay info",
        };
        if (gone > 1 && gone == known)
            trial_find(t, claim, "run %s has none of the GPUs of run %s", s->run->id,
                       t->inventory->run->id);
    }
}
