/* A search for silent corruption: its options, and its exposure as figures. */
#include "engine/sdc/sdc.h"

#include "base/alloc.h"
#include "bench/bench.h"
#include "measure/conditions.h"

struct options {
    double seconds, length_s;
    const char *units;
    int64_t seed, replays;
};

static const struct opt options[] = {
    {BENCH_OPTION("seconds", OPT_SECONDS, seconds), .fallback = "10", .min = 1e-3,
     .max = 365 * 86400, .effect = OPT_MORE_IS_HARDER,
     .help = "How long to search; every test runs at least once"},
    {BENCH_OPTION("units", OPT_TEXT, units), .value_name = "LIST", .automatic = OPT_ALL,
     .help = "Only these: the names of pipes, and products such as gemm.bf16 or 'gemm.*'"},
    {BENCH_OPTION("seed", OPT_INT, seed), .fallback = "1", .max = 1e15,
     .help = "Of the first rotation; each later one takes the next seed"},
    {BENCH_OPTION("length", OPT_SECONDS, length_s), .fallback = "1ms", .min = 1e-6, .max = 0.02,
     .help = "About how long one launch of a pipe lasts; the products grow with it"},
    {BENCH_OPTION("replays", OPT_INT, replays), .fallback = "30", .max = 100,
     .effect = OPT_NO_EFFECT, .help = "How often to repeat the work that gave a mismatch"},
    {0},
};

static enum status validate(const void *values, struct err *e)
{
    return sdc_check_units(((const struct options *)values)->units, e);
}

static double duration_s(const void *values)
{
    return ((const struct options *)values)->seconds;
}

struct session {
    struct sdc sdc; /* first, so that the engine's state leads back here */
    const struct options *options;
    double power_limit_w;
    json_object *context; /* once it has ended; may be NULL */
};

/* Those that carried the load. Without the library, a GPU that needs it gets a lighter test. */
static const char *kernels_of(const struct session *s)
{
    const struct sdc_tests *t = &s->sdc.tests;
    const char *own = s->options->units ? NULL : gemm_path_names[GEMM_PORTABLE];
    for (const struct sdc_test *test = t->tests; test < t->tests + t->count; test++) {
        if (test->family == SDC_VENDOR)
            return gemm_library_names[GEMM_VENDOR];
        own = test->family == SDC_PRODUCT ? gemm_path_names[test->products.work.path] : own;
    }
    return own;
}

static json_object *method(const struct session *s)
{
    json_object *params = json_object_new_object();
    json_set_number(params, "seconds", s->options->seconds);
    json_set_text(params, "units", s->options->units ? s->options->units : OPT_ALL);
    json_set_number(params, "length", s->options->length_s);
    json_set_text(params, "kernels", kernels_of(s));
    return params;
}

static void report_unit(struct job *job, const struct sdc_tests *t, const struct sdc_test *first)
{
    double verified = 0;
    for (const struct sdc_test *test = t->tests; test < t->tests + t->count; test++) {
        if (strcmp(test->unit, first->unit) != 0)
            continue;
        if (test < first)
            return;
        verified += test->verified;
    }
    char *name = xformat("verified.%s", first->unit);
    bool bytes = first->family == SDC_PIPE && first->kind == PIPE_SHARED;
    job_metric(job, (struct metric){.name = name,
                                    .value = verified / 1e9,
                                    .unit = bytes ? "GB" : "G operations"});
    free(name);
}

static void report_sensors(struct job *job, const struct session *s)
{
    const struct sdc_exposure *x = &s->sdc.exposure;
    if (x->power_w.weight)
        job_metric(job,
                   (struct metric){.name = "power",
                                   .value = round(x->power_w.sum / x->power_w.weight),
                                   .unit = "W",
                                   .nominal = isfinite(s->power_limit_w) ? s->power_limit_w : 0,
                                   .note = "the mean outside the power steps",
                                   .params = method(s)});
    if (x->power_steps)
        job_metric(job, (struct metric){.name = "power_steps",
                                        .value = (double)x->power_steps,
                                        .unit = "count"});
    if (!x->temperature_c.weight)
        return;
    char *range =
        xformat("the mean; from %.0f to %.0f C", x->temperature_c.least, x->temperature_c.most);
    struct metric_stats extremes = NO_STATS;
    extremes.min = x->temperature_c.least;
    extremes.max = x->temperature_c.most;
    job_metric(job, (struct metric){.name = "temperature",
                                    .value = round(x->temperature_c.sum / x->temperature_c.weight),
                                    .unit = "C",
                                    .note = range,
                                    .params = method(s),
                                    .stats = record_add_stats(NULL, extremes)});
    free(range);
}

static void report(struct job *job, void *state)
{
    const struct session *s = state;
    const struct sdc_exposure *x = &s->sdc.exposure;
    const struct sdc_tests *t = &s->sdc.tests;
    double operations = 0;
    for (const struct sdc_test *test = t->tests; test < t->tests + t->count; test++)
        operations += test->family == SDC_PIPE && test->kind == PIPE_SHARED ? 0 : test->verified;
    job_metric(job, (struct metric){.name = "verified",
                                    .value = operations / 1e12,
                                    .unit = "T operations",
                                    .params = method(s),
                                    .context = json_object_get(s->context)});
    job_metric(job, (struct metric){
                        .name = "seconds", .value = round(x->seconds * 100) / 100, .unit = "s"});
    job_metric(
        job, (struct metric){.name = "rotations", .value = (double)x->rotations, .unit = "count"});
    if (x->unfinished)
        job_metric(job,
                   (struct metric){
                       .name = "unfinished",
                       .value = (double)x->unfinished,
                       .unit = "count",
                       .note = "launches missed an SM or gave up a wait, and are not counted"});
    if (job->together && x->trials)
        job_metric(job,
                   (struct metric){.name = "cross_checked",
                                   .value = floor(100 * (double)x->confirmed / (double)x->trials),
                                   .unit = "%",
                                   .note = "of the results were confirmed by another device"});
    report_sensors(job, s);
    for (int products = 1; products >= 0; products--)
        for (const struct sdc_test *test = t->tests; test < t->tests + t->count; test++)
            if ((test->family != SDC_PIPE) == products)
                report_unit(job, t, test);
}

static enum status run(struct job *job, const void *values, struct err *e)
{
    const struct options *o = values;
    struct session s = {.options = o,
                        .power_limit_w = telemetry_read(job->telemetry, GAUGE_POWER_LIMIT_W).value};
    struct sdc_request request = {o->units, o->length_s, (int)o->replays};
    if (sdc_open(&s.sdc, job, &request, e) == ST_OK) {
        s.sdc.report = report;
        struct conditions *conditions = conditions_begin(job->telemetry);
        sdc_run(&s.sdc, (uint64_t)o->seed, o->seconds, &(struct sdc_fault){0}, e);
        s.context = conditions_end(conditions);
        if (s.context) /* its samples mislead, and `power` has the true mean */
            json_object_object_del(s.context, "power_w");
        job_checkpoint(job, report, &s);
        json_object_put(s.context);
    }
    sdc_close(&s.sdc);
    return e->status;
}

const struct bench bench_sdc = {
    .name = "sdc",
    .summary = "A search for silent corruption: every number type and unit, hot, with new seeds",
    .options = options,
    .options_size = sizeof(struct options),
    .no_retest = true,
    .shared_load = true,
    .needs_heat = true,
    .narrow_with = (const char *const[]){"pipes", "memtest", NULL},
    .validate = validate,
    .duration_s = duration_s,
    .run = run,
};
