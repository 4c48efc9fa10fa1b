#include "engine/burn/burn.h"

#include <math.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/units.h"
#include "engine/burn/products.h"
#include "engine/gemm/timing.h"
#include "engine/stream/stream.h"
#include "measure/conditions.h"

/* What the sensors say of a burn: the power that it reached, and whether the card stayed cool. */

struct burn_heat {
    struct telemetry *telemetry;
    double seconds;
    double power_limit_w;
    double ramp_s; /* until 97% of the limit was first drawn; NaN if never */
    bool late;     /* the last half has begun */
    struct conditions *conditions;
    double quarter_sum_c[2], quarter_count[2]; /* temperatures of the last two quarters */
};

#define AT_THE_LIMIT 0.97
#define STILL_RISING_C 0.75 /* from the third quarter's mean to the fourth's */

static void heat_begin(struct burn_heat *heat, struct telemetry *telemetry, double seconds)
{
    *heat = (struct burn_heat){.telemetry = telemetry,
                               .seconds = seconds,
                               .power_limit_w = telemetry_counters(telemetry).power_limit_w,
                               .ramp_s = NAN};
}

/* Returns the temperature. */
static double heat_observe(struct burn_heat *heat, double elapsed_s)
{
    struct sensors now = telemetry_sensors(heat->telemetry);
    if (isnan(heat->ramp_s) && now.power_w >= AT_THE_LIMIT * heat->power_limit_w)
        heat->ramp_s = elapsed_s;
    if (!heat->late && elapsed_s >= heat->seconds / 2) {
        heat->late = true;
        heat->conditions = conditions_begin(heat->telemetry);
    }
    if (heat->late && isfinite(now.temperature_c)) {
        int quarter = elapsed_s >= heat->seconds * 3 / 4;
        heat->quarter_sum_c[quarter] += now.temperature_c;
        heat->quarter_count[quarter]++;
    }
    return now.temperature_c;
}

/* The conditions of the last half, for the caller to own; NULL without telemetry. */
static json_object *heat_end(struct burn_heat *heat)
{
    json_object *context = conditions_end(heat->conditions);
    heat->conditions = NULL;
    return context;
}

/* The percentage of the time under the worse of two reasons; NaN if reasons could not be read. */
static double throttled(json_object *context, enum throttle one, enum throttle other)
{
    json_object *shares = json_get(context, "throttle");
    double share = fmax(json_get_number(shares, throttle_names[one]),
                        json_get_number(shares, throttle_names[other]));
    return shares ? round(1e4 * fmax(share, 0)) / 100 : NAN;
}

static void report_reading(struct job *job, struct metric metric, json_object *params,
                           json_object *context)
{
    metric.reason = isnan(metric.value) ? "the GPU's sensors could not be read" : NULL;
    metric.params = json_object_get(params);
    metric.context = json_object_get(context);
    job_metric(job, metric);
}

/* Borrows both. */
static void heat_report(struct job *job, const struct burn_heat *heat, json_object *params,
                        json_object *context)
{
    double rise_c = heat->quarter_sum_c[1] / fmax(heat->quarter_count[1], 1) -
                    heat->quarter_sum_c[0] / fmax(heat->quarter_count[0], 1);
    char note[128] = "";
    if (!heat->quarter_count[0] || !heat->quarter_count[1])
        snprintf(note, sizeof(note), "not heat-soaked: too few readings to tell");
    else if (rise_c >= STILL_RISING_C)
        snprintf(note, sizeof(note), "not heat-soaked: still rising by %.1f C a minute",
                 rise_c * 60 / (heat->seconds / 4));
    else if (heat->seconds < 120)
        snprintf(note, sizeof(note), "not heat-soaked: weak cooling can take minutes to show");

    report_reading(
        job,
        (struct metric){.name = "power",
                        .value = json_get_number(context, "power_w"),
                        .unit = "W",
                        .nominal = isfinite(heat->power_limit_w) ? heat->power_limit_w : 0},
        params, context);
    if (isfinite(heat->ramp_s))
        job_metric(job, (struct metric){.name = "ramp",
                                        .value = round(heat->ramp_s * 100) / 100,
                                        .unit = "s",
                                        .note = "to reach 97% of the power limit"});
    report_reading(job,
                   (struct metric){.name = "temperature",
                                   .value = json_get_number(context, "temperature_c"),
                                   .unit = "C",
                                   .note = note},
                   params, context);
    report_reading(
        job,
        (struct metric){.name = "thermal_slowdown",
                        .value = throttled(context, THROTTLE_THERMAL, THROTTLE_HW_THERMAL),
                        .unit = "%"},
        params, context);
    report_reading(
        job,
        (struct metric){.name = "hardware_slowdown",
                        .value = throttled(context, THROTTLE_HW_SLOWDOWN, THROTTLE_HW_POWER_BRAKE),
                        .unit = "%"},
        params, context);
}

/* The burn's verified traffic through the device's memory and over its host link.
 *
 * Each round rewrites one window of a large region, and checks the window that has waited longest,
 * so data sits in hot memory for a whole lap. Meanwhile a buffer goes to the host and back. */

struct burn_traffic {
    struct queue *queue, *link_queue;
    struct stamp *filled, *returned;
    uint32_t *region, *outgoing, *on_host, *incoming;
    uint64_t window_words, windows, link_words;
    uint64_t round, seed;
    struct mismatches *found;
    struct stream_check_args checks[2]; /* of this round: the window, then the link */
};

enum { WINDOW, LINK };

static uint64_t words_in_chunks(uint64_t bytes)
{
    return MAX(bytes / STREAM_CHUNK_BYTES, 1) * STREAM_CHUNK_BYTES / sizeof(uint32_t);
}

static enum status traffic_create(struct burn_traffic *t, struct queue *queue,
                                  uint64_t region_bytes, uint64_t seed, struct err *e)
{
    *t = (struct burn_traffic){.queue = queue, .seed = seed};
    if (err_failed(e))
        return e->status;
    struct device *device = queue_device(queue);
    t->window_words = words_in_chunks(MIN(region_bytes / 2, GIB));
    t->link_words = words_in_chunks(MIN(region_bytes / 16, 256 * MIB));
    uint64_t window_bytes = t->window_words * sizeof(uint32_t);
    uint64_t link_bytes = t->link_words * sizeof(uint32_t);
    t->windows = MAX((region_bytes - MIN(2 * link_bytes, region_bytes)) / window_bytes, 1);

    t->link_queue = queue_create(device, e);
    t->filled = stamp_create(device, e);
    t->returned = stamp_create(device, e);
    t->found = device_alloc(device, MEMORY_DEVICE, COUNT(t->checks) * sizeof(*t->found), e);
    t->outgoing = device_alloc(device, MEMORY_DEVICE, link_bytes, e);
    t->incoming = device_alloc(device, MEMORY_DEVICE, link_bytes, e);
    t->on_host = device_alloc(device, MEMORY_PINNED, link_bytes, e);
    t->region = device_alloc(device, MEMORY_DEVICE, t->windows * window_bytes, e);
    queue_set(queue, t->found, 0, COUNT(t->checks) * sizeof(*t->found), e);
    return e->status;
}

/* Of the device's memory, in use. */
static uint64_t traffic_bytes(const struct burn_traffic *t)
{
    return (t->windows * t->window_words + 2 * t->link_words) * sizeof(uint32_t);
}

/* What `round` writes, as the check that expects it. */
static struct stream_check_args written_in(const struct burn_traffic *t, uint64_t round, int which)
{
    return (struct stream_check_args){
        .a = which == LINK ? t->incoming : t->region + round % t->windows * t->window_words,
        .words = which == LINK ? t->link_words : t->window_words,
        .seed = (uint32_t)random_word(t->seed, 2 * round + (uint64_t)which),
        .step = STREAM_STEP,
        .found = &t->found[which]};
}

/* Queue this before the products and traffic_end_round after, so that the copies run beside them.
 */
static void traffic_begin_round(struct burn_traffic *t, struct err *e)
{
    struct stream_args outgoing = {
        .a = t->outgoing, .words = t->link_words, .seed = written_in(t, t->round, LINK).seed};
    stream_enqueue(t->queue, STREAM_WRITE, &outgoing, e);
    queue_stamp(t->queue, t->filled, e);
    queue_after(t->link_queue, t->filled, e);
    queue_copy(t->link_queue, t->on_host, t->outgoing, t->link_words * sizeof(uint32_t), e);
    queue_copy(t->link_queue, t->incoming, t->on_host, t->link_words * sizeof(uint32_t), e);
    queue_stamp(t->link_queue, t->returned, e);

    struct stream_check_args window = written_in(t, t->round, WINDOW);
    struct stream_args write = {
        .a = (uint32_t *)window.a, .words = window.words, .seed = window.seed};
    stream_enqueue(t->queue, STREAM_WRITE, &write, e);
}

/* The round whose window has waited longest, once `rounds` have written theirs. */
static uint64_t oldest_round(const struct burn_traffic *t, uint64_t rounds)
{
    return rounds - MIN(rounds, t->windows);
}

static void traffic_end_round(struct burn_traffic *t, struct err *e)
{
    t->checks[WINDOW] = written_in(t, oldest_round(t, t->round + 1), WINDOW);
    t->checks[LINK] = written_in(t, t->round, LINK);
    stream_enqueue_check(t->queue, &t->checks[WINDOW], e);
    queue_after(t->queue, t->returned, e);
    stream_enqueue_check(t->queue, &t->checks[LINK], e);
    t->round++;
}

/* Waits for the device, and reports what the round found. */
static enum status traffic_check(struct job *job, struct burn_traffic *t, struct err *e)
{
    struct mismatches found[COUNT(t->checks)] = {0};
    if (queue_read(t->queue, found, t->found, sizeof(found), e) != ST_OK)
        return e->status;
    uint64_t base = (uint64_t)(t->checks[WINDOW].a - t->region) * sizeof(uint32_t);
    stream_report_mismatches(job, t->queue, &t->checks[WINDOW], &found[WINDOW],
                             "holding data in memory under load", base, e);
    return stream_report_mismatches(job, t->queue, &t->checks[LINK], &found[LINK],
                                    "a copy to the host and back", 0, e);
}

/* Checks the windows that are still waiting for their turn. */
static enum status traffic_finish(struct job *job, struct burn_traffic *t, struct err *e)
{
    for (uint64_t round = oldest_round(t, t->round); round < t->round && !err_failed(e); round++) {
        t->checks[WINDOW] = written_in(t, round, WINDOW);
        stream_enqueue_check(t->queue, &t->checks[WINDOW], e);
        traffic_check(job, t, e);
    }
    return e->status;
}

#define ROUND_S 0.1   /* between two looks at the results */
#define RENEWAL_S 2.0 /* between two sets of inputs */

/* By the device's clock. */
struct tally {
    double products, busy_s, checking_s;
};

struct burn {
    struct job *job;
    const struct burn_request *request;
    struct queue *queue;
    struct burn_products products;
    struct burn_traffic traffic;
    struct stamp *start, *before, *between, *after, *stop;
    double product_s; /* the latest one, without its comparison */
    double renewed_s;
    uint64_t renewals;
    struct tally tally;
};

static void renew(struct burn *b, struct err *e)
{
    double before = (double)b->products.count;
    queue_stamp(b->queue, b->start, e);
    products_renew(b->job, &b->products, b->request->seed + b->renewals++, e);
    queue_stamp(b->queue, b->stop, e);
    double seconds = stamp_elapsed_s(b->start, b->stop, e);
    double count = (double)b->products.count - before;
    b->tally.products += count;
    b->tally.busy_s += seconds;
    b->tally.checking_s += fmax(0, seconds - count * b->product_s);
    b->renewed_s = clock_now_s();
}

static int products_in_round(const struct burn *b)
{
    double round_s = fmin(ROUND_S, b->request->seconds / 8);
    if (b->request->pulse_s)
        round_s = fmin(round_s, b->request->pulse_s / 4);
    return b->product_s > 0
               ? (int)fmin((double)b->products.most_unchecked, ceil(round_s / b->product_s))
               : 2;
}

static void enqueue_round(struct burn *b, int count, struct err *e)
{
    queue_stamp(b->queue, b->start, e);
    traffic_begin_round(&b->traffic, e);
    for (int i = 1; i < count; i++)
        products_enqueue(&b->products, NULL, e);
    queue_stamp(b->queue, b->before, e);
    products_enqueue(&b->products, b->between, e);
    queue_stamp(b->queue, b->after, e);
    traffic_end_round(&b->traffic, e);
    queue_stamp(b->queue, b->stop, e);
}

/* Returns the round's rate. */
static double finish_round(struct burn *b, int count, struct err *e)
{
    double comparing_s = products_check(b->job, &b->products, e);
    traffic_check(b->job, &b->traffic, e);
    double seconds = stamp_elapsed_s(b->start, b->stop, e) + comparing_s;
    b->product_s = stamp_elapsed_s(b->before, b->between, e);
    b->tally.products += count;
    b->tally.busy_s += seconds;
    b->tally.checking_s += comparing_s + count * stamp_elapsed_s(b->between, b->after, e);
    return count * gemm_operations(&b->products.work.problem) / seconds / 1e12;
}

/* The phase follows the time of day, so that all GPUs of a node, and of a cluster, step together.
 */
static void rest_between_pulses(double pulse_s, double most_s)
{
    double phase = pulse_s ? fmod(clock_unix_s(), 2 * pulse_s) : 0;
    if (phase > pulse_s)
        clock_sleep_s(fmin(2 * pulse_s - phase, most_s));
}

static json_object *make_params(const struct burn *b)
{
    json_object *params = gemm_work_params(&b->products.work);
    json_set_text(params, "type", dtype_names[b->request->dtype]);
    json_set_number(params, "seconds", b->request->seconds);
    json_set_text(params, "load", b->request->pulse_s ? "pulsed" : "steady");
    if (b->request->pulse_s)
        json_set_number(params, "pulse", b->request->pulse_s);
    return params;
}

static void report(struct burn *b, json_object *params, json_object *context, struct err *e)
{
    struct job *job = b->job;
    enum dtype dtype = b->request->dtype;
    const struct tally *t = &b->tally;
    double rate = t->products * gemm_operations(&b->products.work.problem) / t->busy_s / 1e12;
    json_object *stats = json_object_new_object();
    json_set_integer(stats, "seed", (int64_t)b->request->seed);
    json_set_integer(stats, "input_sets", (int64_t)b->renewals);
    const struct gpu_model *model = catalog_gpu(job->part->pci_id, e);
    job_metric(job, (struct metric){.name = dtype_names[dtype],
                                    .value = rate,
                                    .unit = dtype_rate_unit(dtype),
                                    .better = BETTER_HIGHER,
                                    .peak = gemm_peak(device_info(job->device), model, dtype),
                                    .note = gemm_work_note(&b->products.work),
                                    .params = json_object_get(params),
                                    .stats = stats,
                                    .context = json_object_get(context)});
    job_metric(job, (struct metric){.name = "verified",
                                    .value = (double)b->products.count,
                                    .unit = "products"});
    job_metric(job, (struct metric){.name = "checking",
                                    .value = round(1e4 * t->checking_s / t->busy_s) / 100,
                                    .unit = "%",
                                    .note = "of the time went to checking"});
}

static void load(struct burn *b, struct burn_heat *heat, struct err *e)
{
    double start_s = clock_now_s(), seconds = b->request->seconds;
    for (bool last = false; !last && !err_failed(e);) {
        double suspended_s = clock_suspended_s();
        struct tally before = b->tally;
        if (!b->renewals || clock_now_s() - b->renewed_s >= RENEWAL_S)
            renew(b, e);
        int count = products_in_round(b);
        enqueue_round(b, count, e);

        /* The sensors are read while the device works. */
        bool was_late = heat->late;
        double temperature_c = heat_observe(heat, clock_now_s() - start_s);
        if (heat->late && !was_late)
            b->tally = before = (struct tally){0};

        double rate = finish_round(b, count, e);
        if (clock_suspended_s() != suspended_s)
            b->tally = before;
        rest_between_pulses(b->request->pulse_s, start_s + seconds - clock_now_s());
        double ended_s = clock_now_s(), share = (ended_s - start_s) / seconds;
        last = share >= 1 && heat->late && b->tally.busy_s > 0;
        char text[96];
        snprintf(text, sizeof(text), BURN_PROGRESS_PRINT, (unsigned long long)b->products.count,
                 rate, temperature_c);
        if (!err_failed(e))
            job_progress(b->job, fmin(share, 1), text);
        start_s += clock_now_s() - ended_s; /* that waits while the supervisor is suspended */
    }
}

enum status burn_run(struct job *job, const struct burn_request *request, struct err *e)
{
    struct device *device = job->device;
    struct burn b = {.job = job, .request = request, .queue = queue_create(device, e)};
    struct stamp **stamps[] = {&b.start, &b.before, &b.between, &b.after, &b.stop};
    for (size_t i = 0; i < COUNT(stamps); i++)
        *stamps[i] = stamp_create(device, e);
    struct gemm_request product = {.dtype = request->dtype,
                                   .shape = request->shape,
                                   .data = DATA_EXACT,
                                   .library = request->library,
                                   .model = catalog_gpu(job->part->pci_id, e),
                                   .algorithms = GEMM_ALGORITHMS};
    products_create(&b.products, b.queue, &product, e);
    double free_bytes = (double)device_free_bytes(device, e);
    uint64_t memory = request->memory_bytes ? request->memory_bytes
                                            : (uint64_t)(request->memory_share * free_bytes);
    if (traffic_create(&b.traffic, b.queue, memory, request->seed, e) != ST_OK)
        return e->status;
    /* The one figure that a burn which goes wrong has too, so it says what the load was. */
    json_object *method = json_object_new_object();
    json_set_text(method, "kernels", gemm_work_kernels(&b.products.work));
    job_metric(job, (struct metric){.name = "memory",
                                    .value = (double)traffic_bytes(&b.traffic) / 1e9,
                                    .unit = "GB",
                                    .nominal = free_bytes / 1e9,
                                    .params = method});

    struct burn_heat heat;
    heat_begin(&heat, job->telemetry, request->seconds);
    job_barrier(job);
    load(&b, &heat, e);
    json_object *context = heat_end(&heat);
    if (traffic_finish(job, &b.traffic, e) == ST_OK) {
        json_object *params = make_params(&b);
        report(&b, params, context, e);
        if (strcmp(job->part->kind, "gpu") == 0)
            heat_report(job, &heat, params, context);
        json_object_put(params);
    }
    json_object_put(context);
    return e->status;
}
