/* Work for each execution unit of an SM. Every block of a launch does the same work on the same
 * data, so all must leave the same bits after the same number of cycles.
 *
 * The arithmetic that the host must repeat is written here, once for both. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "kernels/shared.h"

enum pipe_kind {
    PIPE_FP64,
    PIPE_FP32,
    PIPE_INT32,
    PIPE_SFU,
    PIPE_SHARED,
    PIPE_FP64_TENSOR, /* the first tensor pipe */
    PIPE_TF32,
    PIPE_FP16,
    PIPE_BF16,
    PIPE_FP8,
    PIPE_INT8,
    PIPE_FP64_EXTREMES, /* from here on only bits are tested, not speed: pipes_thread.h */
    PIPE_FP32_EXTREMES,
    PIPE_LOGIC,
    PIPE_COMPARE,
    PIPE_CONVERT,
    PIPE_HALF,
    PIPE_CALL,
    PIPE_LOCAL,
    PIPE_UNIFORM,
    PIPE_CONSTANT,
    PIPE_REGISTERS,
    PIPE_ATOMIC, /* from here on threads exchange values: pipes_block.h */
    PIPE_GLOBAL,
    PIPE_WARP,
    PIPE_BARRIER,
    PIPE_MATRIX,
    PIPE_BULK,
    PIPE_CLUSTER,
    PIPE_COUNT
};

/* How a kernel did its work. NONE: it was built for a chip, or by a toolkit, without the type. */
enum pipes_path {
    PIPES_NONE,
    PIPES_PLAIN,
    PIPES_MMA_SYNC,
    PIPES_MMA_SYNC_M8,
    PIPES_WGMMA,
    PIPES_MFMA,
    PIPES_STALLED, /* it gave up a wait, so its words mean nothing */
    PIPES_PATH_COUNT
};

#define PIPES_THREADS 512
#define PIPES_TENSOR_THREADS 256
#define PIPES_CHAINS 8
#define PIPES_SCRATCH_BYTES 32768
#define PIPES_UNWRITTEN 0xff /* fill reports with this byte before a launch */

/* What one block leaves. */
struct pipes_report {
    uint32_t words[PIPES_THREADS]; /* a fold of each thread's results */
    uint32_t unit;                 /* the SM's id, or the host thread's number */
    uint16_t path;
    uint16_t partner; /* PIPE_CLUSTER: the other SM's id */
    uint64_t cycles;  /* 0 on the host */
};

/* The multipliers of the vector pipes. All threads and chains share them: a third operand from
 * registers meets bank conflicts, and more constants would be loaded again in every round. */
struct pipes_factors {
    double fp64[2];
    float fp32[2];
    uint32_t int32[2];
};

struct pipes_args {
    struct pipes_report *reports; /* one a block */
    uint32_t *arrived;            /* zero it first; blocks wait on it for each other */
    uint64_t seed;
    uint32_t kind;
    uint32_t rounds; /* at least one */
    uint32_t shared_bytes;
    uint32_t exact;    /* for a short launch that the host can repeat; see each pipe below */
    uint32_t mma_sync; /* use mma.sync even where the chip has wgmma */
    struct pipes_factors factors;
    void *scratch; /* PIPES_SCRATCH_BYTES a block, with any content */
};

/* The 32 bits from bit `count` on. NVIDIA's compiler would take the plain expression apart, into
 * instructions of whose results only a few bits matter. */
SHARED_INLINE uint32_t pipes_funnel_shift(uint32_t low, uint32_t high, uint32_t count)
{
#ifdef __CUDA_ARCH__
    asm("shf.r.wrap.b32 %0, %1, %2, %3;" : "=r"(low) : "r"(low), "r"(high), "r"(count));
    return low;
#else
    return (uint32_t)(((uint64_t)high << 32 | low) >> count % 32);
#endif
}

/* A bijection of either argument, so one wrong value always changes the end result. The rotation
 * keeps two wrong sign bits from cancelling. */
SHARED_INLINE uint32_t pipes_fold(uint32_t sum, uint32_t bits)
{
    sum = sum * 0x9e3779b1u + bits;
    return sum << 13 | sum >> 19;
}

SHARED_INLINE uint32_t pipes_fold_float(uint32_t sum, float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return pipes_fold(sum, bits);
}

SHARED_INLINE uint32_t pipes_fold_wide(uint32_t sum, uint64_t bits)
{
    uint32_t low = (uint32_t)bits, high = (uint32_t)(bits >> 32);
#ifdef __CUDA_ARCH__
    asm("mov.b64 {%0, %1}, %2;" : "=r"(low), "=r"(high) : "l"(bits));
#endif
    return pipes_fold(pipes_fold(sum, low), high);
}

SHARED_INLINE uint32_t pipes_fold_double(uint32_t sum, double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return pipes_fold_wide(sum, bits);
}

SHARED_INLINE uint32_t pipes_next(uint32_t *sequence)
{
    *sequence = pipes_fold(*sequence, 0x7f4a7c15u);
#ifdef __CUDA_ARCH__
    asm("" : "+r"(*sequence)); /* for the same reason as in pipes_funnel_shift */
#endif
    return *sequence;
}

SHARED_INLINE float pipes_float(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

SHARED_INLINE double pipes_double(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

SHARED_INLINE uint64_t pipes_random(uint64_t seed, unsigned thread, unsigned index)
{
    return random_word(seed, (uint64_t)thread << 32 | index);
}

/* Vector pipes. A thread keeps PIPES_CHAINS independent pairs, and a round is PIPES_STEPS steps of
 * two multiply-adds on each.
 *
 * A floating-point step is two shears, which turn (x, y) about an ellipse and preserve area. So
 * values neither overflow nor settle, and an error is carried on at its own size. Rounding can
 * still absorb one in the last few bits, so an `exact` launch folds every result. */

#define PIPES_STEPS 16

struct fp32_chains {
    float x[PIPES_CHAINS], y[PIPES_CHAINS];
};

struct fp64_chains {
    double x[PIPES_CHAINS], y[PIPES_CHAINS];
};

struct int32_chains {
    uint32_t x[PIPES_CHAINS], y[PIPES_CHAINS];
};

/* Between 0.5 and 1. */
SHARED_INLINE float pipes_random_float(uint64_t seed, unsigned thread, unsigned index)
{
    return pipes_float(0x3f000000u | (uint32_t)(pipes_random(seed, thread, index) >> 41));
}

SHARED_INLINE double pipes_random_double(uint64_t seed, unsigned thread, unsigned index)
{
    return pipes_double(0x3fe0000000000000u | pipes_random(seed, thread, index) >> 12);
}

SHARED_INLINE struct pipes_factors pipes_choose_factors(uint64_t seed)
{
    struct pipes_factors f;
    for (unsigned i = 0; i < 2; i++) {
        float sign = i % 2 ? -1 : 1;
        f.fp64[i] = sign * pipes_random_double(seed, PIPES_THREADS, i);
        f.fp32[i] = sign * pipes_random_float(seed, PIPES_THREADS, i);
        f.int32[i] = (uint32_t)pipes_random(seed, PIPES_THREADS, i) | 1;
    }
    return f;
}

SHARED_INLINE void pipes_fp32_start(struct fp32_chains *s, uint64_t seed, unsigned thread)
{
    for (unsigned i = 0; i < PIPES_CHAINS; i++) {
        s->x[i] = pipes_random_float(seed, thread, 2 * i);
        s->y[i] = pipes_random_float(seed, thread, 2 * i + 1);
    }
}

SHARED_INLINE void pipes_fp32_step(struct fp32_chains *s, const struct pipes_factors *f)
{
    for (unsigned i = 0; i < PIPES_CHAINS; i++)
        s->x[i] = fmaf(f->fp32[0], s->y[i], s->x[i]);
    for (unsigned i = 0; i < PIPES_CHAINS; i++)
        s->y[i] = fmaf(f->fp32[1], s->x[i], s->y[i]);
}

SHARED_INLINE uint32_t pipes_fp32_end(const struct fp32_chains *s)
{
    uint32_t sum = 0;
    for (unsigned i = 0; i < PIPES_CHAINS; i++)
        sum = pipes_fold_float(pipes_fold_float(sum, s->x[i]), s->y[i]);
    return sum;
}

SHARED_INLINE void pipes_fp64_start(struct fp64_chains *s, uint64_t seed, unsigned thread)
{
    for (unsigned i = 0; i < PIPES_CHAINS; i++) {
        s->x[i] = pipes_random_double(seed, thread, 2 * i);
        s->y[i] = pipes_random_double(seed, thread, 2 * i + 1);
    }
}

SHARED_INLINE void pipes_fp64_step(struct fp64_chains *s, const struct pipes_factors *f)
{
    for (unsigned i = 0; i < PIPES_CHAINS; i++)
        s->x[i] = fma(f->fp64[0], s->y[i], s->x[i]);
    for (unsigned i = 0; i < PIPES_CHAINS; i++)
        s->y[i] = fma(f->fp64[1], s->x[i], s->y[i]);
}

SHARED_INLINE uint32_t pipes_fp64_end(const struct fp64_chains *s)
{
    uint32_t sum = 0;
    for (unsigned i = 0; i < PIPES_CHAINS; i++)
        sum = pipes_fold_double(pipes_fold_double(sum, s->x[i]), s->y[i]);
    return sum;
}

SHARED_INLINE void pipes_int32_start(struct int32_chains *s, uint64_t seed, unsigned thread)
{
    for (unsigned i = 0; i < PIPES_CHAINS; i++) {
        uint64_t bits = pipes_random(seed, thread, i);
        s->x[i] = (uint32_t)bits;
        s->y[i] = (uint32_t)(bits >> 32);
    }
}

/* A bijection, as the factors are odd. Without the rotation, which is not counted, a top bit that
 * is wrong in every round would cancel. */
SHARED_INLINE void pipes_int32_step(struct int32_chains *s, const struct pipes_factors *f)
{
    for (unsigned i = 0; i < PIPES_CHAINS; i++) {
        s->x[i] = s->x[i] * f->int32[0] + s->y[i];
        s->y[i] = s->y[i] * f->int32[1] + s->x[i];
        s->x[i] = s->x[i] << 7 | s->x[i] >> 25;
    }
}

SHARED_INLINE uint32_t pipes_int32_end(const struct int32_chains *s)
{
    uint32_t sum = 0;
    for (unsigned i = 0; i < PIPES_CHAINS; i++)
        sum = pipes_fold(pipes_fold(sum, s->x[i]), s->y[i]);
    return sum;
}

/* Special functions. A round gives PIPES_CHAINS new arguments to each function. */

#define PIPES_FUNCTIONS 6

/* A round's argument `index`. Most lie between 0.5 and 2. One is any float at all, and one has no
 * mantissa: a power of two, a zero or an infinity. */
SHARED_INLINE float pipes_next_argument(uint32_t *state, unsigned index)
{
    uint32_t bits = pipes_next(state);
    return pipes_float(index == 0   ? bits
                       : index == 1 ? bits & 0xff800000u
                                    : pipes_funnel_shift(bits, 0x3f, 8));
}

/* Shared memory. A round reads and rewrites all of it, in cells of four words; thread t owns cells
 * t, t + PIPES_THREADS, and so on. */

#define PIPES_CELL_BYTES 16

SHARED_INLINE uint32_t pipes_shared_start(uint64_t seed, unsigned word)
{
    return (uint32_t)random_word(seed, word);
}

SHARED_INLINE uint32_t pipes_shared_step(uint32_t word)
{
    return pipes_fold(word, 0xac564b05u);
}

/* Tensor pipes. A round adds A x transposed B to the sums, in PIPES_SLICES instructions deep. Each
 * row of A and B is PIPES_ROW_BYTES long whatever the type, and each warp has 16 rows of A.
 *
 * Sums that grew for a whole launch would round small errors away, so they are folded and cleared
 * every PIPES_SPAN rounds. In an `exact` launch the operands are small integers, so that the sums
 * do not depend on the order or precision in which a chip adds. */

#define PIPES_SLICES 4
#define PIPES_ROW_BYTES 128
#define PIPES_ROWS 128 /* 16 a warp */
#define PIPES_MMA_COLUMNS 64
#define PIPES_WGMMA_COLUMNS 256
#define PIPES_SPAN 16
#define PIPES_MFMA_SPAN 64   /* no other wavefront feeds the unit while one folds */
#define PIPES_FP64_SPAN 256  /* it has bits to spare */
#define PIPES_EXACT_ROUNDS 2 /* with `exact`, every type's sums are exact for this many */

SHARED_INLINE unsigned pipes_element_bytes(enum pipe_kind kind)
{
    return kind == PIPE_FP64_TENSOR ? 8 : kind == PIPE_TF32 ? 4 : kind <= PIPE_BF16 ? 2 : 1;
}

/* Element `index` of the eight bytes that `random` stands for. Hopper adds fp8 products in about
 * 14 bits, hence their narrow range. */
SHARED_INLINE int pipes_integer(enum pipe_kind kind, uint64_t random, unsigned index)
{
    int8_t byte = (int8_t)(random >> 8 * index);
    return kind == PIPE_FP8 ? byte >> 5 : byte;
}

SHARED_INLINE uint64_t pipes_encode(enum pipe_kind kind, int value)
{
    float single = (float)value;
    uint32_t bits;
    memcpy(&bits, &single, sizeof bits);
    uint64_t sign = bits >> 31, magnitude = bits & 0x7fffffffu;
    if (value == 0)
        return 0;
    switch (kind) {
    case PIPE_FP64_TENSOR:
        return sign << 63 | ((magnitude << 29) + ((uint64_t)(1023 - 127) << 52));
    case PIPE_FP16:
        return sign << 15 | ((magnitude >> 13) - ((127 - 15) << 10));
    case PIPE_BF16:
        return bits >> 16;
    case PIPE_FP8:
        return sign << 7 | ((magnitude >> 20) - ((127 - 7) << 3));
    default:
        return bits;
    }
}

/* The fields of each floating-point element in eight bytes. */
struct pipes_fields {
    uint64_t sign, exponent, mantissa;
    uint64_t low_exponent; /* its last two bits */
};

SHARED_INLINE struct pipes_fields pipes_fields_of(enum pipe_kind kind)
{
    unsigned width = 8 * pipes_element_bytes(kind);
    unsigned exponent_bits = kind == PIPE_FP64_TENSOR ? 11
                             : kind == PIPE_FP16      ? 5
                             : kind == PIPE_FP8       ? 4
                                                      : 8;
    uint64_t ones = ~(uint64_t)0 / (~(uint64_t)0 >> (64 - width));
    uint64_t sign = ones << (width - 1), unit = sign >> exponent_bits;
    struct pipes_fields fields = {sign, sign - unit, unit - (kind == PIPE_TF32 ? ones << 13 : ones),
                                  3 * unit};
    return fields;
}

/* What a row holds. An infinity hides the errors of its own row's sums only, and the seed moves it.
 */
enum pipes_row {
    PIPES_ROW_SUBNORMAL,
    PIPES_ROW_ANY_SIZE,   /* so products overflow and vanish */
    PIPES_ROW_INFINITY,   /* one; in fp8, which has none, a large number */
    PIPES_ROW_SPARSE,     /* few bits are set */
    PIPES_ROW_DENSE,      /* most are */
    PIPES_ROW_CANCELLING, /* its second half repeats the first, in B with the other sign */
    PIPES_ROW_ORDINARY    /* any sign and mantissa, and a magnitude between 1/8 and 2 */
};

SHARED_INLINE enum pipes_row pipes_row_of(uint64_t seed, unsigned row)
{
    unsigned choice = (row + (unsigned)seed) % PIPES_MMA_COLUMNS;
    return choice < PIPES_ROW_ORDINARY ? (enum pipes_row)choice : PIPES_ROW_ORDINARY;
}

/* Bytes 8 x `index` onwards of a row. B's rows are numbered from PIPES_ROWS. */
SHARED_INLINE uint64_t pipes_operand(enum pipe_kind kind, const struct pipes_args *args,
                                     unsigned row, unsigned index)
{
    const enum pipes_row holds = args->exact ? PIPES_ROW_ORDINARY : pipes_row_of(args->seed, row);
    const struct pipes_fields f = pipes_fields_of(kind);
    const unsigned half = PIPES_ROW_BYTES / 16, bytes = pipes_element_bytes(kind);
    const bool repeats = holds == PIPES_ROW_CANCELLING && index >= half;
    uint64_t random = pipes_random(args->seed, row, repeats ? index - half : index);
    uint64_t left = random << 21 | random >> 43, right = random >> 21 | random << 43;
    if (holds == PIPES_ROW_SPARSE)
        random &= left & right;
    else if (holds == PIPES_ROW_DENSE)
        random |= left | right;
    else if (repeats && row >= PIPES_ROWS)
        random ^= f.sign;
    if (kind == PIPE_INT8)
        return random;
    if (args->exact) {
        uint64_t packed = 0;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
        for (unsigned i = 0; i < 8 / bytes; i++)
            packed |= pipes_encode(kind, pipes_integer(kind, random, i)) << 8 * bytes * i;
        return packed;
    }

    uint64_t exponent =
        (f.exponent & f.exponent >> 1 & ~f.low_exponent) | (random & f.low_exponent);
    if (holds == PIPES_ROW_SUBNORMAL)
        exponent = 0;
    else if (holds == PIPES_ROW_ANY_SIZE) /* but even, and so finite */
        exponent = random & f.exponent & f.exponent << 1;
    uint64_t packed = (random & (f.sign | f.mantissa)) | exponent;
    uint64_t first = ~(uint64_t)0 >> (64 - 8 * bytes);
    if (holds == PIPES_ROW_INFINITY && index == row % half)
        return (packed & ~(first & f.mantissa)) | (first & f.exponent);
    return packed;
}
