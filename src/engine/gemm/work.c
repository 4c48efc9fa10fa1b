#include "engine/gemm/work.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "device/code.h"

/* Enough to fall in each of 500 tiles, 9,997 times in 10,000. */
enum { GPU_PROBES = 4096, HOST_PROBES = 256 };

const char *const gemm_library_names[] = {"auto", "own", "portable", "vendor", NULL};

double gemm_operations(const struct gemm_problem *problem)
{
    return 2.0 * (double)problem->m * (double)problem->n * (double)problem->k;
}

size_t gemm_product_bytes(const struct gemm_problem *problem)
{
    return (size_t)problem->m * (size_t)problem->n * dtype_product_bytes(problem->dtype);
}

double gemm_peak(const struct device_info *info, const struct gpu_model *model, enum dtype dtype)
{
    return model && !model->rated ? info->units * info->clock_hz * model->per_clock[dtype] / 1e12
                                  : 0;
}

static void *make_operand(const struct gemm_work *work, int64_t rows, uint64_t seed, struct err *e)
{
    struct matrix_fill_args fill = {.dtype = work->problem.dtype,
                                    .data = work->data,
                                    .count = (uint64_t)rows * (uint64_t)work->problem.k,
                                    .seed = seed};
    fill.matrix = device_alloc(queue_device(work->queue), MEMORY_DEVICE,
                               fill.count * dtype_bytes(fill.dtype), e);
    matrix_enqueue_fill(work->queue, &fill, e);
    return fill.matrix;
}

/* Whether the work goes to Assay's own kernel, whose path it then has. */
static bool choose_own(struct gemm_work *work, const struct gemm_request *request, bool listed,
                       struct err *e)
{
    struct device *device = queue_device(work->queue);
    const struct device_info *info = device_info(device);
    if (request->library == GEMM_VENDOR)
        return false;
    if (request->library != GEMM_AUTO) {
        work->path =
            gemm_find_path(device, &work->problem, request->library == GEMM_PORTABLE_OWN, e);
        return true;
    }
    if (!listed && !code_lacks_blas(info->backend))
        return false;
    struct err why = {0};
    work->path = gemm_find_path(device, &work->problem, false, &why);
    return !err_failed(&why) && (work->path == GEMM_BULK || code_lacks_blas(info->backend));
}

enum status gemm_work_create(struct gemm_work *out, struct queue *queue,
                             const struct gemm_request *request, struct err *e)
{
    enum dtype dtype = request->dtype;
    enum matrix_data data = request->data;
    struct gemm_shape shape = request->shape;
    /* Sines add up without cancelling, and the narrow sum would drop them once it is large. */
    bool fast = dtype == DTYPE_FP8 && data != DATA_TRIG;
    *out = (struct gemm_work){.queue = queue,
                              .problem = {.dtype = dtype,
                                          .m = shape.m,
                                          .n = shape.n,
                                          .k = shape.k,
                                          .fast_accumulation = fast},
                              .data = data};
    if (err_failed(e))
        return e->status;
    struct device *device = queue_device(queue);
    const struct gpu_model *model =
        device_info(device)->is_gpu && !request->untried ? request->model : NULL;
    bool own = choose_own(out, request, model && model->gemm_own >> dtype & 1, e);
    out->problem.a_transposed = out->problem.b_transposed =
        own ? GEMM_TRANSPOSED(dtype) : model && model->gemm_transposed >> dtype & 1;
    out->plan = own ? NULL : gemm_plan_create(device, &out->problem, request->algorithms, e);
    out->algorithms = out->plan ? gemm_plan_algorithms(out->plan) : 1;
    out->a = make_operand(out, shape.m, 1, e);
    out->b = make_operand(out, shape.n, 2, e);
    out->c = device_alloc(device, MEMORY_DEVICE, gemm_product_bytes(&out->problem), e);
    out->probes = device_alloc(device, MEMORY_DEVICE, GPU_PROBES * sizeof(struct probe), e);
    return e->status;
}

void gemm_work_enqueue_tiles(const struct gemm_work *work, struct gemm_tile *tiles,
                             uint32_t rotation, struct err *e)
{
    struct gemm_args args = {.d = work->c,
                             .tiles = tiles,
                             .a = work->a,
                             .b = work->b,
                             .dtype = work->problem.dtype,
                             .m = (uint32_t)work->problem.m,
                             .n = (uint32_t)work->problem.n,
                             .k = (uint32_t)work->problem.k,
                             .rotation = rotation};
    gemm_enqueue(work->queue, work->path, &args, e);
}

void gemm_work_enqueue(struct queue *queue, void *state, struct err *e)
{
    struct gemm_work work = *(const struct gemm_work *)state;
    work.queue = queue;
    if (work.plan)
        queue_gemm(queue, work.plan, work.algorithm, work.a, work.b, work.c, e);
    else
        gemm_work_enqueue_tiles(&work, NULL, 0, e);
}

const char *gemm_work_kernels(const struct gemm_work *work)
{
    return work->plan ? NULL : gemm_path_names[work->path];
}

const char *gemm_work_note(const struct gemm_work *work)
{
    return work->plan || work->path == GEMM_BULK
               ? NULL
               : "by portable kernels, which do not reach the chip's peak and are not held to it";
}

void gemm_work_poison(const struct gemm_work *work, struct err *e)
{
    /* int32 has no NaN, and -1 is a likely product; this one is far beyond any. */
    uint8_t byte = work->problem.dtype == DTYPE_INT8 ? 0x80 : 0xff;
    queue_set(work->queue, work->c, byte, gemm_product_bytes(&work->problem), e);
}

double gemm_tolerance(const struct gemm_problem *problem, const struct probe *probe)
{
    double k = (double)problem->k, size = fabs(probe->reference);
    /* No partial sum is likely to have been larger than this. */
    double partial = size + 4 * probe->norm;
    /* Errors of rounding to nearest walk at random, unless periodic terms build up a large sum.
     * Tensor cores truncate after each group of terms, so theirs always add up; tf32 also truncates
     * both operands. */
    double rounded = 4 * sqrt(k) * partial + k / 4 * size, truncated = (k / 8 + 4) * 0x1p-23;
    switch (problem->dtype) {
    case DTYPE_FP64:
        return 0x1p-53 * rounded;
    case DTYPE_FP32:
        return 0x1p-24 * rounded;
    case DTYPE_TF32:
        return (truncated + 0x1p-9) * partial;
    case DTYPE_FP16:
        return truncated * partial + 0x1p-11 * size + 0x1p-24;
    case DTYPE_BF16:
        return truncated * partial + 0x1p-8 * size;
    case DTYPE_FP8:
    case DTYPE_FP4:
        /* Hopper sums fp8 with 13 fraction bits: all the way, or between promotions to fp32. How
         * many bits fp4's sums have is not documented. */
        return (problem->fast_accumulation ? k / 32 + 32 : 64) * 0x1p-13 * partial + 0x1p-8 * size;
    default:
        return 0;
    }
}

static enum status run_probes(const struct gemm_work *work, struct probe *probes, uint32_t count,
                              struct err *e)
{
    struct matrix_probe_args args = {.a = work->a,
                                     .b = work->b,
                                     .c = work->c,
                                     .dtype = work->problem.dtype,
                                     .m = (uint64_t)work->problem.m,
                                     .n = (uint32_t)work->problem.n,
                                     .k = (uint64_t)work->problem.k,
                                     .transposed = work->problem.a_transposed,
                                     .probes = work->probes,
                                     .count = count};
    /* A probe that the device never fills in stays a NaN, and fails. */
    for (uint32_t i = 0; i < count; i++)
        probes[i].found = probes[i].reference = probes[i].norm = NAN;
    queue_copy(work->queue, work->probes, probes, count * sizeof(*probes), e);
    matrix_enqueue_probe(work->queue, &args, e);
    return queue_read(work->queue, probes, work->probes, count * sizeof(*probes), e);
}

static double error_share(const struct gemm_problem *problem, const struct probe *probe)
{
    double error = fabs(probe->found - probe->reference);
    double share = error == 0 ? 0 : error / gemm_tolerance(problem, probe);
    return isnan(share) ? INFINITY : share;
}

struct probe gemm_work_probe(const struct gemm_work *work, uint64_t index, struct err *e)
{
    struct probe probe = {.index = index};
    run_probes(work, &probe, 1, e);
    return probe;
}

static void report_mismatch(struct job *job, const struct gemm_work *work,
                            const struct probe *worst, unsigned wrong, unsigned count,
                            struct err *e)
{
    uint64_t m = (uint64_t)work->problem.m, row = worst->index % m, column = worst->index / m;
    json_object *detail = json_object_new_object();
    json_set_integer(detail, "row", (int64_t)row);
    json_set_integer(detail, "column", (int64_t)column);
    json_set_format(detail, "expected", "%.17g", worst->reference);
    json_set_format(detail, "found", "%.17g", worst->found);
    json_set_integer(detail, "count", wrong);
    json_set_text(detail, "kernels", gemm_work_kernels(work));
    job_mismatch(job, detail, e,
                 "%u of %u sampled elements of the %s product are wrong; at row %" PRIu64
                 ", column %" PRIu64 " expected %.9g, found %.9g",
                 wrong, count, dtype_names[work->problem.dtype], row, column, worst->reference,
                 worst->found);
}

/* Sampling would miss a lone element that is NaN or was never written, so the whole product is
 * searched for one, by crossing it with itself. Returns its index, or `otherwise`. */
static uint64_t find_non_number(const struct gemm_work *work, uint64_t otherwise, struct err *e)
{
    struct difference found = {0};
    struct matrix_cross_args args = {.plain = work->c,
                                     .rotated = work->c,
                                     .dtype = work->problem.dtype,
                                     .m = (uint32_t)work->problem.m,
                                     .n = (uint32_t)work->problem.n,
                                     .difference = (struct difference *)work->probes};
    queue_set(work->queue, args.difference, 0, sizeof(found), e);
    matrix_enqueue_cross(work->queue, &args, e);
    queue_read(work->queue, &found, args.difference, sizeof(found), e);
    return found.count ? MIN(found.index, (uint64_t)args.m * args.n - 1) : otherwise;
}

double gemm_work_verify(struct job *job, const struct gemm_work *work, struct err *e)
{
    if (err_failed(e))
        return NAN;
    uint32_t count = device_info(queue_device(work->queue))->is_gpu ? GPU_PROBES : HOST_PROBES;
    uint64_t m = (uint64_t)work->problem.m, elements = m * (uint64_t)work->problem.n;
    const uint64_t chosen[] = {0, m - 1, elements - m, elements - 1,
                               find_non_number(work, elements / 2, e)};
    struct probe *probes = xcalloc(count, sizeof(*probes));
    for (uint32_t i = 0; i < count; i++)
        probes[i].index = i < COUNT(chosen) ? chosen[i] : random_word(3, i) % elements;

    double largest = 0;
    unsigned wrong = 0, worst = 0;
    run_probes(work, probes, count, e);
    for (uint32_t i = 0; i < count && !err_failed(e); i++) {
        double share = error_share(&work->problem, &probes[i]);
        wrong += share > 1;
        worst = share > largest ? i : worst;
        largest = fmax(largest, share);
    }
    if (wrong)
        report_mismatch(job, work, &probes[worst], wrong, count, e);
    free(probes);
    return largest;
}

json_object *gemm_work_params(const struct gemm_work *work)
{
    const struct gemm_problem *p = &work->problem;
    json_object *params = json_object_new_object();
    json_set_format(params, "shape", "%" PRId64 "x%" PRId64 "x%" PRId64, p->m, p->n, p->k);
    json_set_text(params, "data", matrix_data_names[work->data]);
    if (p->fast_accumulation)
        json_set_text(params, "accumulation", "fast");
    json_set_text(params, "layout", p->a_transposed ? "NT" : "TN");
    json_set_text(params, "library", work->plan ? gemm_plan_library(work->plan) : "own");
    json_set_text(params, "kernels", gemm_work_kernels(work));
    return params;
}
