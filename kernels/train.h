/* The steps of GPT training that are no matrix product and no attention.
 *
 * A `void *` is an array of bf16 on a GPU and of fp32 on the host. Counts and widths are multiples
 * of 8. No result depends on the order in which blocks run, so each is the same in every run. */
#pragma once

#include <math.h>

#include "kernels/shared.h"

#ifdef __CUDA_ARCH__
/* One instruction each, where the library's forms spend four more on subnormal numbers. */
#define TRAIN_APPROXIMATE(name, instruction)                                                       \
    static __device__ inline float name(float x)                                                   \
    {                                                                                              \
        asm(instruction ".approx.ftz.f32 %0, %0;" : "+f"(x));                                      \
        return x;                                                                                  \
    }
TRAIN_APPROXIMATE(train_exp2, "ex2")
TRAIN_APPROXIMATE(train_inverse, "rcp")
#define TRAIN_EXP(x) train_exp2((x)*1.442695f)
#define TRAIN_INVERSE(x) train_inverse(x)
#else
#define TRAIN_EXP(x) expf(x)
#define TRAIN_INVERSE(x) (1.0f / (x))
#endif

#define TRAIN_NORM_EPSILON 1e-5f
#define TRAIN_SQUARE_PARTS 1024

/* The host has no other weights than the master ones, here and in train_adam_args. */
struct train_init_args {
    float *master;
    void *weights;
    uint64_t first, count, seed;
    float mean, deviation;
};

/* Bell-shaped, from whole numbers, so that every kind of device starts from the same bits. */
SHARED_INLINE float train_initial(const struct train_init_args *args, uint64_t i)
{
    uint64_t word = random_word(args->seed, i);
    int sum = (int)((word & 0xffff) + (word >> 16 & 0xffff) + (word >> 32 & 0xffff) + (word >> 48));
    return fmaf((float)(sum - 131070), args->deviation * (1 / 37837.2f), args->mean);
}

/* One position of a batch. Those with the same input form a chain, in rising order. */
struct train_token {
    int32_t input, target;
    int32_t next;  /* -1 at the end of its chain */
    int32_t leads; /* it starts one */
};

/* Forward, `stream` is written. Backward, all three are gradients: that of the tokens is added to,
 * and that of the positions is written. */
struct train_embed_args {
    void *stream, *tokens, *positions;
    const struct train_token *batch;
    uint32_t rows, sequence, width;
};

struct train_moments {
    float mean, inverse_deviation;
};

struct train_norm_args {
    void *out;
    const void *in;
    const void *weights; /* a row of gains, then a row of biases */
    struct train_moments *moments;
    uint32_t rows, width;
};

/* Group g takes rows g, g + groups, and so on. It leaves three rows of sums in `parts`: for the
 * gains, for the biases, and of the new `stream`, which is for the bias of the layer before. */
struct train_norm_backward_args {
    void *stream; /* the gradient of the input */
    const void *d_out, *in, *weights;
    const struct train_moments *moments;
    float *parts;
    uint32_t rows, width, groups;
    uint32_t adds; /* to what `stream` holds */
};

struct train_gelu_args {
    void *out;
    const void *in;
    uint64_t count;
};

/* Multiplies `gradient` by GELU's slope at `in`, unless that is NULL. Each group, as above, leaves
 * a row of the columns' sums in `parts`. */
struct train_slope_args {
    void *gradient;
    const void *in;
    float *parts;
    uint32_t rows, width, groups;
};

/* The tanh form of GELU is x times this. */
SHARED_INLINE float train_gelu_gate(float x)
{
    return TRAIN_INVERSE(1 + TRAIN_EXP(x * (-1.5957691f - 0.07135482f * x * x)));
}

SHARED_INLINE float train_gelu_slope(float x)
{
    float gate = train_gelu_gate(x);
    return gate + gate * (1 - gate) * x * (1.5957691f + 0.21406445f * x * x);
}

/* Adds up the groups' rows of `width`. The first `count` columns go to `out`, and the others to
 * `rest`, unless that is NULL. Both are multiples of 32. */
struct train_columns_args {
    void *out, *rest;
    const float *parts;
    uint32_t groups, width, count;
};

/* Gives each row's cross-entropy, and replaces the logits by the gradient of the mean. */
struct train_loss_args {
    void *logits;
    float *losses;
    const struct train_token *batch;
    uint32_t rows, width;
};

/* The sum of the squares, in TRAIN_SQUARE_PARTS parts. */
struct train_squares_args {
    float *parts;
    const void *in;
    uint64_t count;
};

struct train_total_args {
    float *out;
    const float *in;
    uint32_t count;
    float scale;
};

/* AdamW, on gradients that are clipped to a norm of 1. */
struct train_adam_args {
    float *master, *first, *second; /* the last two are the moments */
    void *weights;
    const void *gradients; /* summed over the ranks */
    const float *squares;  /* of their mean */
    uint64_t count;
    float share; /* 1 over the number of ranks */
    float rate, first_correction, second_correction;
    unsigned long long *checksum; /* NULL, or as train_checksum of the new first three arrays */
};

#define TRAIN_BETA1 0.9f
#define TRAIN_BETA2 0.95f
#define TRAIN_ADAM_EPSILON 1e-8f
#define TRAIN_DECAY 0.1f

SHARED_INLINE float train_clipping(const struct train_adam_args *args)
{
    return args->share * fminf(1, 1 / (sqrtf(*args->squares) + 1e-6f));
}

/* Spelt out in fused steps, so that no compiler may round it differently on another rank's GPU. */
SHARED_INLINE void train_adam_update(const struct train_adam_args *args, float gradient,
                                     float *weight, float *first, float *second)
{
    *first = fmaf(TRAIN_BETA1, *first, (1 - TRAIN_BETA1) * gradient);
    *second = fmaf(TRAIN_BETA2, *second, (1 - TRAIN_BETA2) * gradient * gradient);
    float size = sqrtf(*second * args->second_correction) + TRAIN_ADAM_EPSILON;
    float change = fmaf(TRAIN_DECAY, *weight, *first * args->first_correction / size);
    *weight = fmaf(-args->rate, change, *weight);
}

/* Adds a term for each word to *hash. Any one changed word changes the sum. */
struct train_hash_args {
    unsigned long long *hash;
    const uint64_t *words;
    uint64_t count;
};

SHARED_INLINE uint64_t train_hash_term(uint64_t word, uint64_t i)
{
    return mix64(word + (i + 1) * 0x9e3779b97f4a7c15u);
}

#define TRAIN_CHECKSUM_SPANS 3
#define TRAIN_CHECKSUM_THREADS 256
#define TRAIN_CHECKSUM_EACH 8 /* quads that a thread has in flight */
#define TRAIN_CHECKSUM_BLOCK (TRAIN_CHECKSUM_THREADS * TRAIN_CHECKSUM_EACH)

struct train_checksum_span {
    const uint32_t *words;
    uint64_t quads;
};

/* A hash that keeps up with memory, of up to three arrays. It adds a term to *sum for each quad,
 * which is four words. Any one changed word changes the sum. */
struct train_checksum_args {
    unsigned long long *sum;
    struct train_checksum_span spans[TRAIN_CHECKSUM_SPANS];
};

SHARED_INLINE uint64_t train_checksum_term(uint32_t a, uint32_t b, uint32_t c, uint32_t d,
                                           unsigned span, uint64_t quad)
{
    uint32_t key = ((uint32_t)quad + (span << 30)) * 0x9e3779b1u;
    key = (key ^ key >> 15) | 1;
    return (uint64_t)a * key + (uint64_t)b * (key * 0x85ebca6bu) +
           (uint64_t)c * (key * 0xc2b2ae35u) + (uint64_t)d * (key * 0x27d4eb2fu);
}
