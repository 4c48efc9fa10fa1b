/* A round of each pipe in which a thread works alone, written once for GPUs and the host.
 *
 * Draws are statements or declarators of their own: C leaves the order of arguments open. No
 * product is added to anything, since a compiler could fuse the two. */
#pragma once

#include "kernels/pipes_instructions.h"

/* The multiply-add of the negated product gives that product's rounding error, and the difference
 * of neighbours loses all but its last bits. */
SHARED_INLINE void pipes_fp32_extremes_round(struct pipes_thread *t)
{
    float a = pipes_draw_float(t), b = pipes_draw_float(t), c = pipes_draw_float(t);
    float neighbour = pipes_float(pipes_float_bits(a) ^ pipes_draw(t) >> 28), product = a * b;
    pipes_keep_float(t, a + b);
    pipes_keep_float(t, a - neighbour);
    pipes_keep_float(t, product);
    pipes_keep_float(t, fmaf(a, b, c));
    pipes_keep_float(t, fmaf(a, b, -product));
    pipes_keep_float(t, b / c);
    pipes_keep_float(t, sqrtf(c));
}

SHARED_INLINE void pipes_fp64_extremes_round(struct pipes_thread *t)
{
    double a = pipes_draw_double(t), b = pipes_draw_double(t), c = pipes_draw_double(t);
    double neighbour = pipes_double(pipes_double_bits(a) ^ pipes_draw(t) >> 28), product = a * b;
    pipes_keep_double(t, a + b);
    pipes_keep_double(t, a - neighbour);
    pipes_keep_double(t, product);
    pipes_keep_double(t, fma(a, b, c));
    pipes_keep_double(t, fma(a, b, -product));
    pipes_keep_double(t, b / c);
}

SHARED_INLINE void pipes_logic_round(struct pipes_thread *t)
{
    uint32_t x = pipes_draw_word(t), y = pipes_draw_word(t), z = pipes_draw_word(t);
    uint64_t wide = (uint64_t)z << 32 | x;
    pipes_keep(t, x + y - z);
    pipes_keep(t, x * y + z);
    pipes_keep(t, (x << 5) + y);
    pipes_keep_wide(t, (uint64_t)y * z + wide);
    pipes_keep_wide(t, (uint64_t)((int64_t)(int32_t)x * (int32_t)z));
    pipes_keep_wide(t, wide + ((uint64_t)x << 32 | y));
    pipes_keep(t, (x & y) ^ z);
    pipes_keep(t, x << y % 32);
    pipes_keep(t, (uint32_t)((int32_t)y >> z % 32));
    pipes_keep(t, pipes_funnel_shift(x, y, z));
    pipes_keep(t, pipes_permute(x, y, z));
    pipes_keep(t, pipes_reverse_bits(x));
    pipes_keep(t, pipes_leading_zeros(y));
    pipes_keep(t, pipes_count_bits(z));
}

/* Each value is also compared with a neighbour, which is often itself. `any` may be a quiet NaN.
 * Adding zero drops the sign of a zero, on which the chips' minima differ. */
SHARED_INLINE void pipes_compare_round(struct pipes_thread *t)
{
    uint32_t x = pipes_draw_word(t), y = pipes_draw_word(t), near_x = x ^ pipes_draw(t) >> 30;
    float a = pipes_draw_float(t), b = pipes_draw_float(t);
    float near_a = pipes_float(pipes_float_bits(a) ^ pipes_draw(t) >> 30);
    float any = pipes_float(pipes_draw(t) | 0x400000);
    const bool outcomes[] = {
        x < y,
        (int32_t)x >= (int32_t)y,
        x == near_x,
        a<b, a == near_a, a >= any, !(b > any), (x > near_x) != (a <= near_a), a> - b,
    };
    /* More outcomes than there are predicates stay in use, so some are moved to registers. */
    for (unsigned i = 0; i < 2 * sizeof outcomes; i++)
        pipes_keep(t, outcomes[i % sizeof outcomes] ? 2 * t->sum : x);
    pipes_keep(t, x < y ? x : y);
    pipes_keep(t, (int32_t)(x + y) > (int32_t)near_x ? x + y : near_x);
    pipes_keep_float(t, a > near_a ? b : any);
    pipes_keep(t, pipes_float_bits(b <= any ? 1.0f : 0.0f));
    pipes_keep_float(t, fminf(a, b) + 0.0f);
    pipes_keep_float(t, fmaxf(b, any) + 0.0f);
}

SHARED_INLINE void pipes_convert_round(struct pipes_thread *t)
{
    uint32_t x = pipes_draw_word(t), y = pipes_draw_word(t);
    float a = pipes_draw_float(t), b = pipes_draw_float(t);
    double d = pipes_draw_double(t);
    pipes_keep(t, pipes_float_bits((float)(int32_t)x));
    pipes_keep(t, pipes_float_bits((float)y));
    pipes_keep_wide(t, pipes_double_bits((double)(int64_t)((uint64_t)x << 32 | y)));
    pipes_keep(t, pipes_to_integer(a));
    pipes_keep(t, pipes_float_bits(rintf(b)));
    pipes_keep_wide(t, pipes_double_bits(a));
    pipes_keep_wide(t, pipes_double_bits(d));
    pipes_keep(t, pipes_float_bits((float)d));
    uint32_t halves = pipes_keep(t, pipes_pack16(a, b, PIPES_FP16_EXPONENT));
    pipes_keep(t, pipes_float_bits(pipes_unpack_fp16(halves)));
    pipes_keep(t, pipes_pack16(a, b, PIPES_BF16_EXPONENT));
    pipes_keep(t, pipes_pack8(a, b));
}

SHARED_INLINE void pipes_half_format(struct pipes_thread *t, unsigned exponent_bits)
{
    const uint32_t signs = 0x80008000, ones = (0x4000u - (0x8000u >> exponent_bits)) * 0x10001;
    uint32_t a = pipes_draw_pair(t, exponent_bits), b = pipes_draw_pair(t, exponent_bits);
    uint32_t c = pipes_draw_pair(t, exponent_bits);
    uint32_t product = pipes_keep(t, pipes_fma_pair(a, b, signs, exponent_bits));
    pipes_keep(t, pipes_fma_pair(a, ones, c, exponent_bits));
    pipes_keep(t, pipes_fma_pair(a, b, c, exponent_bits));
    pipes_keep(t, pipes_fma_pair(a, b, product ^ signs, exponent_bits));
}

SHARED_INLINE void pipes_half_round(struct pipes_thread *t)
{
    pipes_half_format(t, PIPES_FP16_EXPONENT);
    pipes_half_format(t, PIPES_BF16_EXPONENT);
}

#if defined(__CUDACC__) || defined(__HIP__)
#define PIPES_CALLED static __host__ __device__ __attribute__((noinline))
#else
#define PIPES_CALLED static __attribute__((noinline))
#endif

PIPES_CALLED uint32_t pipes_called_first(uint32_t x, uint32_t y)
{
    return pipes_fold(x, y);
}

PIPES_CALLED uint32_t pipes_called_second(uint32_t x, uint32_t y)
{
    return pipes_fold(y, ~x);
}

/* The lanes of a warp part, call different functions, leave two loops at different times, and meet
 * again. */
SHARED_INLINE void pipes_call_round(struct pipes_thread *t)
{
    uint32_t x = pipes_draw(t);
    for (uint32_t left = pipes_draw(t) >> 30; left; left--) {
        uint32_t y = pipes_draw(t);
        if (y & 0x100) {
            x = pipes_called_first(x, y);
            if (x % 4 == 0)
                break;
            x = pipes_called_second(x, left);
        }
        x = pipes_called_second(x, y);
    }
    pipes_keep(t, pipes_called_first(x, t->number));
}

/* The top bits, for a `count` that is a power of two. */
SHARED_INLINE uint32_t pipes_below(uint32_t random, uint32_t count)
{
    return random / (UINT32_MAX / count + 1);
}

/* An array whose index is not known beforehand cannot stay in registers. */
#define PIPES_LOCAL_WORDS 32

SHARED_INLINE void pipes_local_start(struct pipes_thread *t, volatile uint32_t *words)
{
    for (unsigned i = 0; i < PIPES_LOCAL_WORDS; i++)
        words[i] = pipes_draw(t);
}

/* One index is the same in all lanes, and one is not. */
SHARED_INLINE void pipes_local_round(struct pipes_thread *t, volatile uint32_t *words)
{
    for (unsigned i = 0; i < 2; i++) {
        uint32_t index = pipes_below(pipes_next(i ? &t->own : &t->common), PIPES_LOCAL_WORDS);
        pipes_keep(t, words[index]);
        words[index] = pipes_draw_word(t);
    }
}

SHARED_INLINE void pipes_local_end(struct pipes_thread *t, const volatile uint32_t *words)
{
    for (unsigned i = 0; i < PIPES_LOCAL_WORDS; i++)
        pipes_keep(t, words[i]);
}

/* Values that all lanes share go to NVIDIA's uniform datapath, and to AMD's scalar unit. */
SHARED_INLINE void pipes_uniform_round(struct pipes_thread *t)
{
    uint32_t x = pipes_next(&t->common), y = pipes_next(&t->common), z = pipes_next(&t->common);
    uint32_t sum = pipes_fold(x + y - z, (x & y) ^ z);
    sum = pipes_fold(sum, (x << 5) + y);
    sum = pipes_fold(sum, x >> y % 32);
    sum = pipes_fold(sum, x < y ? z : sum);
    sum = pipes_fold(sum, pipes_permute(x, y, 0x2715));
    pipes_keep(t, sum ^ t->number);
}

/* A table that is larger than the first constant cache. One read is the same in all lanes. */
#define PIPES_CONSTANT_WORDS 4096
#define PIPES_CONSTANT_READS 2
#define PIPES_CONSTANT(index) (((index)*0x9e3779b1u ^ (index)*0x85ebca6bu >> 15) * 0xc2b2ae35u)

SHARED_INLINE uint32_t pipes_constant_index(struct pipes_thread *t, unsigned read)
{
    return pipes_below(pipes_next(&t->common), PIPES_CONSTANT_WORDS) ^ (read ? t->number % 4 : 0);
}

/* Eight warps or wavefronts of 256 registers a thread fill the register file. A few of them are
 * needed for the loop itself. */
#define PIPES_REGISTER_WARPS 8
#define PIPES_REGISTER_WORDS 244

#if defined(__CUDA_ARCH__) || defined(__HIP__)
#define PIPES_UNROLL _Pragma("unroll")
#else
#define PIPES_UNROLL
#endif

SHARED_INLINE void pipes_registers_start(struct pipes_thread *t, uint32_t *words)
{
    PIPES_UNROLL
    for (unsigned i = 0; i < PIPES_REGISTER_WORDS; i++)
        words[i] = pipes_draw(t);
}

/* No word is the addend of a multiply-add, for which AMD's compiler would keep it in two registers.
 */
SHARED_INLINE void pipes_registers_round(uint32_t *words)
{
    PIPES_UNROLL
    for (unsigned i = 0; i < PIPES_REGISTER_WORDS; i++) {
        uint32_t sum = words[i] + words[(i + 7) % PIPES_REGISTER_WORDS];
        words[i] = sum << 13 | sum >> 19;
    }
}

SHARED_INLINE void pipes_registers_end(struct pipes_thread *t, const uint32_t *words)
{
    PIPES_UNROLL
    for (unsigned i = 0; i < PIPES_REGISTER_WORDS; i++)
        pipes_keep(t, words[i] ^ t->number);
}
