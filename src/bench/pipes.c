/* Every execution unit of every SM: right bits, and work per clock. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "bench/bench.h"
#include "catalog/gpus.h"
#include "device/kernels/pipes.h"
#include "engine/pipes/rates.h"
#include "engine/pipes/run.h"
#include "measure/conditions.h"
#include "measure/measure.h"

/* In a shorter launch, starting and stopping cost more than the limits allow for. */
#define SHORTEST_JUDGED_S 1e-3

/* Of `length`, for a pipe that is not timed. */
#define UNTIMED_SHARE 0.0625

enum { INSTRUCTION_BEST, INSTRUCTION_MMA_SYNC };

struct options {
    unsigned pipes;
    int instruction;
    double length_s;
    int64_t launches, seed;
};

static const struct opt options[] = {
    {BENCH_OPTION("pipes", OPT_CHOICES, pipes), .fallback = "all", .choices = pipe_names,
     .help = "The units to test"},
    {BENCH_OPTION("instruction", OPT_CHOICE, instruction), .fallback = "best",
     .choices = (const char *const[]){"best", "mma.sync", NULL},
     .help = "How to drive the tensor units"},
    {BENCH_OPTION("length", OPT_SECONDS, length_s), .fallback = "4ms", .min = 1e-6, .max = 1,
     .effect = OPT_MORE_IS_HARDER, .help = "About how long one timed launch lasts"},
    {BENCH_OPTION("launches", OPT_INT, launches), .fallback = "3", .min = 1, .max = 1000,
     .effect = OPT_MORE_IS_HARDER, .help = "Timed launches of each pipe"},
    {BENCH_OPTION("seed", OPT_INT, seed), .fallback = "1", .help = "Chooses the data"},
    {0},
};

struct session {
    struct job *job;
    const struct options *options;
    const struct gpu_model *model; /* may be NULL */
    struct pipes_run run;
    struct pipes_result results[PIPE_COUNT];
    size_t measured;
    const char *unjudged; /* why speed limits do not apply, or NULL */
    json_object *context; /* may be NULL */
};

/* A unit this far behind the median is named. It is no limit: those are in data/limits. */
#define NAMED_BELOW 0.995

struct slowest {
    double share; /* of the median unit's speed */
    uint32_t unit;
    enum pipe_kind kind;
};

struct units {
    const char *rate, *per_clock;
    double scale;
};

static struct units units_of(enum pipe_kind kind)
{
    if (kind == PIPE_SHARED)
        return (struct units){"GB/s", "B/clock", 1e-9};
    if (kind == PIPE_INT32 || kind == PIPE_INT8 || kind == PIPE_SFU)
        return (struct units){"TOPS", "op/clock", 1e-12};
    return (struct units){"TFLOPS", "FLOP/clock", 1e-12};
}

static double rounded(double value, int decimals)
{
    return round(value * pow(10, decimals)) / pow(10, decimals);
}

static json_object *method(const struct session *s, const struct pipes_result *r)
{
    static const char *const plain[] = {"fma", "fma", "mad", "approx", "load-store"};
    static const char *const tensor[PIPES_PATH_COUNT] = {[PIPES_MMA_SYNC] = "mma.sync",
                                                         [PIPES_MMA_SYNC_M8] = "mma.sync.m8n8k4",
                                                         [PIPES_WGMMA] = "wgmma",
                                                         [PIPES_MFMA] = "mfma"};
    json_object *params = json_object_new_object();
    json_set_text(params, "instruction",
                  pipe_is_tensor(r->kind) ? tensor[r->path] : plain[r->kind]);
    json_set_text(params, "data", "random");
    json_set_integer(params, "seed", s->options->seed);
    json_set_integer(params, "rounds", r->rounds);
    return params;
}

static void report_rate(const struct session *s, struct pipes_result *r)
{
    const struct device_info *info = device_info(s->job->device);
    struct units units = units_of(r->kind);
    double scale = info->units * units.scale;

    uint64_t cycles = 0;
    for (int i = 0; i < info->units; i++)
        cycles = MAX(cycles, r->units[i].cycles);
    double counted_hz = (double)cycles / r->measurement.seconds.median;
    double top_hz = 1e6 * telemetry_read(s->job->telemetry, GAUGE_MAX_CLOCK_MHZ).value;
    double clock_hz = pipes_clock_hz(info, s->model, top_hz, counted_hz);
    json_object *stats = json_object_new_object();
    if (cycles)
        json_set_number(stats, "counted_mhz", round(counted_hz * 1e-6));

    char *digest = xformat("%016" PRIx64, r->digest);
    struct metric metric = {
        .name = pipe_names[r->kind],
        .unit = units.rate,
        .better = BETTER_HIGHER,
        .peak = pipes_limit(info, s->model, r->kind) * clock_hz * scale,
        /* The host's special functions depend on its C library. */
        .digest = r->kind == PIPE_SFU && !info->is_gpu ? NULL : digest,
        .note = pipes_untested(info, r->kind),
        .unjudged = s->unjudged,
        .params = method(s, r),
        .stats = stats,
        .context = json_object_get(s->context),
    };
    double work = pipes_round_work(info, r->kind, r->path) * r->rounds;
    measure_report(s->job, &r->measurement, work * scale, metric);
    free(digest);
}

static void report_verified(const struct session *s, struct pipes_result *r)
{
    const struct device_info *info = device_info(s->job->device);
    double rounds = (double)r->verified_rounds;
    json_object *params = json_object_new_object();
    json_set_integer(params, "seed", s->options->seed);
    json_set_integer(params, "rounds", r->rounds);
    char *name = xformat("verified.%s", pipe_names[r->kind]);
    char *digest = xformat("%016" PRIx64, r->digest);
    char *note = xformat("the GPU ran it on only %zu of %d SMs", r->reached, info->units);
    job_metric(s->job, (struct metric){.name = name,
                                       .value = pipes_round_work(info, r->kind, r->path) * rounds *
                                                info->units * 1e-9,
                                       .unit = "Gop",
                                       .digest = digest,
                                       .note = r->reached < (size_t)info->units ? note : NULL,
                                       .params = params});
    measure_discard(&r->measurement);
    free(name);
    free(digest);
    free(note);
}

static struct slowest report_per_clock(const struct session *s, const struct pipes_result *r)
{
    const struct device_info *info = device_info(s->job->device);
    size_t count = (size_t)info->units, last = 0;
    double work = pipes_round_work(info, r->kind, r->path) * r->rounds;
    double *rates = xcalloc(count, sizeof *rates);
    bool dense = r->units[count - 1].id == count - 1;
    json_object *stats = json_object_new_object();
    for (size_t i = 0; i < count; i++) {
        rates[i] = rounded(work / (double)r->units[i].cycles, 3);
        last = rates[i] < rates[last] ? i : last;
        json_object_array_add(json_ensure_array(stats, "per_unit"), json_number(rates[i]));
        if (!dense)
            json_object_array_add(json_ensure_array(stats, "unit_ids"),
                                  json_number(r->units[i].id));
    }
    struct stats summary = stats_summarise(rates, count);
    free(rates);
    json_set_number(stats, "min", summary.min);
    json_set_number(stats, "max", summary.max);

    struct slowest slowest = {summary.min / summary.median, r->units[last].id, r->kind};
    char *name = xformat("%s.per_clock", pipe_names[r->kind]);
    char *note = xformat("SM %" PRIu32 " is the slowest", slowest.unit);
    job_metric(s->job, (struct metric){.name = name,
                                       .value = summary.min,
                                       .unit = units_of(r->kind).per_clock,
                                       .better = BETTER_HIGHER,
                                       .peak = pipes_limit(info, s->model, r->kind),
                                       .note = slowest.share < NAMED_BELOW ? note : NULL,
                                       .unjudged = s->unjudged,
                                       .params = method(s, r),
                                       .stats = stats,
                                       .context = json_object_get(s->context)});
    free(name);
    free(note);
    return slowest;
}

static void report_slowest(const struct session *s, struct slowest slowest)
{
    char *note = xformat("SM %" PRIu32 ", in %s", slowest.unit, pipe_names[slowest.kind]);
    job_metric(s->job, (struct metric){.name = "slowest_sm",
                                       .value = rounded(100 * slowest.share, 2),
                                       .unit = "%",
                                       .better = BETTER_HIGHER,
                                       .note = slowest.share < NAMED_BELOW ? note : NULL,
                                       .context = json_object_get(s->context)});
    free(note);
}

static void report_figures(struct session *s)
{
    struct slowest slowest = {.share = INFINITY};
    for (struct pipes_result *r = s->results; r < s->results + s->measured; r++) {
        if (!pipe_is_timed(r->kind)) {
            report_verified(s, r);
            continue;
        }
        report_rate(s, r);
        if (r->units[0].cycles) {
            struct slowest here = report_per_clock(s, r);
            slowest = here.share < slowest.share ? here : slowest;
        }
    }
    if (isinf(slowest.share))
        return;
    job_metric(s->job, (struct metric){.name = "sms",
                                       .value = device_info(s->job->device)->units,
                                       .unit = "count",
                                       .better = BETTER_HIGHER,
                                       .nominal = s->model ? s->model->units : 0});
    if (!s->unjudged)
        report_slowest(s, slowest);
}

static const char *why_unjudged(const struct session *s)
{
    if (s->run.on_host)
        return "on the host this checks results, and is not tuned for speed";
    return s->options->length_s < SHORTEST_JUDGED_S ? "the launches were too short" : NULL;
}

static enum status test_pipe(struct session *s, enum pipe_kind kind, struct err *e)
{
    struct pipes_run *t = &s->run;
    if (pipes_run_check(t, kind, e) != ST_OK)
        return e->status;
    if (t->path == PIPES_NONE)
        return err_set(e, ST_UNAVAILABLE,
                       "this build has no %s kernel for %s: build it with CUDA 12.4 or newer",
                       pipe_names[kind], t->info->arch);
    double length_s = s->options->length_s * (pipe_is_timed(kind) ? 1 : UNTIMED_SHARE);
    uint32_t rounds = pipes_rounds(t->info, s->model, kind, t->path, length_s);
    if (pipes_run_measure(t, rounds, (int)s->options->launches, &s->results[s->measured], e) ==
        ST_OK)
        s->measured++;
    return e->status;
}

/* Goes on after wrong data, since which pipes are wrong is part of the diagnosis. */
static void test_pipes(struct session *s, struct err *e)
{
    struct job *job = s->job;
    for (enum pipe_kind kind = 0; kind < PIPE_COUNT; kind++) {
        if (!(s->options->pipes >> kind & 1) || !pipes_device_has(job->device, kind))
            continue;
        job_progress(job, (double)kind / PIPE_COUNT, pipe_names[kind]);
        struct err failure = {0};
        if (test_pipe(s, kind, &failure) == ST_OK)
            continue;
        if (!err_failed(e) || e->status == ST_UNAVAILABLE)
            *e = failure;
        if (failure.status != ST_WRONG_DATA && failure.status != ST_UNAVAILABLE)
            return;
    }
    if (s->measured == 0)
        err_set(e, ST_UNAVAILABLE, "%s has none of the chosen pipes", job->part->name);
}

static enum status run(struct job *job, const void *untyped, struct err *e)
{
    const struct options *o = untyped;
    struct session s = {.job = job, .options = o};
    s.model = job->part->pci_id ? catalog_gpu(job->part->pci_id, e) : NULL;
    bool mma_sync = o->instruction == INSTRUCTION_MMA_SYNC;
    struct conditions *conditions = conditions_begin(job->telemetry);
    if (pipes_run_open(&s.run, job, (uint64_t)o->seed, mma_sync, e) == ST_OK)
        test_pipes(&s, e);
    s.unjudged = why_unjudged(&s);
    s.context = conditions_end(conditions);
    report_figures(&s);

    json_object_put(s.context);
    for (size_t i = 0; i < s.measured; i++)
        free(s.results[i].units);
    pipes_run_close(&s.run);
    return e->status;
}

static double duration_s(const void *untyped)
{
    const struct options *o = untyped;
    /* An instruction other than the chip's fastest takes several times as long. */
    return 4 * __builtin_popcount(o->pipes) * (double)(o->launches + 1) * o->length_s;
}

const struct bench bench_pipes = {
    .name = "pipes",
    .summary = "Right results and work per clock, for each kind of unit in every SM",
    .options = options,
    .options_size = sizeof(struct options),
    .target = BENCH_ON_GPU,
    .company = BENCH_TOGETHER,
    .duration_s = duration_s,
    .run = run,
};
