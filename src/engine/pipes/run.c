#include "engine/pipes/run.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "engine/pipes/compare.h"
#include "engine/pipes/rates.h"
#include "kernels/pipes_block.h"

enum { PLACEMENT_TRIES = 3, WARM_UP_DIVISOR = 8 };

static const char *unit_word(const struct pipes_run *run)
{
    return run->on_host ? "thread" : "SM";
}

void pipes_args_seed(struct pipes_args *args, uint64_t seed)
{
    args->seed = seed;
    args->factors = pipes_choose_factors(seed);
}

bool pipes_host_knows(const struct device_info *info, enum pipe_kind kind)
{
    /* A GPU's special functions are approximations whose bits are not documented. */
    return kind != PIPE_SFU || !info->is_gpu;
}

enum status pipes_run_open(struct pipes_run *t, struct job *job, uint64_t seed, bool mma_sync,
                           struct err *e)
{
    struct device *device = job->device;
    const struct device_info *info = device_info(device);
    *t = (struct pipes_run){.job = job, .info = info, .units = (size_t)info->units};
    t->on_host = strcmp(info->backend, "host") == 0;
    t->args = (struct pipes_args){
        .reports = device_alloc(device, MEMORY_DEVICE, t->units * sizeof *t->reports, e),
        .shared_bytes = pipes_shared_bytes(info),
        .mma_sync = mma_sync,
        .scratch = info->is_gpu
                       ? device_alloc(device, MEMORY_DEVICE, t->units * PIPES_SCRATCH_BYTES, e)
                       : NULL,
    };
    pipes_args_seed(&t->args, seed);
    t->args.arrived = device_alloc(device, MEMORY_DEVICE, sizeof *t->args.arrived, e);
    t->queue = queue_create(device, e);
    t->start = stamp_create(device, e);
    t->stop = stamp_create(device, e);
    t->reports = xcalloc(t->units, sizeof *t->reports);
    return e->status;
}

void pipes_run_close(struct pipes_run *t)
{
    free(t->reports);
    free(t->reached);
}

void pipes_prepare(struct queue *queue, const struct pipes_args *args, struct err *e)
{
    size_t units = (size_t)device_info(queue_device(queue))->units;
    queue_set(queue, args->reports, PIPES_UNWRITTEN, units * sizeof *args->reports, e);
    queue_set(queue, args->arrived, 0, sizeof *args->arrived, e);
}

static double launch_once(struct pipes_run *t, struct err *e)
{
    size_t bytes = t->units * sizeof *t->reports;
    pipes_prepare(t->queue, &t->args, e);
    queue_stamp(t->queue, t->start, e);
    pipes_enqueue(t->queue, &t->args, t->path, e);
    queue_stamp(t->queue, t->stop, e);
    queue_read(t->queue, t->reports, t->args.reports, bytes, e);
    return stamp_elapsed_s(t->start, t->stop, e);
}

static void note_reached(struct pipes_run *t)
{
    for (size_t i = 0; i < t->units; i++) {
        size_t at = 0;
        while (at < t->reached_count && t->reached[at] != t->reports[i].unit)
            at++;
        if (at == t->reached_count)
            *APPEND(t->reached, t->reached_count) = t->reports[i].unit;
    }
}

/* Returns the seconds of a launch that had one block on each unit. Clusters go only where the GPU
 * has room for both of their blocks, so they need not. */
static double launch_everywhere(struct pipes_run *t, struct err *e)
{
    size_t reached = 0;
    const struct pipes_report *stalled = NULL;
    for (int attempt = 0; attempt < PLACEMENT_TRIES; attempt++) {
        double seconds = launch_once(t, e);
        if (err_failed(e))
            return 0;
        size_t silent = 0;
        for (size_t i = 0; i < t->units; i++)
            silent += t->reports[i].path >= PIPES_PATH_COUNT;
        if (silent) {
            job_mismatch(t->job, NULL, e, "%zu of %zu %ss left no %s result", silent, t->units,
                         unit_word(t), pipe_names[t->args.kind]);
            return 0;
        }
        pipes_sort(t->reports, t->units);
        t->path = t->reports[0].path;
        reached = pipes_distinct_units(t->reports, t->units);
        stalled = pipes_stalled(t->reports, t->units);
        if (!stalled && (reached == t->units || t->args.kind == PIPE_CLUSTER)) {
            note_reached(t);
            return seconds;
        }
    }
    if (stalled)
        err_set(e, ST_SYSTEM,
                "%s gave up a wait on SM %" PRIu32 ", so it is untested; is the device shared?",
                pipe_names[t->args.kind], stalled->unit);
    else
        err_set(e, ST_SYSTEM,
                "%s ran on only %zu of %zu %ss, so the rest are untested; is the device shared?",
                pipe_names[t->args.kind], reached, t->units, unit_word(t));
    return 0;
}

static void expect_from_host(struct pipes_run *t)
{
    memset(t->expected, PIPES_UNWRITTEN, sizeof t->expected);
    pipes_compute(&t->args, t->path, pipes_words(t->info, t->args.kind), t->expected);
    t->witness = "the host's exact result";
}

static json_object *new_detail(const struct pipes_run *t)
{
    json_object *detail = json_object_new_object();
    json_set_text(detail, "pipe", pipe_names[t->args.kind]);
    json_set_integer(detail, "seed", (int64_t)t->args.seed);
    return detail;
}

static void report_difference(struct pipes_run *t, struct pipes_difference wrong, struct err *e)
{
    const struct pipes_report *first = &t->reports[wrong.report];
    const char *name = pipe_names[t->args.kind], *unit = unit_word(t);
    json_object *detail = new_detail(t);
    json_set_integer(detail, "thread", wrong.thread);
    json_set_format(detail, "expected", "0x%08" PRIx32, t->expected[wrong.thread]);
    json_set_format(detail, "found", "0x%08" PRIx32, first->words[wrong.thread]);
    json_set_integer(detail, "count", (int64_t)wrong.words);
    if (wrong.reports == t->units && t->units > 1) {
        job_mismatch(t->job, detail, e, "the %s results of all %zu %ss differ from %s", name,
                     t->units, unit, t->witness);
        return;
    }
    json_set_integer(detail, "sm", first->unit);
    json_object *all = json_ensure_array(detail, "sms");
    for (size_t i = 0; i < t->units; i++)
        if (pipes_compare(&t->reports[i], 1, t->expected).reports)
            json_object_array_add(all, json_object_new_int64(t->reports[i].unit));
    if (wrong.reports == 1 && t->args.kind == PIPE_CLUSTER &&
        wrong.thread >= PIPES_CLUSTER_THREADS) {
        json_set_integer(detail, "partner", first->partner);
        job_mismatch(t->job, detail, e,
                     "what SM %" PRIu32 " received from SM %u in their cluster differs from %s",
                     first->unit, first->partner, t->witness);
    } else if (wrong.reports == 1)
        job_mismatch(t->job, detail, e, "the %s result of %s %" PRIu32 " differs from %s", name,
                     unit, first->unit, t->witness);
    else
        job_mismatch(t->job, detail, e,
                     "the %s results of %s %" PRIu32 " and %zu more differ from %s", name, unit,
                     first->unit, wrong.reports - 1, t->witness);
}

static enum status verify(struct pipes_run *t, struct err *e)
{
    if (err_failed(e))
        return e->status;
    if (!t->witness && !pipes_majority(t->reports, t->units, t->expected))
        return job_mismatch(t->job, new_detail(t), e,
                            "no %s result is shared by most of the %zu %ss",
                            pipe_names[t->args.kind], t->units, unit_word(t));
    t->witness = t->witness ? t->witness : "what most SMs gave";
    pipes_excuse_partners(t->args.kind, t->reports, t->units, t->expected);
    struct pipes_difference wrong = pipes_compare(t->reports, t->units, t->expected);
    if (wrong.reports)
        report_difference(t, wrong, e);
    t->verified_rounds += t->args.rounds;
    return e->status;
}

enum status pipes_run_check(struct pipes_run *t, enum pipe_kind kind, struct err *e)
{
    t->args.kind = kind;
    t->args.rounds = PIPES_EXACT_ROUNDS;
    t->args.exact = true;
    t->reached_count = t->verified_rounds = 0;
    t->witness = NULL;
    launch_everywhere(t, e);
    if (err_failed(e) || t->path == PIPES_NONE)
        return e->status;
    if (pipes_host_knows(t->info, kind))
        expect_from_host(t);
    return verify(t, e);
}

/* The first is a short one, to warm up. */
static double timed_launch(void *state, struct err *e)
{
    struct pipes_run *t = state;
    /* One or two threads make no majority, and their work is small enough to repeat. */
    if (!t->witness && !t->info->is_gpu)
        expect_from_host(t);
    double seconds = launch_everywhere(t, e);
    if (verify(t, e) != ST_OK)
        return seconds;
    if (t->args.rounds < t->timed_rounds) {
        t->args.rounds = t->timed_rounds;
        t->witness = NULL;
        return seconds;
    }
    for (size_t i = 0; i < t->units; i++)
        t->timed[i] = (struct pipes_unit_result){t->reports[i].unit,
                                                 MIN(t->timed[i].cycles, t->reports[i].cycles)};
    return seconds;
}

enum status pipes_run_measure(struct pipes_run *t, uint32_t rounds, int launches,
                              struct pipes_result *out, struct err *e)
{
    t->timed_rounds = rounds;
    t->args.rounds = (rounds - 1) / WARM_UP_DIVISOR + 1;
    t->args.exact = false;
    t->witness = NULL;
    t->timed = xcalloc(t->units, sizeof *t->timed);
    for (size_t i = 0; i < t->units; i++)
        t->timed[i].cycles = UINT64_MAX;

    /* Reading the card's counters takes as long as these launches, so the caller does it once. */
    struct job unwatched = *t->job;
    unwatched.telemetry = NULL;
    struct measure_plan plan = {
        .sample = timed_launch, .state = t, .min_samples = launches, .steady = INFINITY};
    struct pipes_result result = {
        .kind = t->args.kind, .path = t->path, .rounds = rounds, .units = t->timed};
    if (measure(&unwatched, &plan, &result.measurement, e) != ST_OK) {
        free(t->timed);
        return e->status;
    }
    for (size_t i = 0; i < COUNT(t->expected); i++)
        result.digest = mix64(result.digest + t->expected[i]);
    result.verified_rounds = t->verified_rounds;
    result.reached = t->reached_count;
    *out = result;
    return ST_OK;
}

bool pipes_device_has(struct device *device, enum pipe_kind kind)
{
    if (!pipe_is_tensor(kind))
        return pipes_has_unit(device, kind);
    return device_info(device)->is_gpu && device_has_dtype(device, pipes_dtype(kind));
}
