#include "device/kernels/pipes.h"

#include <stdio.h>

#include "base/units.h"
#include "device/code.h"
#include "kernels/pipes_block.h"
#include "kernels/pipes_thread.h"

enum { HOST_WORDS = 4, HOST_SHARED_BYTES = 16 * KIB };

const char *const pipe_names[PIPE_COUNT + 1] = {
    "fp64",          "fp32",    "int32",    "sfu",       "shared",  "fp64_tensor",
    "tf32",          "fp16",    "bf16",     "fp8",       "int8",    "fp64_extremes",
    "fp32_extremes", "logic",   "compare",  "convert",   "half",    "call",
    "local",         "uniform", "constant", "registers", "atomic",  "global",
    "warp",          "barrier", "matrix",   "bulk",      "cluster",
};

enum owners { ANY_DEVICE, ANY_GPU, NVIDIA_GPU, SOME_NVIDIA_GPUS };

static const struct {
    enum owners owners;
    unsigned operations; /* for each word of a report, in a round */
} untimed[PIPE_COUNT] = {
    [PIPE_FP64_EXTREMES] = {ANY_DEVICE, 6},
    [PIPE_FP32_EXTREMES] = {ANY_DEVICE, 7},
    [PIPE_LOGIC] = {ANY_DEVICE, 14},
    [PIPE_COMPARE] = {ANY_DEVICE, 15},
    [PIPE_CONVERT] = {ANY_DEVICE, 12},
    [PIPE_HALF] = {ANY_GPU, 8},
    [PIPE_CALL] = {ANY_DEVICE, 1}, /* the one that is made whatever the data */
    [PIPE_LOCAL] = {ANY_DEVICE, 4},
    [PIPE_UNIFORM] = {ANY_GPU, 6},
    [PIPE_CONSTANT] = {ANY_GPU, PIPES_CONSTANT_READS},
    [PIPE_REGISTERS] = {ANY_GPU, PIPES_REGISTER_WORDS},
    [PIPE_ATOMIC] = {ANY_DEVICE, 16 * PIPES_BLOCK_STEPS},
    [PIPE_GLOBAL] = {ANY_GPU, 6 * PIPES_BLOCK_STEPS},
    [PIPE_WARP] = {ANY_GPU, 7 * PIPES_BLOCK_STEPS},
    [PIPE_BARRIER] = {ANY_GPU, 3 * PIPES_BLOCK_STEPS},
    [PIPE_MATRIX] = {NVIDIA_GPU, 4 * PIPES_BLOCK_STEPS},
    [PIPE_BULK] = {SOME_NVIDIA_GPUS, 4 * PIPES_BLOCK_STEPS},
    [PIPE_CLUSTER] = {SOME_NVIDIA_GPUS, 2 * PIPES_BLOCK_STEPS},
};

static const char *family_of(enum pipe_kind kind)
{
    return kind >= PIPE_ATOMIC    ? "pipes_block"
           : !pipe_is_timed(kind) ? "pipes_thread"
           : pipe_is_tensor(kind) ? "pipes_tensor"
                                  : "pipes";
}

struct entry {
    char text[32];
};

static struct entry entry_of(enum pipe_kind kind)
{
    struct entry entry;
    snprintf(entry.text, sizeof entry.text, "pipes_%s", pipe_names[kind]);
    return entry;
}

bool pipes_has_unit(struct device *device, enum pipe_kind kind)
{
    const struct device_info *info = device_info(device);
    enum owners owners = untimed[kind].owners;
    if (owners == ANY_DEVICE || !info->is_gpu)
        return owners == ANY_DEVICE;
    if (kind == PIPE_CLUSTER && info->units % 2)
        return false;
    if (owners == SOME_NVIDIA_GPUS)
        return code_has_kernel(device, family_of(kind), entry_of(kind).text);
    return owners == ANY_GPU || strcmp(info->backend, "cuda") == 0;
}

unsigned pipes_words(const struct device_info *info, enum pipe_kind kind)
{
    if (!info->is_gpu)
        return HOST_WORDS;
    if (kind == PIPE_REGISTERS)
        return PIPES_REGISTER_WARPS * (unsigned)info->lanes;
    return pipe_is_tensor(kind) ? PIPES_TENSOR_THREADS : PIPES_THREADS;
}

/* Every block takes all there is, which also keeps a second block off its SM. */
uint32_t pipes_shared_bytes(const struct device_info *info)
{
    return info->is_gpu ? info->shared_bytes / PIPES_CELL_BYTES * PIPES_CELL_BYTES
                        : HOST_SHARED_BYTES;
}

double pipes_round_work(const struct device_info *info, enum pipe_kind kind, enum pipes_path path)
{
    if (!pipe_is_timed(kind))
        return (double)untimed[kind].operations * pipes_words(info, kind);
    if (pipe_is_tensor(kind))
        return 2.0 * PIPES_ROWS * pipes_columns(path) * PIPES_ROW_BYTES / pipes_element_bytes(kind);
    if (kind == PIPE_SHARED)
        return 2.0 * pipes_shared_bytes(info);
    double chains = (double)pipes_words(info, kind) * PIPES_CHAINS;
    return chains * (kind == PIPE_SFU ? PIPES_FUNCTIONS : 4 * PIPES_STEPS);
}

static void host_block(const void *untyped, unsigned thread, unsigned threads)
{
    (void)threads;
    const struct pipes_args *args = untyped;
    struct pipes_report *report = &args->reports[thread];
    pipes_compute(args, PIPES_PLAIN, HOST_WORDS, report->words);
    report->unit = thread;
    report->path = PIPES_PLAIN;
    report->cycles = 0;
}

void pipes_enqueue(struct queue *queue, const struct pipes_args *args, enum pipes_path path,
                   struct err *e)
{
    const struct device_info *info = device_info(queue_device(queue));
    bool tensor = pipe_is_tensor(args->kind), bytes = args->kind == PIPE_SHARED;
    double work = pipes_round_work(info, args->kind, path) * args->rounds * info->units;
    struct entry entry = entry_of(args->kind);
    struct launch launch = {
        .family = family_of(args->kind),
        .entry = entry.text,
        .blocks = (unsigned)info->units,
        .threads =
            args->kind == PIPE_CLUSTER ? PIPES_CLUSTER_THREADS : pipes_words(info, args->kind),
        .shared_bytes = args->shared_bytes,
        .host = tensor ? NULL : host_block,
        .args = args,
        .args_size = sizeof *args,
        .bytes = bytes ? work : 0,
        .operations = bytes ? 0 : work,
    };
    struct pipes_bulk_args bulk = {.common = *args};
    if (args->kind == PIPE_BULK) {
        struct code_tensor scratch = {
            .matrix = args->scratch,
            .dtype = DTYPE_FP32, /* whose copies add as integers */
            .columns = PIPES_BOX_ROW_BYTES / sizeof(uint32_t),
            .rows = (uint64_t)info->units * PIPES_SCRATCH_BYTES / PIPES_BOX_ROW_BYTES,
            .box_columns = PIPES_BOX_ROW_BYTES / sizeof(uint32_t),
            .box_rows = PIPES_BOX_BYTES / PIPES_BOX_ROW_BYTES,
        };
        code_map_tensor(queue_device(queue), &scratch, &bulk.map, e);
        launch.args = &bulk;
        launch.args_size = sizeof bulk;
    }
    queue_launch(queue, &launch, e);
}
