/* Runs each of the trainer's kernels on a GPU and as its host twin, on the same data, and compares
 * what they leave. Exits 1 if any differs by more than bf16 explains.
 *
 *   train_kernels [elementwise | mma.sync | attention]... */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "compat/devices.h"
#include "device/kernels/train.h"
#include "engine/train/batch.h"
#include "kernels/matrix.h"

enum { GPU, HOST, SIDES };

#define ROUNDING 0.006 /* of one bf16 result, with some room */
#define OF_FLOATS 2e-4
#define OF_ATTENTION 0.04 /* whose weights are rounded too */

static struct queue *queues[SIDES];
static struct err failure, *const e = &failure;
static int wrong;

/* One array on each side. */
struct twins {
    void *on[SIDES];
    size_t count;
    bool narrow; /* bf16 on the GPU */
};

static void *alloc_on(int side, size_t bytes)
{
    return device_alloc(queue_device(queues[side]), MEMORY_DEVICE, bytes, e);
}

static enum dtype type_on_gpu(const struct twins *t)
{
    return t->narrow ? DTYPE_BF16 : DTYPE_FP32;
}

/* Gives both sides the host's values, as the GPU can hold them. */
static void equalise(const struct twins *t)
{
    float *values = t->on[HOST], *staged = xcalloc(t->count, sizeof *staged);
    for (size_t i = 0; i < t->count && !err_failed(e); i++) {
        matrix_store(staged, type_on_gpu(t), i, values[i]);
        values[i] = (float)matrix_load(staged, type_on_gpu(t), i);
    }
    queue_read(queues[GPU], t->on[GPU], staged, t->count * dtype_bytes(type_on_gpu(t)), e);
    free(staged);
}

static struct twins make(size_t count, bool narrow, double mean, double deviation)
{
    static uint64_t seed;
    struct twins t = {
        {alloc_on(GPU, count * (narrow ? 2 : 4)), alloc_on(HOST, count * 4)}, count, narrow};
    seed++;
    for (size_t i = 0; i < count && !err_failed(e); i++)
        ((float *)t.on[HOST])[i] =
            (float)(mean + deviation * matrix_value(DATA_NORMAL, DTYPE_FP32, seed, i));
    equalise(&t);
    return t;
}

static struct twins noise(size_t count)
{
    return make(count, true, 0, 1);
}

/* An element's error is held against its own size plus the typical one. Afterwards the sides are
 * equal again, so that one kernel's fault does not show in the next. */
static void compare(const char *name, const struct twins *t, double tolerance)
{
    float *found = xcalloc(t->count, sizeof *found);
    const float *wanted = t->on[HOST];
    queue_read(queues[GPU], found, t->on[GPU], t->count * dtype_bytes(type_on_gpu(t)), e);
    if (err_prefix(e, "%s", name) != ST_OK) {
        fprintf(stderr, "train_kernels: %s\n", e->text);
        exit(1);
    }
    double squares = 0, worst = 0;
    size_t beyond = 0, first = 0;
    for (size_t i = 0; i < t->count; i++)
        squares += (double)wanted[i] * wanted[i];
    for (size_t i = 0; i < t->count; i++) {
        double error = fabs(matrix_load(found, type_on_gpu(t), i) - wanted[i]) /
                       (fabsf(wanted[i]) + sqrt(squares / (double)t->count));
        worst = fmax(worst, error);
        if (!(error <= tolerance) && !beyond++)
            first = i;
    }
    printf("  %-22s worst error %.1e  %s\n", name, worst, beyond ? "WRONG" : "right");
    if (beyond)
        printf("    %zu of %zu; element %zu is %g, not %g\n", beyond, t->count, first,
               matrix_load(found, type_on_gpu(t), first), wanted[first]);
    wrong += beyond > 0;
    free(found);
    equalise(t);
}

static void check_tokens(const struct gpt_shape *shape)
{
    uint32_t rows = (uint32_t)(shape->batch * shape->sequence), width = (uint32_t)shape->width;
    uint32_t sequence = (uint32_t)shape->sequence, vocabulary = (uint32_t)shape->vocabulary;
    struct train_token *batch[SIDES];
    for (int s = 0; s < SIDES; s++)
        batch[s] = alloc_on(s, rows * sizeof **batch);
    if (batch[HOST])
        batch_make(shape, 1, 0, 0, batch[HOST]);
    queue_read(queues[GPU], batch[GPU], batch[HOST], rows * sizeof **batch, e);

    struct twins stream = noise((size_t)rows * width), tokens = noise((size_t)vocabulary * width);
    struct twins positions = noise((size_t)sequence * width);
    struct train_embed_args embed[SIDES];
    for (int s = 0; s < SIDES; s++) {
        embed[s] = (struct train_embed_args){
            stream.on[s], tokens.on[s], positions.on[s], batch[s], rows, sequence, width};
        train_enqueue_embed(queues[s], &embed[s], e);
    }
    compare("embed", &stream, ROUNDING);
    for (int s = 0; s < SIDES; s++)
        train_enqueue_embed_backward(queues[s], &embed[s], e);
    compare("embed: d tokens", &tokens, ROUNDING);
    compare("embed: d positions", &positions, ROUNDING);

    struct twins logits = make((size_t)rows * vocabulary, true, 1, 3);
    struct twins losses = make(rows, false, 0, 1), mean = make(1, false, 0, 1);
    for (int s = 0; s < SIDES; s++) {
        train_enqueue_loss(
            queues[s],
            &(struct train_loss_args){logits.on[s], losses.on[s], batch[s], rows, vocabulary}, e);
        train_enqueue_total(
            queues[s], &(struct train_total_args){mean.on[s], losses.on[s], rows, 1 / (float)rows},
            e);
    }
    compare("loss", &losses, OF_FLOATS);
    compare("loss: d logits", &logits, ROUNDING);
    compare("total", &mean, OF_FLOATS);
}

static void check_rows(uint32_t rows, uint32_t width)
{
    size_t count = (size_t)rows * width;
    struct twins in = make(count, true, 0.5, 2), out = noise(count), stream = noise(count);
    struct twins weights = noise(2 * (size_t)width), d_weights = noise(2 * (size_t)width);
    struct twins d_bias = noise(width), moments = make(2 * (size_t)rows, false, 0, 1);
    struct twins parts = make(train_parts_count(rows, width), false, 0, 1);
    for (int s = 0; s < SIDES; s++)
        train_enqueue_norm(queues[s],
                           &(struct train_norm_args){out.on[s], in.on[s], weights.on[s],
                                                     moments.on[s], rows, width},
                           e);
    compare("norm", &out, ROUNDING);
    compare("norm: moments", &moments, OF_FLOATS);
    for (uint32_t adds = 0; adds < 2; adds++) {
        for (int s = 0; s < SIDES; s++)
            train_enqueue_norm_backward(
                queues[s],
                (struct train_norm_backward_args){stream.on[s], out.on[s], in.on[s], weights.on[s],
                                                  moments.on[s], parts.on[s], rows, width, 0, adds},
                d_weights.on[s], adds ? d_bias.on[s] : NULL, e);
        compare("norm: d input", &stream, ROUNDING);
        compare("norm: d weights", &d_weights, ROUNDING);
        compare("norm: d bias before", &d_bias, ROUNDING);
    }
    for (int s = 0; s < SIDES; s++)
        train_enqueue_gelu(queues[s], &(struct train_gelu_args){out.on[s], in.on[s], count}, e);
    compare("gelu", &out, ROUNDING);
    for (int sloped = 0; sloped < 2; sloped++) {
        for (int s = 0; s < SIDES; s++)
            train_enqueue_slope(queues[s],
                                (struct train_slope_args){stream.on[s], sloped ? in.on[s] : NULL,
                                                          parts.on[s], rows, width, 0},
                                d_bias.on[s], e);
        compare("slope", &stream, ROUNDING);
        compare("slope: d bias", &d_bias, ROUNDING);
    }
}

/* More tiles than a GPU has SMs, against the host's product and then its slope. */
static void check_sloped_product(void)
{
    enum { ROWS = 2304, WIDTH = 2048, K = 192 };
    if (!train_has_sloped_product(queue_device(queues[GPU]), ROWS, WIDTH))
        return;
    struct twins a = noise((size_t)K * WIDTH), b = noise((size_t)ROWS * K), d_bias = noise(WIDTH);
    struct twins in = noise((size_t)ROWS * WIDTH), d = noise(in.count);
    struct twins parts = make(train_parts_count(ROWS, WIDTH / 4), false, 0, 1);
    struct gemm_problem problem = {DTYPE_FP32, WIDTH, ROWS, K, .a_transposed = true};
    queue_gemm(queues[HOST], gemm_plan_create(queue_device(queues[HOST]), &problem, 1, e), 0,
               a.on[HOST], b.on[HOST], d.on[HOST], e);
    train_enqueue_slope(
        queues[HOST],
        (struct train_slope_args){d.on[HOST], in.on[HOST], parts.on[HOST], ROWS, WIDTH, 0},
        d_bias.on[HOST], e);
    train_enqueue_sloped_product(
        queues[GPU], a.on[GPU], b.on[GPU], K,
        (struct train_slope_args){d.on[GPU], in.on[GPU], parts.on[GPU], ROWS, WIDTH, 0},
        d_bias.on[GPU], e);
    compare("sloped product", &d, 2 * ROUNDING);
    compare("sloped product: d bias", &d_bias, 2 * ROUNDING);
}

static void check_optimiser(size_t count)
{
    struct twins master = make(count, false, 0, 1), weights = noise(count),
                 gradients = noise(count);
    struct twins first = make(count, false, 0, 1e-3), second = make(count, false, 1e-5, 1e-6);
    struct twins parts = make(TRAIN_SQUARE_PARTS, false, 0, 1), squares = make(1, false, 0, 1);
    for (int s = 0; s < SIDES; s++)
        train_enqueue_init(
            queues[s],
            &(struct train_init_args){master.on[s], weights.on[s], 0, count, 7, 0, 0.02f}, e);
    compare("init", &master, 0);
    compare("init: bf16",
            &(struct twins){{weights.on[GPU], memcpy(weights.on[HOST], master.on[HOST], 4 * count)},
                            count,
                            true},
            ROUNDING);

    uint64_t hashes[SIDES] = {0, 1};
    for (int s = 0; s < SIDES; s++) {
        unsigned long long *hash = alloc_on(s, sizeof *hash);
        queue_set(queues[s], hash, 0, sizeof *hash, e);
        train_enqueue_hash(queues[s], &(struct train_hash_args){hash, master.on[s], count / 2}, e);
        queue_read(queues[s], &hashes[s], hash, sizeof *hash, e);
    }
    printf("  %-43s %s\n", "hash", hashes[GPU] == hashes[HOST] ? "right" : "WRONG");
    wrong += hashes[GPU] != hashes[HOST];

    for (int s = 0; s < SIDES; s++) {
        struct train_checksum_args args = {
            alloc_on(s, sizeof *args.sum),
            {{master.on[s], count / 4}, {first.on[s], TRAIN_CHECKSUM_BLOCK}, {second.on[s], 3}}};
        queue_set(queues[s], args.sum, 0, sizeof *args.sum, e);
        for (size_t spans = COUNT(args.spans); spans; args.spans[--spans].quads = 0)
            train_enqueue_checksum(queues[s], &args, e);
        queue_read(queues[s], &hashes[s], args.sum, sizeof *args.sum, e);
    }
    printf("  %-43s %s\n", "checksum", hashes[GPU] == hashes[HOST] ? "right" : "WRONG");
    wrong += hashes[GPU] != hashes[HOST];

    for (int s = 0; s < SIDES; s++) {
        train_enqueue_squares(queues[s],
                              &(struct train_squares_args){parts.on[s], gradients.on[s], count}, e);
        train_enqueue_total(
            queues[s],
            &(struct train_total_args){squares.on[s], parts.on[s], TRAIN_SQUARE_PARTS, 0.25f}, e);
    }
    compare("squares", &squares, OF_FLOATS);
    for (int s = 0; s < SIDES; s++) {
        unsigned long long *sums = alloc_on(s, 2 * sizeof *sums), found[2] = {0, 1};
        queue_set(queues[s], sums, 0, sizeof found, e);
        train_enqueue_adam(queues[s],
                           &(struct train_adam_args){master.on[s], first.on[s], second.on[s],
                                                     weights.on[s], gradients.on[s], squares.on[s],
                                                     count, 0.5f, 0.01f, 3, 5, sums},
                           e);
        train_enqueue_checksum(
            queues[s],
            &(struct train_checksum_args){
                sums + 1,
                {{master.on[s], count / 4}, {first.on[s], count / 4}, {second.on[s], count / 4}}},
            e);
        queue_read(queues[s], found, sums, sizeof found, e);
        printf("  %-43s %s\n", s == GPU ? "adam: checksum" : "adam: its twin's checksum",
               found[0] == found[1] ? "right" : "WRONG");
        wrong += found[0] != found[1];
    }
    compare("adam", &master, OF_FLOATS);
    compare("adam: first moment", &first, OF_FLOATS);
    compare("adam: second moment", &second, OF_FLOATS);
    compare("adam: bf16", &(struct twins){{weights.on[GPU], master.on[HOST]}, count, true},
            ROUNDING);
}

static void check_elementwise(void)
{
    puts("tokens: width 192, vocabulary 256");
    check_tokens(&(struct gpt_shape){.width = 192, .vocabulary = 256, .sequence = 64, .batch = 3});
    puts("tokens: width 64, vocabulary 16448");
    check_tokens(&(struct gpt_shape){.width = 64, .vocabulary = 16448, .sequence = 64, .batch = 1});
    static const uint32_t sides[][2] = {{4160, 64}, {192, 2048}, {64, 8192}};
    for (size_t i = 0; i < COUNT(sides); i++) {
        printf("rows: %u of %u\n", sides[i][0], sides[i][1]);
        check_rows(sides[i][0], sides[i][1]);
    }
    puts("optimiser");
    check_optimiser(2200000);
}

static void check_attention_at(struct attention_args shape, bool mma_sync)
{
    size_t rows = (size_t)shape.batch * shape.heads * shape.sequence, count = rows * shape.head;
    struct twins qkv = noise(3 * count), d_qkv = make(3 * count, true, 0, 0.1);
    struct twins out = noise(count), d_out = noise(count);
    struct twins levels = make(rows, false, 0, 1), deltas = make(rows, false, 0, 1);
    printf("attention%s: %u x %u heads of %u, sequence %u\n", mma_sync ? " by mma.sync" : "",
           shape.batch, shape.heads, shape.head, shape.sequence);
    for (enum attention_pass pass = ATTENTION_FORWARD; pass <= ATTENTION_KEYS; pass++) {
        for (int s = 0; s < SIDES; s++)
            attention_enqueue(queues[s], pass,
                              &(struct attention_args){out.on[s], d_qkv.on[s], qkv.on[s],
                                                       d_out.on[s], levels.on[s], deltas.on[s],
                                                       shape.batch, shape.heads, shape.sequence,
                                                       shape.head},
                              mma_sync, e);
        if (pass == ATTENTION_FORWARD) {
            compare("levels", &levels, OF_FLOATS);
            compare("output", &out, OF_ATTENTION);
        } else if (pass == ATTENTION_QUERIES) {
            compare("deltas", &deltas, OF_FLOATS);
            compare("d queries", &d_qkv, 2 * OF_ATTENTION);
        } else {
            compare("d keys and values", &d_qkv, 2 * OF_ATTENTION);
        }
    }
}

/* One tile; an odd number of tiles; more heads than run together; a long row of tiles; and more
 * pairs of tiles than a GPU has SMs. */
static void check_attention(bool mma_sync)
{
    static const uint32_t shapes[][4] = {
        {1, 1, 64, 64}, {2, 2, 192, 128}, {3, 6, 128, 64}, {1, 2, 512, 128}, {9, 8, 320, 64}};
    for (size_t i = 0; i < COUNT(shapes); i++)
        check_attention_at((struct attention_args){.batch = shapes[i][0],
                                                   .heads = shapes[i][1],
                                                   .sequence = shapes[i][2],
                                                   .head = shapes[i][3]},
                           mma_sync);
}

static bool is_asked(char **argv, const char *name)
{
    for (char **word = argv + 1; *word; word++)
        if (strcmp(*word, name) == 0)
            return true;
    return !argv[1];
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    bool elementwise = is_asked(argv, "elementwise"), mma_sync = is_asked(argv, "mma.sync");
    bool attention = is_asked(argv, "attention");
    if (argc > 1 && elementwise + mma_sync + attention != argc - 1) {
        fputs("usage: train_kernels [elementwise | mma.sync | attention]...\n", stderr);
        return 2;
    }
    struct devices devices;
    devices_choose(&devices, e);
    devices_require_some(&devices, e);
    queues[GPU] = queue_create(err_failed(e) ? NULL : device_open(devices.parts[0], e), e);
    json_object *record = json_tokener_parse("{\"ordinal\": 0}");
    struct part host = {.name = "numa0", .backend = "host", .json = record};
    queues[HOST] = queue_create(device_open(&host, e), e);
    if (err_failed(e) || devices.plan.on_host) {
        fprintf(stderr, "train_kernels: %s\n", err_failed(e) ? e->text : "it needs a GPU");
        return 1;
    }
    if (elementwise) {
        check_elementwise();
        check_sloped_product();
    }
    if (mma_sync)
        check_attention(true);
    if (attention)
        check_attention(false);
    printf("%d wrong\n", wrong);
    return wrong > 0;
}
