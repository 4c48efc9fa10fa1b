#include "engine/pipes/rates.h"

#include <math.h>

#define TYPICAL_CLOCK_HZ 2e9

/* Only to size the work where no limit is known: low, so that no device takes long. */
static const double modest_gpu[PIPE_COUNT] = {4, 128, 128, 16, 128, 4, 256, 512, 512, 1024, 1024};
static const double modest_core[PIPE_COUNT] = {2, 2, 1, 0.05, 4};

/* The cycles of one round of a pipe that is not timed, by bench/pipes_kernels on an H200. They size
 * the work on every device. */
static const double round_cycles[PIPE_COUNT] = {
    [PIPE_FP64_EXTREMES] = 2100, [PIPE_FP32_EXTREMES] = 2300, [PIPE_LOGIC] = 640,
    [PIPE_COMPARE] = 1470,       [PIPE_CONVERT] = 1430,       [PIPE_HALF] = 3100,
    [PIPE_CALL] = 1460,          [PIPE_LOCAL] = 1900,         [PIPE_UNIFORM] = 210,
    [PIPE_CONSTANT] = 210,       [PIPE_REGISTERS] = 1010,     [PIPE_ATOMIC] = 6400,
    [PIPE_GLOBAL] = 3700,        [PIPE_WARP] = 840,           [PIPE_BARRIER] = 1570,
    [PIPE_MATRIX] = 840,         [PIPE_BULK] = 8700,          [PIPE_CLUSTER] = 6400,
};

enum dtype pipes_dtype(enum pipe_kind kind)
{
    static const enum dtype dtypes[PIPE_COUNT] = {
        [PIPE_FP64_TENSOR] = DTYPE_FP64, [PIPE_TF32] = DTYPE_TF32, [PIPE_FP16] = DTYPE_FP16,
        [PIPE_BF16] = DTYPE_BF16,        [PIPE_FP8] = DTYPE_FP8,   [PIPE_INT8] = DTYPE_INT8,
    };
    return dtypes[kind];
}

double pipes_limit(const struct device_info *info, const struct gpu_model *model,
                   enum pipe_kind kind)
{
    if (!info->is_gpu || !pipe_is_timed(kind))
        return 0;
    if (pipe_is_tensor(kind))
        return model && !model->rated ? model->per_clock[pipes_dtype(kind)] : 0;
    /* Some models have a small part of their architecture's fp64 rate. */
    if (kind == PIPE_FP64 && model && !model->per_clock[DTYPE_FP64])
        return 0;
    return catalog_architecture(info->arch).per_clock[kind];
}

/* An H100 whose stated maximum is 1980 MHz has been counted at 2005. A clock that seems faster
 * than this allows is put down to a wrong timer. */
#define MOST_CLOCK_EXCESS 1.03
/* A desktop card states a typical clock: an RTX 4080 SUPER states 2550 MHz and runs at 2805. */
#define MOST_BOOST 2.0

double pipes_clock_hz(const struct device_info *info, const struct gpu_model *model, double top_hz,
                      double counted_hz)
{
    double most_hz = MOST_CLOCK_EXCESS * info->clock_hz;
    if (!model || model->rated)
        most_hz =
            top_hz > 0 ? fmax(most_hz, MOST_CLOCK_EXCESS * top_hz) : MOST_BOOST * info->clock_hz;
    return fmin(fmax(counted_hz, info->clock_hz), most_hz);
}

const char *pipes_untested(const struct device_info *info, enum pipe_kind kind)
{
    return pipe_is_tensor(kind) && kind != PIPE_FP64_TENSOR &&
                   catalog_architecture(info->arch).tensor_memory
               ? "by mma.sync, far under the peak; only gemm and burn test tcgen05 and tensor "
                 "memory"
               : NULL;
}

uint32_t pipes_rounds(const struct device_info *info, const struct gpu_model *model,
                      enum pipe_kind kind, enum pipes_path path, double seconds)
{
    double per_clock = pipes_limit(info, model, kind);
    if (!pipe_is_timed(kind))
        per_clock = pipes_round_work(info, kind, path) / round_cycles[kind];
    else if (per_clock == 0)
        per_clock = info->is_gpu ? modest_gpu[kind] : modest_core[kind];
    double rounds = seconds * TYPICAL_CLOCK_HZ * per_clock / pipes_round_work(info, kind, path);
    return (uint32_t)fmin(ceil(rounds), UINT32_MAX);
}
