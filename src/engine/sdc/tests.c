/* Which tests a device gets, and their sizes. */
#include "engine/sdc/tests.h"

#include <fnmatch.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/text.h"
#include "device/code.h"

#define TYPICAL_CLOCK_HZ 2e9
#define MOST_PRODUCTS 64
/* Of k. The products that store are shallow, since they are there for what follows the sums. */
#define DEEP_ROW_BYTES 16384
#define SHALLOW_ROW_BYTES 1024
/* Of m. In a stored product most of the last tile lies outside the matrix. That tests the edges,
 * and the sums there get only zeros added, so they keep an error that any other term would round
 * away. */
#define WIDTH 1024
#define RAGGED_WIDTH 776

static bool is_chosen(const char *units, const char *unit)
{
    char *copy = xstrdup(units ? units : "all"), *rest = copy;
    bool chosen = false;
    for (char *word; (word = strtok_r(rest, ", ", &rest));)
        chosen |= !strcasecmp(word, "all") || fnmatch(word, unit, FNM_CASEFOLD) == 0;
    free(copy);
    return chosen;
}

static struct sdc_test new_test(enum sdc_family family, int which)
{
    struct sdc_test test = {.family = family};
    if (family == SDC_PIPE)
        snprintf(test.unit, sizeof test.unit, "%s", pipe_names[which]);
    else
        snprintf(test.unit, sizeof test.unit, "%s.%s", family == SDC_PRODUCT ? "gemm" : "vendor",
                 dtype_names[which]);
    return test;
}

static bool names_a_unit(const char *word)
{
    bool found = false;
    for (int kind = 0; kind < PIPE_COUNT; kind++)
        found |= is_chosen(word, pipe_names[kind]);
    for (int dtype = 0; dtype < DTYPE_FP4; dtype++)
        found |= is_chosen(word, new_test(SDC_PRODUCT, dtype).unit) ||
                 is_chosen(word, new_test(SDC_VENDOR, dtype).unit);
    return found;
}

enum status sdc_check_units(const char *units, struct err *e)
{
    char *copy = xstrdup(units ? units : "all"), *rest = copy, *word = copy;
    bool known = names_a_unit(copy);
    for (char *next; known && (next = strtok_r(rest, ", ", &rest));)
        known = names_a_unit(word = next);
    if (!known)
        err_set(e, ST_INPUT,
                "--units has '%s': expected the names of pipes, such as fp32, or of products, "
                "such as gemm.bf16 or vendor.*",
                word);
    free(copy);
    return e->status;
}

/* From the model and never from a measurement. An unknown one is taken to be slow. */
static double product_s(const struct sdc_tests *t, const struct gemm_problem *problem)
{
    const struct device_info *info = t->pipes.info;
    enum dtype dtype = problem->dtype;
    double per_clock = !info->is_gpu                            ? 0.1
                       : t->model && t->model->per_clock[dtype] ? t->model->per_clock[dtype]
                       : dtype == DTYPE_FP64                    ? 4
                       : dtype == DTYPE_FP32                    ? 128
                                                                : 1024;
    return gemm_operations(problem) / (per_clock * info->units * TYPICAL_CLOCK_HZ);
}

static bool is_too_long(const struct sdc_tests *t, const struct sdc_test *test)
{
    return TILES_VOTERS * product_s(t, &test->products.work.problem) > sdc_test_seconds(t, test);
}

static int products_in_time(const struct sdc_tests *t, const struct sdc_test *test)
{
    double count = sdc_test_seconds(t, test) / product_s(t, &test->products.work.problem);
    return (int)fmax(TILES_VOTERS, fmin(count, MOST_PRODUCTS));
}

/* A row of tiles for each SM makes whole waves. */
static struct sdc_test own_products(const struct sdc_tests *t, enum dtype dtype, bool stored)
{
    const struct device_info *info = t->pipes.info;
    struct sdc_test test = new_test(SDC_PRODUCT, (int)dtype);
    test.stored = stored;
    test.heavy = !stored;
    struct gemm_problem *problem = &test.products.work.problem;
    *problem = (struct gemm_problem){.dtype = dtype,
                                     .m = !info->is_gpu ? 4
                                          : stored      ? RAGGED_WIDTH
                                                        : WIDTH,
                                     .n = (int64_t)GEMM_TILE_N * info->units,
                                     .k = (stored ? SHALLOW_ROW_BYTES : DEEP_ROW_BYTES) /
                                          dtype_bytes(dtype),
                                     .fast_accumulation = dtype == DTYPE_FP8};
    int64_t least_bytes = info->is_gpu ? GEMM_DEPTH_BYTES(GEMM_BULK) : 16;
    problem->k = info->is_gpu ? problem->k : MIN(problem->k, 128);
    while (problem->k * dtype_bytes(dtype) > least_bytes && is_too_long(t, &test))
        problem->k /= 2;
    test.count = products_in_time(t, &test);
    test.products.work.queue = t->pipes.queue;
    return test;
}

/* A library that is missing, or lacks the type, leaves the unit to Assay's own kernels. */
static void add_vendor_products(struct sdc_tests *t, enum dtype dtype, struct err *e)
{
    if (code_lacks_blas(t->pipes.info->backend))
        return;
    struct sdc_test test = new_test(SDC_VENDOR, (int)dtype);
    test.heavy = true;
    struct gemm_problem *p = &test.products.work.problem;
    *p = (struct gemm_problem){.dtype = dtype, .m = 4096, .n = 4096, .k = 4096};
    while (p->m > 16 && is_too_long(t, &test)) {
        p->m = p->n = p->m / 2;
        p->k = MAX(p->m, 128);
    }
    test.count = products_in_time(t, &test);
    struct gemm_request request = {.dtype = dtype,
                                   .shape = {p->m, p->n, p->k},
                                   .data = DATA_EXACT,
                                   .library = GEMM_VENDOR,
                                   .algorithms = 1};
    struct err why = {0};
    if (products_create(&test.products, t->pipes.queue, &request, &why) == ST_OK)
        *APPEND(t->tests, t->count) = test;
    else if (why.status != ST_UNAVAILABLE)
        err_set(e, why.status, "%s", why.text);
}

static void add_products(struct sdc_tests *t, enum dtype dtype, const char *units, struct err *e)
{
    struct device *device = t->muted.device;
    struct sdc_test deep = own_products(t, dtype, false), stored = own_products(t, dtype, true);
    bool own = is_chosen(units, deep.unit);
    /* The tensor units cannot sum fp8 exactly. */
    bool vendor = t->pipes.info->is_gpu && dtype != DTYPE_FP8 &&
                  is_chosen(units, new_test(SDC_VENDOR, (int)dtype).unit);
    if (!device_has_dtype(device, dtype) || !(own || vendor) || err_failed(e))
        return;
    struct err none = {0};
    enum gemm_path path = gemm_find_path(device, &deep.products.work.problem, false, &none);
    deep.products.work.path = stored.products.work.path = path;
    if (own && !err_failed(&none)) {
        *APPEND(t->tests, t->count) = deep;
        *APPEND(t->tests, t->count) = stored;
    }
    if (vendor && (!own || err_failed(&none) || path != GEMM_BULK))
        add_vendor_products(t, dtype, e);
}

/* Own products take turns in one set of buffers. */
static void allocate_products(struct sdc_tests *t, struct err *e)
{
    size_t a = 0, b = 0, d = 0, tiles = 0;
    for (const struct sdc_test *test = t->tests; test && test < t->tests + t->count; test++) {
        const struct gemm_problem *p = &test->products.work.problem;
        if (test->family != SDC_PRODUCT)
            continue;
        a = MAX(a, (size_t)(p->m * p->k) * dtype_bytes(p->dtype));
        b = MAX(b, (size_t)(p->n * p->k) * dtype_bytes(p->dtype));
        d = MAX(d, gemm_product_bytes(p));
        tiles = MAX(tiles, sdc_tiles_bytes(test));
    }
    if (!tiles)
        return;
    struct device *device = t->muted.device;
    void *shared[] = {device_alloc(device, MEMORY_DEVICE, a, e),
                      device_alloc(device, MEMORY_DEVICE, b, e),
                      device_alloc(device, MEMORY_DEVICE, d, e)};
    t->tiles = device_alloc(device, MEMORY_DEVICE, tiles, e);
    t->result_bytes = MAX(t->result_bytes, tiles);
    for (struct sdc_test *test = t->tests; test < t->tests + t->count; test++) {
        if (test->family != SDC_PRODUCT)
            continue;
        test->products.work.a = shared[0];
        test->products.work.b = shared[1];
        test->products.work.c = test->stored ? shared[2] : NULL;
    }
}

/* Without products, the tensor pipes are the load. */
static void add_pipe(struct sdc_tests *t, enum pipe_kind kind, bool products)
{
    struct sdc_test test = new_test(SDC_PIPE, (int)kind);
    test.kind = kind;
    bool two_ways =
        pipe_is_tensor(kind) && kind != PIPE_FP64_TENSOR && same_text(t->pipes.info->arch, "sm_90");
    for (int way = 0; way <= two_ways; way++)
        for (int exact = 1; exact >= 0; exact--) {
            test.mma_sync = way;
            test.exact = exact;
            test.heavy = !products && pipe_is_tensor(kind) && !exact && !way;
            *APPEND(t->tests, t->count) = test;
        }
}

/* Spreads the heavy tests evenly among the rest, so that the power never falls for long. */
static void interleave(struct sdc_tests *t)
{
    size_t heavy = 0, next[2] = {0}, placed = 0;
    for (size_t i = 0; i < t->count; i++)
        heavy += t->tests[i].heavy;
    struct sdc_test *order = xcalloc(t->count, sizeof *order);
    for (size_t i = 0; i < t->count; i++) {
        bool want = placed * t->count < heavy * (i + 1);
        while (t->tests[next[want]].heavy != want)
            next[want]++;
        order[i] = t->tests[next[want]++];
        placed += want;
    }
    free(t->tests);
    t->tests = order;
}

static void discard(struct sink *sink, json_object *record)
{
    (void)sink;
    json_object_put(record);
}

enum status sdc_tests_open(struct sdc_tests *t, struct job *job, const char *units, double length_s,
                           struct err *e)
{
    static struct sink nowhere = {discard};
    *t = (struct sdc_tests){.muted = *job, .length_s = length_s};
    t->muted.sink = &nowhere;
    t->model = job->part->pci_id ? catalog_gpu(job->part->pci_id, e) : NULL;
    if (pipes_run_open(&t->pipes, job, 0, false, e) != ST_OK)
        return e->status;
    t->result_bytes = t->pipes.units * sizeof(struct pipes_report);
    for (enum dtype dtype = 0; dtype < DTYPE_FP4; dtype++)
        add_products(t, dtype, units, e);
    allocate_products(t, e);
    bool products = t->count || units;
    for (enum pipe_kind kind = 0; kind < PIPE_COUNT; kind++)
        if (is_chosen(units, pipe_names[kind]) && pipes_device_has(job->device, kind))
            add_pipe(t, kind, products);
    if (!t->count)
        return err_set(e, ST_UNAVAILABLE, "%s has none of the chosen units", job->part->name);
    interleave(t);
    return e->status;
}

void sdc_tests_close(struct sdc_tests *t)
{
    pipes_run_close(&t->pipes);
    free(t->tests);
}
