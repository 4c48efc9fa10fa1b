/* The wrapper that carries out the rules, through a back end's own operations alone. */
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "faulty.h"

const struct backend *__real_backend_find(const char *name, struct err *e);
const struct backend *__wrap_backend_find(const char *name, struct err *e);

struct wrapper {
    struct backend outer;
    const struct backend *inner;
};

static const struct backend *inner_of(const struct device *device)
{
    return ((const struct wrapper *)device->backend)->inner;
}

static const struct backend *under(const struct queue *queue)
{
    return inner_of(queue_device(queue));
}

struct strike {
    const struct rule *rules[MOST_RULES];
    size_t count;
};

/* Whether the work should go ahead. */
static bool before(struct queue *queue, const struct work *work, struct strike *strike,
                   struct err *e)
{
    struct note *note = note_of(queue);
    const char *part = note_of(queue_device(queue))->part;
    strike->count = note->recording ? 0 : rules_match(part, work, strike->rules);
    bool go = true;
    for (size_t i = 0; i < strike->count; i++) {
        enum fault fault = strike->rules[i]->fault;
        if (fault == FAULT_HANG)
            for (prctl(PR_SET_NAME, "hanging");;) /* which a test can wait for */
                pause();
        if (fault == FAULT_CRASH) {
            prctl(PR_SET_DUMPABLE, 0);
            signal(SIGSEGV, SIG_DFL); /* a sanitizer would take it for a bug */
            raise(SIGSEGV);
        }
        if (fault == FAULT_ERROR)
            err_set(e, ST_DEVICE, "%s: an illegal memory access was encountered", work->name);
        if (fault == FAULT_SLOW) {
            note->slowed++;
            note->factor = strike->rules[i]->factor;
        }
        if (fault == FAULT_DROP)
            note->time_s += EMPTY_WORK_S;
        go &= fault != FAULT_DROP && fault != FAULT_ERROR;
    }
    return go;
}

/* In queue order: after the work, and before whatever follows it. */
static void spoil(struct queue *queue, const struct rule *rule, char *output, struct err *e)
{
    const struct backend *inner = under(queue);
    inner->release(queue);
    if (rule->fault == FAULT_NAN) {
        inner->set(queue, output + rule->offset, 0xff, rule->width, e);
        return;
    }
    uint8_t byte = 0;
    char *at = output + rule->offset + rule->bit / 8;
    inner->copy(queue, &byte, at, 1, e);
    inner->wait(queue, e);
    if (err_failed(e))
        return;
    byte ^= 1u << rule->bit % 8;
    inner->copy(queue, at, &byte, 1, e);
    inner->wait(queue, e);
}

/* The output is the first of the work's pointers, unless a rule names another. */
static void after(struct queue *queue, const struct work *work, const struct strike *strike,
                  struct err *e)
{
    for (size_t i = 0; i < strike->count && !err_failed(e); i++) {
        const struct rule *rule = strike->rules[i];
        if (rule->fault != FAULT_FLIP && rule->fault != FAULT_NAN)
            continue;
        char *output = NULL;
        if (work->pointers && rule->member + sizeof output <= work->pointers_size)
            memcpy(&output, (const char *)work->pointers + rule->member, sizeof output);
        if (!output)
            rig_broken("%s has no pointer at offset %d", work->name, (int)rule->member);
        spoil(queue, rule, output, e);
    }
}

static void faulty_launch(struct queue *queue, const struct launch *launch, struct err *e)
{
    char name[128];
    snprintf(name, sizeof name, "%s/%s", launch->family, launch->entry);
    void *ends[2];
    struct work work = work_of_launch(queue, launch, ends);
    work.name = name;
    struct strike strike;
    bool go = before(queue, &work, &strike, e);
    if (strike.count && strike.rules[0]->in_sm) {
        launch_with_sm_fault(queue, launch, strike.rules[0], e);
        return;
    }
    if (go)
        under(queue)->launch(queue, launch, e);
    after(queue, &work, &strike, e);
}

static void faulty_copy(struct queue *queue, void *to, const void *from, size_t bytes,
                        struct err *e)
{
    const void *pointers[] = {to, from};
    struct work work = {"copy", pointers, sizeof pointers, (double)bytes};
    struct strike strike;
    if (before(queue, &work, &strike, e))
        under(queue)->copy(queue, to, from, bytes, e);
    after(queue, &work, &strike, e);
}

static void faulty_set(struct queue *queue, void *to, uint8_t byte, size_t bytes, struct err *e)
{
    struct work work = {"set", &to, sizeof to, (double)bytes};
    struct strike strike;
    if (before(queue, &work, &strike, e))
        under(queue)->set(queue, to, byte, bytes, e);
    after(queue, &work, &strike, e);
}

static void faulty_gemm(struct queue *queue, struct gemm_plan *plan, int algorithm,
                        const struct gemm_operands *operands, struct err *e)
{
    const void *pointers[] = {operands->d, operands->a, operands->b};
    const struct gemm_problem *problem = &plan->problem;
    struct work work = {"gemm", pointers, sizeof pointers,
                        (double)(problem->m * problem->n * dtype_product_bytes(problem->dtype))};
    struct strike strike;
    if (before(queue, &work, &strike, e))
        under(queue)->gemm(queue, plan, algorithm, operands, e);
    after(queue, &work, &strike, e);
}

static void faulty_graph(struct queue *queue, struct graph *graph, struct err *e)
{
    struct work work = {.name = "graph"};
    struct strike strike;
    if (before(queue, &work, &strike, e))
        under(queue)->graph(queue, graph, e);
    after(queue, &work, &strike, e);
}

static void faulty_graph_begin(struct queue *queue, struct err *e)
{
    note_of(queue)->recording = true;
    under(queue)->graph_begin(queue, e);
}

static struct graph *faulty_graph_end(struct queue *queue, struct err *e)
{
    note_of(queue)->recording = false;
    return under(queue)->graph_end(queue, e);
}

static void faulty_stamp(struct queue *queue, struct stamp *stamp, struct err *e)
{
    note_of(stamp)->slowed = note_of(queue)->slowed;
    note_of(stamp)->factor = note_of(queue)->factor;
    under(queue)->stamp(queue, stamp, e);
}

static double faulty_elapsed_s(struct stamp *from, struct stamp *to, struct err *e)
{
    double seconds = inner_of(to->resource.device)->elapsed_s(from, to, e);
    return note_of(to)->slowed > note_of(from)->slowed ? seconds * note_of(to)->factor : seconds;
}

static struct queue *faulty_queue_create(struct device *device, struct err *e)
{
    struct queue *queue = inner_of(device)->queue_create(device, e);
    if (queue)
        note_new(queue);
    return queue;
}

static struct buffer *faulty_alloc(struct device *device, enum memory_kind kind, int numa,
                                   size_t bytes, struct err *e)
{
    struct buffer *buffer = inner_of(device)->alloc(device, kind, numa, bytes, e);
    if (buffer)
        note_buffer(buffer, bytes, kind < MEMORY_PINNED ? note_of(device)->part : "host");
    return buffer;
}

static struct buffer *faulty_export_alloc(struct device *device, size_t bytes,
                                          struct export_handle *out, struct err *e)
{
    struct buffer *buffer = inner_of(device)->export_alloc(device, bytes, out, e);
    if (buffer)
        note_buffer(buffer, bytes, note_of(device)->part);
    return buffer;
}

static void faulty_drain(struct device *device)
{
    rules_end_attempt(note_of(device)->part);
    inner_of(device)->drain(device);
}

static atomic_bool driver_loaded;

static struct device *faulty_open(const struct part *part, struct err *e)
{
    const struct wrapper *wrapper = (const struct wrapper *)__wrap_backend_find(part->backend, e);
    driver_loaded = true;
    struct device *device = wrapper ? wrapper->inner->open(part, e) : NULL;
    if (device)
        snprintf(note_of(device)->part, sizeof note_of(device)->part, "%s", part->name);
    return device;
}

static enum status faulty_list(struct device_info **out, size_t *count, struct err *e)
{
    driver_loaded = true;
    return ((const struct wrapper *)__wrap_backend_find("cuda", e))->inner->list(out, count, e);
}

/* Whether a library suits the driver is known only where the driver has been loaded. */
static const char *without_blas(void)
{
    return driver_loaded ? "cuBLASLt is not installed" : NULL;
}

static void wrap(struct wrapper *wrapper, const struct backend *inner)
{
    struct backend *outer = &wrapper->outer;
    wrapper->inner = inner;
    *outer = *inner;
    outer->open = faulty_open;
    outer->drain = faulty_drain;
    outer->alloc = faulty_alloc;
    outer->export_alloc = inner->export_alloc ? faulty_export_alloc : NULL;
    outer->queue_create = faulty_queue_create;
    outer->launch = faulty_launch;
    outer->copy = faulty_copy;
    outer->set = faulty_set;
    outer->stamp = faulty_stamp;
    outer->elapsed_s = faulty_elapsed_s;
    outer->graph_begin = faulty_graph_begin;
    outer->graph_end = faulty_graph_end;
    outer->graph = faulty_graph;
    outer->gemm = faulty_gemm;
    if (getenv("STANDIN_NO_BLAS"))
        outer->lacks_blas = without_blas;
    if (!strcmp(inner->name, "cuda"))
        outer->list = faulty_list;
}

const struct backend *__wrap_backend_find(const char *name, struct err *e)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct wrapper wrappers[8];
    static struct backend standin;
    bool posed = getenv("STANDIN_NODE") && !strcmp(name, "cuda");
    const struct backend *inner = posed ? &standin : __real_backend_find(name, e);
    if (!inner)
        return NULL;
    pthread_mutex_lock(&lock);
    if (!standin.name)
        standin = posed_backend();
    struct wrapper *wrapper = wrappers;
    while (wrapper->inner && wrapper->inner != inner)
        wrapper++;
    if (!wrapper->inner)
        wrap(wrapper, inner);
    pthread_mutex_unlock(&lock);
    return &wrapper->outer;
}
