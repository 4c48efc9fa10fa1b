#include "device/kernels/gemm.h"

#include <stdio.h>

#include "base/alloc.h"
#include "device/code.h"
#include "kernels/gemm_hash.h"
#include "kernels/matrix.h"

const char *const gemm_path_names[] = {[GEMM_BULK] = "bulk", [GEMM_PORTABLE] = "portable"};

struct entry {
    char name[32];
};

static struct entry entry_of(enum gemm_path path, enum dtype dtype)
{
    struct entry entry;
    snprintf(entry.name, sizeof entry.name, "gemm_%s_%s", gemm_path_names[path],
             dtype_names[dtype]);
    return entry;
}

enum gemm_path gemm_find_path(struct device *device, const struct gemm_problem *p, bool portable,
                              struct err *e)
{
    const struct device_info *info = device_info(device);
    const char *type = dtype_names[p->dtype];
    int64_t bytes = dtype_bytes(p->dtype);
    if (!device_has_dtype(device, p->dtype))
        err_set(e, ST_UNAVAILABLE, "%s has no %s", info->name, type);
    else if (info->is_gpu &&
             !code_has_kernel(device, "gemm", entry_of(GEMM_PORTABLE, p->dtype).name))
        err_set(e, ST_UNAVAILABLE, "this Assay has no %s kernel of its own for %s", type,
                info->arch);
    else if ((GEMM_TRANSPOSED(p->dtype) ? p->n : p->k) * bytes % 16 ||
             p->m * dtype_product_bytes(p->dtype) % 16)
        err_set(e, ST_UNAVAILABLE, "Assay's own kernels need rows that are multiples of 16 bytes");
    else if (p->dtype == DTYPE_FP8 && !p->fast_accumulation)
        err_set(e, ST_UNAVAILABLE, "Assay's own kernels would lose the sums of this data in fp8");
    bool bulk = !portable && code_has_kernel(device, "gemm", entry_of(GEMM_BULK, p->dtype).name);
    return bulk ? GEMM_BULK : GEMM_PORTABLE;
}

size_t gemm_tiles_across(const struct gemm_problem *problem)
{
    return (size_t)CEIL_DIV(problem->m, GEMM_TILE_M(problem->dtype));
}

size_t gemm_tile_count(const struct gemm_problem *problem)
{
    return gemm_tiles_across(problem) * (size_t)CEIL_DIV(problem->n, GEMM_TILE_N);
}

static double host_sum(const struct gemm_args *args, uint64_t i, uint64_t j)
{
    bool transposed = GEMM_TRANSPOSED(args->dtype);
    double sum = 0;
    for (uint64_t l = 0; l < args->k; l++)
        sum += matrix_load(args->a, args->dtype, transposed ? l * args->m + i : i * args->k + l) *
               matrix_load(args->b, args->dtype, transposed ? l * args->n + j : j * args->k + l);
    return sum;
}

/* For the host's types, fp64 and fp32. A thread stands for an SM. */
static void host_product(const void *arguments, unsigned thread, unsigned threads)
{
    struct gemm_args args;
    memcpy(&args, arguments, sizeof args); /* a graph's copy is less aligned */
    uint64_t width = GEMM_TILE_M(args.dtype), across = CEIL_DIV(args.m, width);
    for (uint64_t tile = (thread + args.rotation) % threads;
         tile < across * CEIL_DIV(args.n, GEMM_TILE_N); tile += threads) {
        uint64_t top = tile / across * GEMM_TILE_N, left = tile % across * width, hash = 0;
        for (uint64_t j = top; j < MIN(top + GEMM_TILE_N, args.n); j++)
            for (uint64_t i = left; i < MIN(left + width, args.m); i++) {
                double sum = host_sum(&args, i, j);
                hash = random_word(hash, element_bits(&sum, sizeof sum, 0));
                if (args.d)
                    matrix_store(args.d, args.dtype, j * args.m + i, sum);
            }
        if (args.tiles)
            args.tiles[tile] = (struct gemm_tile){hash, thread, 1};
    }
}

static void map_tensors(struct device *device, struct gemm_args *args, struct err *e)
{
    enum dtype dtype = args->dtype,
               product = dtype_product_bytes(dtype) == 2 ? DTYPE_BF16 : DTYPE_FP32;
    unsigned depth = GEMM_DEPTH_BYTES(GEMM_BULK) / dtype_bytes(dtype), width = GEMM_TILE_M(dtype);
    struct code_tensor a = {args->a, dtype, args->k, args->m, depth, width / GEMM_CLUSTER, false};
    struct code_tensor b = {args->b, dtype, args->k, args->n, depth, GEMM_TILE_N, false};
    struct code_tensor d = {args->d,         product, args->m, args->n, 128 / dtype_bytes(product),
                            GEMM_PATCH_ROWS, false};
    if (GEMM_TRANSPOSED(dtype)) {
        a = (struct code_tensor){args->a, dtype, args->m, args->k, width, depth / GEMM_CLUSTER,
                                 true};
        b = (struct code_tensor){args->b, dtype, args->n, args->k, GEMM_TILE_N, depth, true};
    }
    code_map_tensor(device, &a, &args->a_map, e);
    code_map_tensor(device, &b, &args->b_map, e);
    if (args->d && dtype != DTYPE_FP64 &&
        dtype != DTYPE_FP32) /* whose threads store D themselves */
        code_map_tensor(device, &d, &args->d_map, e);
}

struct launch gemm_launch(const struct device_info *info, enum gemm_path path, enum dtype dtype)
{
    unsigned cluster = path == GEMM_BULK ? GEMM_CLUSTER : 1;
    return (struct launch){.blocks = (unsigned)info->units / cluster * cluster,
                           .threads = path == GEMM_BULK ? GEMM_BULK_THREADS : GEMM_MATH_THREADS,
                           .shared_bytes = GEMM_SHARED_BYTES(path, dtype)};
}

void gemm_enqueue(struct queue *queue, enum gemm_path path, struct gemm_args *args, struct err *e)
{
    if (err_failed(e))
        return;
    if (path == GEMM_BULK)
        map_tensors(queue_device(queue), args, e);
    struct entry entry = entry_of(path, args->dtype);
    struct launch launch = gemm_launch(device_info(queue_device(queue)), path, args->dtype);
    launch.family = "gemm";
    launch.entry = entry.name;
    launch.host = host_product;
    launch.args = args;
    launch.args_size = sizeof *args;
    launch.operations = 2.0 * args->m * args->n * args->k;
    queue_launch(queue, &launch, e);
}

static void host_hash(const void *arguments, unsigned thread, unsigned threads)
{
    const struct gemm_hash_args *args = arguments;
    for (unsigned tile = thread; tile < args->tile_count; tile += threads)
        args->tiles[tile].hash += gemm_hash_share(args, tile, 0, 1);
}

void gemm_enqueue_hash(struct queue *queue, const struct gemm_problem *problem, const void *d,
                       struct gemm_tile *tiles, struct err *e)
{
    uint32_t bytes = dtype_product_bytes(problem->dtype);
    struct gemm_hash_args args = {.tiles = tiles,
                                  .d = d,
                                  .rows = (uint32_t)problem->n,
                                  .row_words = (uint32_t)problem->m * bytes / 8,
                                  .tile_words = GEMM_TILE_M(problem->dtype) * bytes / 8,
                                  .tile_count = (uint32_t)gemm_tile_count(problem)};
    struct launch launch = {.family = "gemm_hash",
                            .entry = "gemm_hash",
                            .blocks = args.tile_count,
                            .threads = GEMM_HASH_THREADS,
                            .host = host_hash,
                            .args = &args,
                            .args_size = sizeof args,
                            .bytes = 8.0 * args.rows * args.row_words};
    queue_launch(queue, &launch, e);
}
