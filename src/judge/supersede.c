/* Several runs of one node. A later run clears a failure only by putting the same part to a test
 * that is no easier. */
#include <string.h>

#include "base/alloc.h"
#include "judge/state.h"

/* Why a later step is no repeat, from the nearest miss on. */
enum shortfall { REPEATS, EASIER, LIGHTER, FEWER_GPUS, ALONE, UNORDERED, UNRELATED };

struct attempt {
    enum shortfall shortfall;
    const char *detail; /* the option, or the GPU that was left out */
};

static struct attempt try_step(const struct failure_site *site, const struct part_test *test,
                               const struct run *later, const struct outcome *step)
{
    /* A step that failed again on the same part speaks for it from then on. */
    bool ended = step->status == OUTCOME_OK ||
                 (outcome_concluded(step) && same_text(step->part, test->part));
    bool phase = !strcmp(test->bench, CLUSTER_SUITE) && !same_text(site->bench, CLUSTER_SUITE);
    if (strcmp(step->bench, test->bench) != 0 || !ended ||
        !(phase ? run_has_figure(later, site->bench, NULL) : step_tested(later, step, test->part)))
        return (struct attempt){.shortfall = UNRELATED};
    struct part_test repeat = part_test_of(later, step, test->part);
    const char *option = part_test_easier(test, &repeat);
    if (option)
        return (struct attempt){EASIER, option};
    if (test->held_to & ~repeat.held_to & HELD_TO_FULL_LOAD)
        return (struct attempt){.shortfall = LIGHTER};
    const struct run *run = site->judged->run;
    for (size_t i = 0; test->gpus && i < run->part_count; i++) {
        const char *gpu = run->parts[i].name;
        if (part_is_gpu(gpu) && !part_is_removed(gpu) && step_involved(run, test->step, gpu) &&
            !step_involved(later, step, gpu))
            return (struct attempt){FEWER_GPUS, gpu};
    }
    return (struct attempt){.shortfall = REPEATS};
}

static struct attempt try_run(const struct judge_state *t, const struct failure_site *site,
                              const struct part_test *test, const struct judged_run *later)
{
    struct attempt best = {.shortfall = UNRELATED};
    if (!test->bench && suite_tested(later, test->part))
        best.shortfall = REPEATS;
    for (size_t i = 0; test->bench && best.shortfall && i < later->run->outcome_count; i++) {
        struct attempt one = try_step(site, test, later->run, &later->run->outcomes[i]);
        best = one.shortfall < best.shortfall ? one : best;
    }
    if (best.shortfall == REPEATS && (test->held_to & HELD_TO_SIBLINGS) &&
        !siblings_were_compared(t, later, site->bench, site->part))
        best.shortfall = ALONE;
    if (best.shortfall != UNRELATED && !judged_run_follows(later, site->judged))
        best.shortfall = judged_run_is_dated(later) ? UNORDERED : UNRELATED;
    return best;
}

/* The nearest miss of the first test that is still open, among the runs `from` to `to`. */
static struct attempt try_runs(const struct judge_state *t, const struct failure_site *site,
                               const struct judged_run *from, const struct judged_run *to,
                               bool elsewhere)
{
    size_t count;
    struct part_test *tests = failure_tests(site, &count);
    struct attempt best = {.shortfall = judged_run_is_dated(site->judged) ? REPEATS : UNRELATED};
    for (size_t i = 0; i < count && best.shortfall == REPEATS; i++) {
        if (part_is_removed(tests[i].part) && !part_is_removed(site->part))
            continue;
        best.shortfall =
            elsewhere && history_has_pass(t, &tests[i], site->judged) ? REPEATS : UNRELATED;
        for (const struct judged_run *s = from; s < to && best.shortfall; s++) {
            struct attempt one = try_run(t, site, &tests[i], s);
            best = one.shortfall < best.shortfall ? one : best;
        }
    }
    free(tests);
    return best;
}

bool judge_part_left(const struct judge_state *t, const struct judged_run *judged, const char *part)
{
    return part_is_removed(part) &&
           (!judged_run_is_dated(judged) || judged_run_follows(t->inventory, judged));
}

bool failure_superseded(const struct judge_state *t, struct failure_site site)
{
    const struct judged_run *end = t->runs + t->run_count;
    return judge_part_left(t, site.judged, site.part) ||
           try_runs(t, &site, site.judged + 1, end, true).shortfall == REPEATS;
}

bool failure_repeated_in(const struct judge_state *t, struct failure_site site,
                         const struct judged_run *in)
{
    return try_runs(t, &site, in, in ? in + 1 : NULL, !in).shortfall == REPEATS;
}

char *failure_why_standing(const struct judge_state *t, struct failure_site site)
{
    const struct judged_run *end = t->runs + t->run_count;
    if (site.judged >= t->inventory || !judged_run_is_dated(site.judged))
        return NULL;
    struct attempt best = try_runs(t, &site, site.judged + 1, end, false);
    switch (best.shortfall) {
    case EASIER:
        return xformat("a later test may have been easier, by its --%s", best.detail);
    case LIGHTER:
        return xstrdup("a later test ran on the portable kernels, which load the chip less");
    case FEWER_GPUS:
        return xformat("a later test left out %s, which had shared the load", best.detail);
    case ALONE:
        return xstrdup("a later test had no sibling to compare it with");
    case UNORDERED:
        return xstrdup("a wrong clock leaves open whether its repeat came later");
    case REPEATS:
        return xstrdup("a later test gave no figure to hold to this limit");
    case UNRELATED:
        break;
    }
    return xstrdup(site.scope == REPEAT_STEP ? "no later run has repeated the test"
                                             : "no later run has repeated the load");
}
