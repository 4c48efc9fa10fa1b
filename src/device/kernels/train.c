#include "device/kernels/train.h"

#include <string.h>

#include "base/alloc.h"
#include "device/code.h"
#include "device/host/core_pool.h"
#include "device/kernels/gemm.h"
#include "kernels/train.h"
#include "kernels/train_product.h"

/* The host twins of kernels/train.cu. */

#define GRAIN 64

static void train_host_init(const void *given, unsigned thread, unsigned threads)
{
    const struct train_init_args *args = given;
    struct core_share mine = core_pool_share(args->count, GRAIN, thread, threads);
    for (uint64_t i = args->first + mine.begin; i < args->first + mine.end; i++)
        args->master[i] = train_initial(args, i);
}

static void train_host_embed(const void *given, unsigned thread, unsigned threads)
{
    const struct train_embed_args *args = given;
    size_t width = args->width;
    for (size_t row = thread; row < args->rows; row += threads) {
        const float *token = (const float *)args->tokens + (size_t)args->batch[row].input * width;
        const float *position = (const float *)args->positions + row % args->sequence * width;
        for (size_t i = 0; i < width; i++)
            ((float *)args->stream)[row * width + i] = token[i] + position[i];
    }
}

static void train_host_embed_backward(const void *given, unsigned thread, unsigned threads)
{
    const struct train_embed_args *args = given;
    const float *stream = args->stream;
    size_t width = args->width;
    for (size_t row = thread; row < args->rows; row += threads) {
        float *sum = (float *)args->tokens + (size_t)args->batch[row].input * width;
        for (int32_t at = args->batch[row].leads ? (int32_t)row : -1; at >= 0;
             at = args->batch[at].next)
            for (size_t i = 0; i < width; i++)
                sum[i] += stream[(size_t)at * width + i];
    }
    for (size_t position = thread; position < args->sequence; position += threads) {
        float *sum = memset((float *)args->positions + position * width, 0, width * sizeof *sum);
        for (size_t row = position; row < args->rows; row += args->sequence)
            for (size_t i = 0; i < width; i++)
                sum[i] += stream[row * width + i];
    }
}

static void train_host_norm(const void *given, unsigned thread, unsigned threads)
{
    const struct train_norm_args *args = given;
    size_t width = args->width;
    const float *gain = args->weights, *bias = gain + width;
    for (size_t row = thread; row < args->rows; row += threads) {
        const float *x = (const float *)args->in + row * width;
        float mean = 0, variance = 0;
        for (size_t i = 0; i < width; i++)
            mean += x[i];
        mean /= (float)width;
        for (size_t i = 0; i < width; i++)
            variance += (x[i] - mean) * (x[i] - mean);
        float inverse = 1 / sqrtf(variance / (float)width + TRAIN_NORM_EPSILON);
        args->moments[row] = (struct train_moments){mean, inverse};
        for (size_t i = 0; i < width; i++)
            ((float *)args->out)[row * width + i] = (x[i] - mean) * inverse * gain[i] + bias[i];
    }
}

static void norm_row_backward(const struct train_norm_backward_args *args, size_t row, float *parts)
{
    size_t width = args->width;
    const float *x = (const float *)args->in + row * width, *gain = args->weights;
    const float *d = (const float *)args->d_out + row * width;
    float *stream = (float *)args->stream + row * width;
    float mean = args->moments[row].mean, inverse = args->moments[row].inverse_deviation;
    float plain = 0, weighted = 0;
    for (size_t i = 0; i < width; i++) {
        plain += d[i] * gain[i];
        weighted += d[i] * gain[i] * (x[i] - mean) * inverse;
    }
    for (size_t i = 0; i < width; i++) {
        float normal = (x[i] - mean) * inverse;
        stream[i] = (args->adds ? stream[i] : 0) +
                    (d[i] * gain[i] - (plain + normal * weighted) / (float)width) * inverse;
        parts[i] += d[i] * normal;
        parts[width + i] += d[i];
        parts[2 * width + i] += stream[i];
    }
}

static void train_host_norm_backward(const void *given, unsigned thread, unsigned threads)
{
    const struct train_norm_backward_args *args = given;
    size_t each = 3 * (size_t)args->width;
    for (size_t group = thread; group < args->groups; group += threads) {
        float *parts = memset(args->parts + group * each, 0, each * sizeof *parts);
        for (size_t row = group; row < args->rows; row += args->groups)
            norm_row_backward(args, row, parts);
    }
}

static void train_host_gelu(const void *given, unsigned thread, unsigned threads)
{
    const struct train_gelu_args *args = given;
    const float *in = args->in;
    struct core_share mine = core_pool_share(args->count, GRAIN, thread, threads);
    for (uint64_t i = mine.begin; i < mine.end; i++)
        ((float *)args->out)[i] = in[i] * train_gelu_gate(in[i]);
}

static void train_host_slope(const void *given, unsigned thread, unsigned threads)
{
    const struct train_slope_args *args = given;
    const float *in = args->in;
    float *gradient = args->gradient;
    size_t width = args->width;
    for (size_t group = thread; group < args->groups; group += threads) {
        float *sum = memset(args->parts + group * width, 0, width * sizeof *sum);
        for (size_t row = group; row < args->rows; row += args->groups)
            for (size_t i = 0, at = row * width; i < width; i++, at++) {
                if (in)
                    gradient[at] *= train_gelu_slope(in[at]);
                sum[i] += gradient[at];
            }
    }
}

static void train_host_columns(const void *given, unsigned thread, unsigned threads)
{
    const struct train_columns_args *args = given;
    struct core_share mine =
        core_pool_share(args->rest ? args->width : args->count, GRAIN, thread, threads);
    for (size_t column = mine.begin; column < mine.end; column++) {
        float sum = 0;
        for (size_t group = 0; group < args->groups; group++)
            sum += args->parts[group * args->width + column];
        if (column < args->count)
            ((float *)args->out)[column] = sum;
        else if (args->rest)
            ((float *)args->rest)[column - args->count] = sum;
    }
}

static void train_host_loss(const void *given, unsigned thread, unsigned threads)
{
    const struct train_loss_args *args = given;
    for (size_t row = thread; row < args->rows; row += threads) {
        float *x = (float *)args->logits + row * args->width, most = x[0];
        size_t target = (size_t)args->batch[row].target;
        double sum = 0;
        for (size_t i = 0; i < args->width; i++)
            most = x[i] > most ? x[i] : most;
        for (size_t i = 0; i < args->width; i++)
            sum += expf(x[i] - most);
        float level = most + (float)log(sum);
        args->losses[row] = level - x[target];
        for (size_t i = 0; i < args->width; i++)
            x[i] = (expf(x[i] - level) - (float)(i == target)) / (float)args->rows;
    }
}

static void train_host_squares(const void *given, unsigned thread, unsigned threads)
{
    const struct train_squares_args *args = given;
    const float *in = args->in;
    for (unsigned part = thread; part < TRAIN_SQUARE_PARTS; part += threads) {
        struct core_share span = core_pool_share(args->count, GRAIN, part, TRAIN_SQUARE_PARTS);
        double sum = 0;
        for (uint64_t i = span.begin; i < span.end; i++)
            sum += in[i] * in[i];
        args->parts[part] = (float)sum;
    }
}

static void train_host_total(const void *given, unsigned thread, unsigned threads)
{
    const struct train_total_args *args = given;
    (void)threads;
    if (thread)
        return;
    double sum = 0;
    for (uint32_t i = 0; i < args->count; i++)
        sum += args->in[i];
    *args->out = (float)sum * args->scale;
}

static uint64_t sum_quads(const void *words, unsigned span, uint64_t first, uint64_t end)
{
    uint64_t sum = 0;
    for (uint64_t i = first; i < end; i++) {
        uint32_t quad[4];
        memcpy(quad, (const char *)words + i * sizeof quad, sizeof quad);
        sum += train_checksum_term(quad[0], quad[1], quad[2], quad[3], span, i);
    }
    return sum;
}

static void train_host_checksum(const void *given, unsigned thread, unsigned threads)
{
    const struct train_checksum_args *args = given;
    for (unsigned span = 0; span < TRAIN_CHECKSUM_SPANS; span++) {
        struct core_share mine = core_pool_share(args->spans[span].quads, GRAIN, thread, threads);
        __atomic_fetch_add(args->sum,
                           sum_quads(args->spans[span].words, span, mine.begin, mine.end),
                           __ATOMIC_RELAXED);
    }
}

static void train_host_adam(const void *given, unsigned thread, unsigned threads)
{
    const struct train_adam_args *args = given;
    float scale = train_clipping(args);
    struct core_share mine = core_pool_share(args->count, GRAIN, thread, threads);
    for (uint64_t i = mine.begin; i < mine.end; i++)
        train_adam_update(args, ((const float *)args->gradients)[i] * scale, &args->master[i],
                          &args->first[i], &args->second[i]);
    const float *const arrays[] = {args->master, args->first, args->second};
    for (unsigned span = 0; args->checksum && span < COUNT(arrays); span++)
        __atomic_fetch_add(args->checksum,
                           sum_quads(arrays[span], span, mine.begin / 4, mine.end / 4),
                           __ATOMIC_RELAXED);
}

static void train_host_hash(const void *given, unsigned thread, unsigned threads)
{
    const struct train_hash_args *args = given;
    struct core_share mine = core_pool_share(args->count, GRAIN, thread, threads);
    uint64_t sum = 0;
    for (uint64_t i = mine.begin; i < mine.end; i++)
        sum += train_hash_term(args->words[i], i);
    __atomic_fetch_add(args->hash, sum, __ATOMIC_RELAXED);
}

enum {
    THREADS = 256,
    WARP = 32,
    NORM_GROUPS = 512,  /* about four blocks for each SM */
    SLOPE_GROUPS = 128, /* its rows are up to four times as wide */
};

/* The arguments of launch_kernel that name a kernel, its twin and their arguments. */
#define KERNEL(name, args) "train_" #name, train_host_##name, (args), sizeof *(args)

static void launch_kernel(struct queue *queue, const char *entry, core_pool_work *host,
                          const void *args, size_t args_size, uint64_t blocks, unsigned threads,
                          double elements, struct err *e)
{
    struct launch launch = {.family = "train",
                            .entry = entry,
                            .blocks = (unsigned)blocks,
                            .threads = threads,
                            .host = host,
                            .args = args,
                            .args_size = args_size,
                            .bytes = 2 * elements};
    queue_launch(queue, &launch, e);
}

static unsigned row_threads(uint32_t width)
{
    return MIN(CEIL_DIV(width / 8, WARP) * WARP, 1024);
}

static uint32_t groups_of(uint32_t rows, uint32_t most)
{
    return MIN(CEIL_DIV(rows, 8), most);
}

size_t train_parts_count(uint32_t rows, uint32_t width)
{
    uint32_t slope_groups = MAX(groups_of(rows, SLOPE_GROUPS), rows / GEMM_TILE_N);
    return (size_t)width * MAX(3 * groups_of(rows, NORM_GROUPS), 4 * slope_groups);
}

void train_enqueue_init(struct queue *queue, const struct train_init_args *args, struct err *e)
{
    launch_kernel(queue, KERNEL(init, args), CEIL_DIV(args->count / 8, THREADS), THREADS,
                  3.0 * (double)args->count, e);
}

void train_enqueue_embed(struct queue *queue, const struct train_embed_args *args, struct err *e)
{
    launch_kernel(queue, KERNEL(embed, args), args->rows, row_threads(args->width),
                  3.0 * args->rows * args->width, e);
}

void train_enqueue_embed_backward(struct queue *queue, const struct train_embed_args *args,
                                  struct err *e)
{
    launch_kernel(queue, KERNEL(embed_backward, args), args->rows + args->sequence,
                  row_threads(args->width), 2.0 * args->rows * args->width, e);
}

void train_enqueue_norm(struct queue *queue, const struct train_norm_args *args, struct err *e)
{
    launch_kernel(queue, KERNEL(norm, args), args->rows, row_threads(args->width),
                  2.0 * args->rows * args->width, e);
}

static void add_columns(struct queue *queue, const struct train_columns_args *args, struct err *e)
{
    launch_kernel(queue, KERNEL(columns, args), args->width / WARP, 512,
                  2.0 * args->groups * args->width, e);
}

void train_enqueue_norm_backward(struct queue *queue, struct train_norm_backward_args args,
                                 void *d_weights, void *d_bias_before, struct err *e)
{
    args.groups = groups_of(args.rows, NORM_GROUPS);
    launch_kernel(queue, KERNEL(norm_backward, &args), args.groups, row_threads(args.width),
                  4.0 * args.rows * args.width, e);
    add_columns(queue,
                &(struct train_columns_args){d_weights, d_bias_before, args.parts, args.groups,
                                             3 * args.width, 2 * args.width},
                e);
}

void train_enqueue_gelu(struct queue *queue, const struct train_gelu_args *args, struct err *e)
{
    launch_kernel(queue, KERNEL(gelu, args), CEIL_DIV(args->count / 8, THREADS), THREADS,
                  2.0 * (double)args->count, e);
}

void train_enqueue_slope(struct queue *queue, struct train_slope_args args, void *d_bias,
                         struct err *e)
{
    args.groups = groups_of(args.rows, SLOPE_GROUPS);
    launch_kernel(queue, KERNEL(slope, &args), CEIL_DIV(args.width / 8 * args.groups, THREADS),
                  THREADS, (args.in ? 3.0 : 1.0) * args.rows * args.width, e);
    add_columns(
        queue,
        &(struct train_columns_args){d_bias, NULL, args.parts, args.groups, args.width, args.width},
        e);
}

bool train_has_sloped_product(struct device *device, uint32_t rows, uint32_t width)
{
    return (rows | width) % TRAIN_PRODUCT_SIDE == 0 &&
           code_has_kernel(device, "train_product", "train_product");
}

void train_enqueue_sloped_product(struct queue *queue, const void *a, const void *b, uint32_t k,
                                  struct train_slope_args slope, void *d_bias, struct err *e)
{
    if (err_failed(e))
        return;
    struct device *device = queue_device(queue);
    struct train_product_args args = {.product = {.d = slope.gradient,
                                                  .dtype = DTYPE_BF16,
                                                  .m = slope.width,
                                                  .n = slope.rows,
                                                  .k = k},
                                      .in = slope.in,
                                      .parts = slope.parts};
    code_map_tensor(device, &(struct code_tensor){a, DTYPE_BF16, slope.width, k, 64, 64, false},
                    &args.product.a_map, e);
    code_map_tensor(device,
                    &(struct code_tensor){b, DTYPE_BF16, k, slope.rows, 64, GEMM_TILE_N, false},
                    &args.product.b_map, e);
    struct launch launch = gemm_launch(device_info(device), GEMM_BULK, DTYPE_BF16);
    launch.family = launch.entry = "train_product";
    launch.args = &args;
    launch.args_size = sizeof args;
    queue_launch(queue, &launch, e);
    add_columns(queue,
                &(struct train_columns_args){d_bias, NULL, slope.parts, slope.rows / GEMM_TILE_N,
                                             slope.width, slope.width},
                e);
}

void train_enqueue_loss(struct queue *queue, const struct train_loss_args *args, struct err *e)
{
    launch_kernel(queue, KERNEL(loss, args), args->rows, row_threads(args->width),
                  2.0 * args->rows * args->width, e);
}

void train_enqueue_squares(struct queue *queue, const struct train_squares_args *args,
                           struct err *e)
{
    launch_kernel(queue, KERNEL(squares, args), TRAIN_SQUARE_PARTS, THREADS, (double)args->count,
                  e);
}

void train_enqueue_total(struct queue *queue, const struct train_total_args *args, struct err *e)
{
    launch_kernel(queue, KERNEL(total, args), 1, 1024, 2.0 * args->count, e);
}

void train_enqueue_adam(struct queue *queue, const struct train_adam_args *args, struct err *e)
{
    launch_kernel(queue, KERNEL(adam, args), CEIL_DIV(args->count / 4, THREADS), THREADS,
                  14.0 * (double)args->count, e);
}

void train_enqueue_hash(struct queue *queue, const struct train_hash_args *args, struct err *e)
{
    launch_kernel(queue, KERNEL(hash, args), MIN(CEIL_DIV(args->count, THREADS), 4096), THREADS,
                  4.0 * (double)args->count, e);
}

void train_enqueue_checksum(struct queue *queue, const struct train_checksum_args *args,
                            struct err *e)
{
    uint64_t blocks = 0, quads = 0;
    for (size_t i = 0; i < COUNT(args->spans); i++) {
        blocks += CEIL_DIV(args->spans[i].quads, TRAIN_CHECKSUM_BLOCK);
        quads += args->spans[i].quads;
    }
    launch_kernel(queue, KERNEL(checksum, args), blocks, TRAIN_CHECKSUM_THREADS,
                  8.0 * (double)quads, e);
}
