/* assay-scripted: the product's supervisor over benchmarks that do as they are told, for the tests
 * of scheduling. There is one "probe" benchmark for each kind of descriptor. Its --do is a list of
 * acts, each for every part ("barrier") or for one ("gpu1:hang"). Jobs leave `trace` records.
 *
 * SCRIPTED_GPUS is a JSON list with the extra fields of each GPU's part, or "hang" or "crash".
 * SCRIPTED_HURRY makes the clock run that many times as fast. The supervisor's stands still while
 * there is a file named "clock-held". */
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/library.h"
#include "bench/bench.h"
#include "device/inventory.h"

const struct bench *__real_bench_find(const char *name);
const struct bench *__wrap_bench_find(const char *name);
json_object *__wrap_inventory_take(const struct inventory_request *request);
struct device *__real_device_open(const struct part *part, struct err *e);
struct device *__wrap_device_open(const struct part *part, struct err *e);
double __real_clock_now_s(void);
double __wrap_clock_now_s(void);

double __wrap_clock_now_s(void)
{
    if (!getenv("ASSAY_SUPERVISOR_PID") && access("clock-held", F_OK) == 0)
        return 0;
    return __real_clock_now_s() * (getenv("SCRIPTED_HURRY") ? atoi(getenv("SCRIPTED_HURRY")) : 1);
}

static void hang_or_crash(const char *act)
{
    while (!strcmp(act, "hang"))
        pause();
    if (!strcmp(act, "killed"))
        raise(SIGKILL);
    if (!strcmp(act, "crash")) {
        prctl(PR_SET_DUMPABLE, 0);
        signal(SIGSEGV, SIG_DFL); /* a sanitizer would take it for a bug */
        raise(SIGSEGV);
    }
}

json_object *__wrap_inventory_take(const struct inventory_request *request)
{
    hang_or_crash(getenv("SCRIPTED_GPUS"));
    json_object *gpus = json_tokener_parse(getenv("SCRIPTED_GPUS"));
    json_object *inventory = json_object_new_object();
    json_object *parts = json_ensure_array(inventory, "parts");
    (void)request;
    for (int i = -3; i < (int)json_length(gpus); i++) {
        json_object *part =
            i < 0 ? json_object_new_object() : json_object_get(json_object_array_get_idx(gpus, i));
        const char *kind = i == -3 ? "host" : i < 0 ? "numa" : "gpu";
        json_set_text(part, "type", "part");
        json_set_text(part, "kind", kind);
        json_set_format(part, "part", i == -3 ? "%s" : "%s%d", kind, i < 0 ? i + 2 : i);
        json_set_text(part, "backend", i < 0 ? "host" : "cuda");
        if (i >= 0)
            json_set_format(part, "uuid", "GPU-%d", i);
        json_object_array_add(parts, part);
    }
    json_set_bool(inventory, "gpu_node", json_length(gpus) > 0);
    json_object_put(gpus);
    return inventory;
}

struct device *__wrap_device_open(const struct part *part, struct err *e)
{
    struct part stand_in = {.name = part->name, .kind = "numa", .backend = "host"};
    stand_in.json = json_tokener_parse("{\"ordinal\": 0}");
    struct device *device = __real_device_open(&stand_in, e);
    json_object_put(stand_in.json);
    return device;
}

static void trace(struct job *job, const char *at)
{
    json_object *record = record_new("trace");
    json_set_text(record, "at", at);
    json_set_text(record, "bench", job->bench);
    json_set_text(record, "part", job->part->name);
    json_set_integer(record, "pid", getpid());
    json_set_bool(record, "together", job->together);
    json_set_bool(record, "device", job->device != NULL);
    json_set_text(record, "visible", getenv("CUDA_VISIBLE_DEVICES"));
    json_set_text(record, "supervisor", getenv("ASSAY_SUPERVISOR_PID"));
    json_object *chosen = json_ensure_array(record, "chosen");
    for (size_t i = 0; i < job->chosen_count; i++)
        json_object_array_add(chosen, json_object_new_string(job->chosen[i]->name));
    job->sink->put(job->sink, record);
}

/* Samples at the pace of a run that lasts a week. */
static void flood(struct job *job)
{
    double start = clock_unix_s();
    for (int i = 0; i < 6000; i++) {
        json_object *sample = record_new("sample");
        json_set_text(sample, "part", job->part->name);
        json_set_number(sample, "time", start + i * 100);
        job->sink->put(job->sink, sample);
    }
}

static void raise_xid(struct job *job, pid_t pid)
{
    json_object *detail = json_object_new_object();
    json_set_integer(detail, "code", 13);
    json_set_integer(detail, "pid", pid);
    job_event(job, (struct event){.kind = "xid", .message = "Xid 13", .detail = detail});
}

static void perform(struct job *job, const char *act, double *value, struct err *e)
{
    hang_or_crash(act);
    if (!strcmp(act, "barrier")) {
        trace(job, "before");
        job_barrier(job);
        trace(job, "after");
    }
    if (!strcmp(act, "dawdle"))
        clock_sleep_s(0.2);
    if (!strcmp(act, "slow") || (!strcmp(act, "slow-together") && job->together) ||
        (!strcmp(act, "slow-once") && mknod("spent", 0600, 0) == 0))
        *value = 10;
    if (!strcmp(act, "wrong"))
        job_mismatch(job, NULL, e, "a wrong bit");
    if (!strcmp(act, "fault"))
        err_set(e, ST_DEVICE, "an illegal address");
    if (!strcmp(act, "lack"))
        err_set(e, ST_UNAVAILABLE, "no such library");
    if (!strcmp(act, "load"))
        library_open((const char *const[]){"libresolv.so.2", NULL}, e);
    if (!strcmp(act, "load-within")) /* as a driver loads parts of itself */
        dlopen("libresolv.so.2", RTLD_NOW);
    if (!strcmp(act, "print"))
        dprintf(STDOUT_FILENO, "a library talks\n");
    if (!strcmp(act, "malformed"))
        job->sink->put(job->sink, record_new("metric"));
    if (!strcmp(act, "flood"))
        flood(job);
    if (!strcmp(act, "progress"))
        job_progress(job, 0.5, "half\033[2Jway");
    for (int i = 1; !strcmp(act, "plod") && i <= 500; i++) {
        clock_sleep_s(0.001);
        job_progress(job, i / 500.0, NULL);
    }
    if (!strcmp(act, "xid")) {
        raise_xid(job, getpid());
        raise_xid(job, 1);
    }
}

struct probe_options {
    const char *acts;
    bool watch;
};

static const struct opt options[] = {
    {.name = "do", .type = OPT_TEXT, .offset = offsetof(struct probe_options, acts)},
    {.name = "watch", .type = OPT_FLAG, .offset = offsetof(struct probe_options, watch)},
    {0},
};

static enum status probe(struct job *job, const void *values, struct err *e)
{
    const char *given = ((const struct probe_options *)values)->acts;
    char *acts = xstrdup(given ? given : ""), *rest = acts;
    double value = 100;
    trace(job, "start");
    for (char *act; !err_failed(e) && (act = strtok_r(rest, ",", &rest));) {
        char *colon = strchr(act, ':');
        if (!colon || !strncmp(act, job->part->name, colon - act))
            perform(job, colon ? colon + 1 : act, &value, e);
    }
    free(acts);
    if (!err_failed(e))
        job_metric(job, (struct metric){.name = job->together && !strcmp(job->bench, "probe-both")
                                                    ? "together"
                                                    : "speed",
                                        .value = value,
                                        .unit = "GB/s",
                                        .better = BETTER_HIGHER});
    trace(job, "end");
    return e->status;
}

static enum status watch(struct job *job, const void *values, struct err *e)
{
    (void)values;
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    sigprocmask(SIG_BLOCK, &stop, NULL);
    trace(job, "start");
    sigwait(&stop, &(int){0});
    trace(job, "end");
    return e->status;
}

static const char *needs_two(const struct job *job)
{
    return job->chosen_count < 2 ? "only one GPU" : NULL;
}

#define PROBE(title, ...)                                                                          \
    {                                                                                              \
        .name = title, .summary = "A probe", .options = options,                                   \
        .options_size = sizeof(struct probe_options), __VA_ARGS__                                  \
    }

static const struct bench probes[] = {
    PROBE("probe", .run = probe, .narrow_with = (const char *const[]){"probe-alone", NULL}),
    PROBE("probe-alone", .run = probe, .company = BENCH_ALONE, .no_retest = true),
    PROBE("probe-both", .run = probe, .company = BENCH_ALONE_THEN_TOGETHER),
    PROBE("probe-fresh", .run = probe, .fresh_process = true),
    PROBE("probe-host", .run = probe, .target = BENCH_ON_HOST),
    PROBE("probe-node", .run = probe, .target = BENCH_ON_NODE, .absent = needs_two),
    PROBE("probe-passive", .run = probe, .passive = true),
    PROBE("telemetry", .run = watch, .target = BENCH_ON_NODE, .passive = true),
};

const struct bench *__wrap_bench_find(const char *name)
{
    for (size_t i = 0; i < COUNT(probes); i++)
        if (!strcmp(probes[i].name, name))
            return &probes[i];
    return __real_bench_find(name);
}
