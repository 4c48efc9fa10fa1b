#include "engine/sdc/sdc.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/text.h"
#include "engine/sdc/fault.h"

#define CYCLE_S 3.0
#define CYCLE_LENGTHS 3000 /* at least, so that a cycle has several whole rotations */
#define STEPS_SHARE 0.1    /* of a cycle */
#define SHORTEST_WITH_STEPS_S 1.0
#define STEP_PERIOD_S 0.05
#define CHECKPOINT_EVERY_S 1.0
#define SENSOR_EVERY_S 0.02
/* The count of energy is renewed about ten times a second. */
#define ENERGY_LAG_S 0.2
#define SHORTEST_METERED_S 0.5
#define MOST_DIGESTS 4096 /* of a cycle, which has about a thousand trials */
#define PLACEMENT_TRIES 3
#define STALLS_FORGIVEN 2

struct search {
    struct sdc *sdc;
    struct sdc_fault *fault;
    double seconds;
    double start_s; /* moved on by the time spent waiting for others */
    double sensed_s, checkpoint_s;
    /* When to read the energy, and then when it was read; infinity outside a steady load. */
    double metered_from_s, energy_j;
    uint64_t enqueued, checked;
    uint64_t stalls;
    const char *stalled_unit; /* the latest, with its SM */
    uint32_t stalled_sm;

    uint64_t first_seed; /* of this cycle */
    size_t position;     /* trials since the cycle began */
    struct sdc_peer own;
};

static double elapsed_s(const struct search *s)
{
    return clock_now_s() - s->start_s;
}

static void add_reading(struct sdc_mean *mean, double value, double weight)
{
    if (!isfinite(value))
        return;
    mean->least = mean->weight ? fmin(mean->least, value) : value;
    mean->most = fmax(mean->most, value);
    mean->sum += value * weight;
    mean->weight += weight;
}

/* Power swings by half within a rotation, and its samples can fall in step with that. So the mean
 * comes from the energy. */
static void end_steady_load(struct search *s)
{
    double span_s = elapsed_s(s) - s->metered_from_s;
    if (span_s >= SHORTEST_METERED_S) {
        double used_j = telemetry_read(s->sdc->job->telemetry, GAUGE_ENERGY_J).value - s->energy_j;
        add_reading(&s->sdc->exposure.power_w, used_j > 0 ? used_j / span_s : NAN, span_s);
    }
    s->metered_from_s = INFINITY;
}

static void observe(struct search *s)
{
    struct sdc_exposure *x = &s->sdc->exposure;
    double now_s = x->seconds = elapsed_s(s), span_s = now_s - s->sensed_s;
    if (span_s < SENSOR_EVERY_S && s->sensed_s)
        return;
    s->sensed_s = now_s;
    struct telemetry *telemetry = s->sdc->job->telemetry;
    add_reading(&x->temperature_c, telemetry_read(telemetry, GAUGE_TEMPERATURE_C).value, span_s);
    if (now_s >= s->metered_from_s && isnan(s->energy_j)) {
        s->energy_j = telemetry_read(telemetry, GAUGE_ENERGY_J).value;
        s->metered_from_s = now_s;
    }
    if (s->sdc->report && now_s >= s->checkpoint_s) {
        job_checkpoint(s->sdc->job, s->sdc->report, s->sdc);
        s->checkpoint_s = now_s + CHECKPOINT_EVERY_S;
    }
    char text[64];
    snprintf(text, sizeof text, "%llu rotations verified", (unsigned long long)x->rotations);
    job_progress(s->sdc->job, fmin(now_s / s->seconds, 1), text);
}

static void check_oldest(struct search *s, struct err *e)
{
    struct sdc *sdc = s->sdc;
    struct sdc_trial *trial = &sdc->queued[s->checked++ % sdc->depth];
    struct sdc_test *test = trial->test;
    struct sdc_result result = sdc_trial_check(&sdc->tests, trial, e);
    if (result.wrong) {
        *s->fault = (struct sdc_fault){.seed = trial->seed, .found_s = elapsed_s(s)};
        sdc_report_wrong(sdc, test, &result, s->fault, e);
    }
    if (err_failed(e))
        return;
    test->verified += result.operations;
    sdc->exposure.trials++;
    bool unfinished = !result.operations && !test->unbuilt;
    sdc->exposure.unfinished += unfinished;
    test->unfinished_in_a_row = unfinished ? test->unfinished_in_a_row + 1 : 0;
    if (result.stalled) {
        s->stalls++;
        s->stalled_unit = test->unit;
        s->stalled_sm = result.stalled_sm;
    }
    sdc->exposure.rotations += s->position && test == &sdc->tests.tests[sdc->tests.count - 1];
    if (s->own.count < MOST_DIGESTS)
        s->own.digests[s->own.count++] = result.digest;
    observe(s);
}

static void drain(struct search *s, struct err *e)
{
    while (s->checked < s->enqueued && !err_failed(e))
        check_oldest(s, e);
}

static void submit(struct search *s, struct sdc_test *test, uint64_t seed, struct err *e)
{
    struct sdc_trial *trial = &s->sdc->queued[s->enqueued++ % s->sdc->depth];
    trial->test = test;
    trial->seed = seed;
    sdc_trial_enqueue(&s->sdc->tests, trial, e);
    if (s->enqueued - s->checked == s->sdc->depth)
        check_oldest(s, e);
}

/* The first launch of each pipe shows which instructions it takes, and so how long a round is. */
static void learn_paths(struct search *s, struct err *e)
{
    struct sdc_tests *t = &s->sdc->tests;
    for (struct sdc_test *test = t->tests; test < t->tests + t->count && !err_failed(e); test++)
        if (test->exact && test->path == PIPES_NONE)
            submit(s, test, s->first_seed, e);
    drain(s, e);
}

/* The rest ends by the time of day, so that all GPUs of a node take up their load together. */
static void step_power(struct search *s, struct err *e)
{
    end_steady_load(s);
    drain(s, e);
    clock_sleep_s(STEP_PERIOD_S - fmod(clock_unix_s(), STEP_PERIOD_S));
    s->sdc->exposure.power_steps++;
}

static const struct sdc_test *find_untested(const struct sdc_tests *t)
{
    for (const struct sdc_test *test = t->tests; test < t->tests + t->count; test++)
        if ((!test->verified || test->unfinished_in_a_row >= PLACEMENT_TRIES) && !test->unbuilt)
            return test;
    return NULL;
}

static void rotate(struct search *s, struct err *e)
{
    struct sdc_tests *t = &s->sdc->tests;
    size_t at = s->position++;
    submit(s, &t->tests[at % t->count], s->first_seed + at / t->count, e);
}

static void load(struct search *s, double cycle_s, double until_s, struct err *e)
{
    struct sdc_tests *t = &s->sdc->tests;
    bool steps = cycle_s >= SHORTEST_WITH_STEPS_S && part_is_gpu(s->sdc->job->part->name);
    s->position = s->own.count = 0;
    s->metered_from_s = elapsed_s(s) + ENERGY_LAG_S;
    s->energy_j = NAN;
    while (elapsed_s(s) < until_s && !err_failed(e)) {
        if (steps && elapsed_s(s) > until_s - STEPS_SHARE * cycle_s &&
            t->tests[s->position % t->count].heavy)
            step_power(s, e);
        rotate(s, e);
    }
    end_steady_load(s);
    drain(s, e);
    for (size_t most = s->position + PLACEMENT_TRIES * t->count;
         find_untested(t) && s->position < most && !err_failed(e); drain(s, e))
        do
            rotate(s, e);
        while (s->position % t->count && !err_failed(e));
}

/* Equal for devices that do the same work in the same way. */
static char *describe_work(const struct sdc *sdc)
{
    const struct device_info *info = sdc->tests.pipes.info;
    char *text = xformat("%s %s %s %d", info->name, text_or(sdc->job->part->pci_id, ""), info->arch,
                         info->units);
    for (size_t i = 0; i < sdc->tests.count; i++)
        text_append(&text, " %s", sdc->tests.tests[i].unit);
    return text;
}

static json_object *make_offer(const struct search *s, const char *work)
{
    json_object *offer = json_object_new_object();
    json_set_text(offer, "part", s->sdc->job->part->name);
    json_set_text(offer, "work", work);
    json_set_integer(offer, "rotations", (int64_t)CEIL_DIV(s->position, s->sdc->tests.count));
    json_object *digests = json_ensure_array(offer, "digests");
    for (size_t i = 0; i < s->own.count; i++)
        json_object_array_add(digests, json_object_new_uint64(s->own.digests[i]));
    return offer;
}

static struct sdc_peer read_offer(json_object *offer)
{
    struct sdc_peer peer = {.part = json_get_text(offer, "part")};
    json_array_foreach (digest, json_get(offer, "digests"))
        *APPEND(peer.digests, peer.count) = json_object_get_uint64(digest);
    return peer;
}

/* What the other devices told in one exchange. */
struct offers {
    json_object *all;
    struct sdc_peer *peers; /* those that do the same work */
    size_t count;
    uint64_t rotations; /* the most that any device began */
};

static struct offers exchange_offers(const struct search *s)
{
    char *work = describe_work(s->sdc);
    struct offers o = {.all = job_exchange(s->sdc->job, make_offer(s, work)),
                       .rotations = CEIL_DIV(s->position, s->sdc->tests.count)};
    json_array_foreach (offer, o.all) {
        o.rotations = MAX(o.rotations, json_object_get_uint64(json_get(offer, "rotations")));
        if (same_text(json_get_text(offer, "work"), work))
            *APPEND(o.peers, o.count) = read_offer(offer);
    }
    free(work);
    return o;
}

static void free_offers(struct offers *o)
{
    while (o->count)
        free(o->peers[--o->count].digests);
    free(o->peers);
    json_object_put(o->all);
}

/* Slower devices do the trials on which faster ones differ, so that all have a vote. Every device
 * takes part in the exchange, whatever its model has found. */
static void catch_up(struct search *s, struct offers *o, struct err *e)
{
    size_t disputed = sdc_disputed_trials(&s->own, o->peers, o->count);
    while (s->position < disputed && !err_failed(e))
        rotate(s, e);
    drain(s, e);
    if (err_failed(e))
        return;
    if (!disputed) {
        json_object_put(job_exchange(s->sdc->job, json_object_new_object()));
        return;
    }
    uint64_t rotations = o->rotations;
    free_offers(o);
    *o = exchange_offers(s);
    o->rotations = rotations;
}

/* All begin the next cycle with the first seed that none has used. */
static void compare_with_peers(struct search *s, struct err *e)
{
    struct sdc *sdc = s->sdc;
    double found_s = elapsed_s(s);
    size_t tests = sdc->tests.count;
    struct offers o = exchange_offers(s);
    catch_up(s, &o, e);
    if (!err_failed(e)) {
        struct sdc_dispute dispute = sdc_find_dispute(&s->own, o.peers, o.count);
        sdc->exposure.confirmed += dispute.compared;
        struct sdc_disagreement d = {&sdc->tests.tests[dispute.trial % tests], dispute, &s->own,
                                     o.peers, o.count};
        struct sdc_fault fault = {.seed = s->first_seed + dispute.trial / tests,
                                  .found_s = found_s};
        sdc_settle(sdc, dispute.found ? &d : NULL, &fault, e);
        if (fault.unit)
            *s->fault = fault;
    }
    s->first_seed += o.rotations;
    s->start_s = clock_now_s() - found_s;
    free_offers(&o);
}

static void require_every_test(const struct search *s, struct err *e)
{
    const struct sdc_tests *t = &s->sdc->tests;
    if (s->stalls > STALLS_FORGIVEN)
        err_set(e, ST_SYSTEM,
                "%" PRIu64 " launches gave up a wait, the last of %s on SM %" PRIu32
                "; unless the device is shared, it loses copies or arrivals at barriers",
                s->stalls, s->stalled_unit, s->stalled_sm);
    const struct sdc_test *untested = find_untested(t);
    if (untested)
        err_set(e, ST_SYSTEM, "%s %s to its end on every SM; is the device shared?", untested->unit,
                untested->verified ? "no longer ran" : "never ran");
    for (const struct sdc_test *test = t->tests; test < t->tests + t->count; test++)
        if (test->unbuilt)
            err_set(e, ST_UNAVAILABLE,
                    "this build has no %s kernel for %s: build it with CUDA 12.4 or newer",
                    test->unit, t->pipes.info->arch);
}

enum status sdc_run(struct sdc *sdc, uint64_t seed, double seconds, struct sdc_fault *fault,
                    struct err *e)
{
    *fault = (struct sdc_fault){0};
    if (err_failed(e) || !sdc->tests.count)
        return e->status;
    sdc->exposure = (struct sdc_exposure){0};
    for (size_t i = 0; i < sdc->tests.count; i++)
        sdc->tests.tests[i].verified = 0;
    json_object_put(job_exchange(sdc->job, json_object_new_object()));
    struct search s = {.sdc = sdc,
                       .fault = fault,
                       .seconds = seconds,
                       .start_s = clock_now_s(),
                       .metered_from_s = INFINITY,
                       .first_seed = seed,
                       .own.digests = xcalloc(MOST_DIGESTS, sizeof(uint64_t))};
    learn_paths(&s, e);
    uint64_t cycles =
        (uint64_t)ceil(seconds / fmax(CYCLE_S, CYCLE_LENGTHS * sdc->request.length_s));
    double cycle_s = seconds / (double)cycles;
    for (uint64_t cycle = 1; cycle <= cycles && !err_failed(e); cycle++) {
        load(&s, cycle_s, (double)cycle * cycle_s, e);
        if (!err_failed(e))
            compare_with_peers(&s, e);
    }
    free(s.own.digests);
    require_every_test(&s, e);
    return e->status;
}

enum status sdc_open(struct sdc *sdc, struct job *job, const struct sdc_request *request,
                     struct err *e)
{
    *sdc = (struct sdc){.job = job, .request = *request};
    if (sdc_tests_open(&sdc->tests, job, request->units, request->length_s, e) != ST_OK)
        return e->status;
    /* No test is queued twice at a time, since the library's products keep one count of errors. */
    sdc->depth = sdc->tests.pipes.info->is_gpu ? MIN(sdc->tests.count, SDC_MOST_QUEUED) : 1;
    char *results =
        device_alloc(job->device, MEMORY_PINNED, sdc->depth * sdc->tests.result_bytes, e);
    for (size_t i = 0; i < sdc->depth && !err_failed(e); i++)
        sdc->queued[i] = (struct sdc_trial){.result = results + i * sdc->tests.result_bytes,
                                            .start = stamp_create(job->device, e),
                                            .stop = stamp_create(job->device, e)};
    return e->status;
}

void sdc_close(struct sdc *sdc)
{
    sdc_tests_close(&sdc->tests);
}
