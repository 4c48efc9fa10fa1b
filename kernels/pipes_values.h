/* Operands and results of the pipes that test only bits.
 *
 * A thread draws new operands in every round, and folds every result. No result is the operand of a
 * later round, so an infinity or a NaN hides nothing. A value of which only some bits are used is
 * folded too, so that no instruction has a bit that cannot show. */
#pragma once

#include "kernels/pipes.h"

struct pipes_thread {
    uint32_t number;
    uint32_t own, common; /* random sequences: the thread's, and one that all threads have */
    uint32_t sum;
};

SHARED_INLINE struct pipes_thread pipes_thread_start(uint64_t seed, unsigned number)
{
    struct pipes_thread t = {number, (uint32_t)pipes_random(seed, number, 0),
                             (uint32_t)(seed ^ seed >> 32), 0};
    return t;
}

SHARED_INLINE uint32_t pipes_draw(struct pipes_thread *t)
{
    return pipes_next(&t->own);
}

SHARED_INLINE uint32_t pipes_keep(struct pipes_thread *t, uint32_t bits)
{
    t->sum = pipes_fold(t->sum, bits);
    return bits;
}

SHARED_INLINE void pipes_keep_wide(struct pipes_thread *t, uint64_t bits)
{
    t->sum = pipes_fold_wide(t->sum, bits);
}

SHARED_INLINE uint32_t pipes_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

SHARED_INLINE uint64_t pipes_double_bits(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Chips differ in the sign and payload of a NaN, so all count as one. */
SHARED_INLINE void pipes_keep_float(struct pipes_thread *t, float value)
{
    pipes_keep(t, value != value ? ~0u : pipes_float_bits(value));
}

SHARED_INLINE void pipes_keep_double(struct pipes_thread *t, double value)
{
    pipes_keep_wide(t, value != value ? ~(uint64_t)0 : pipes_double_bits(value));
}

/* Half are random. The rest are sparse, dense, small, or a run of ones from the top. */
SHARED_INLINE uint32_t pipes_draw_word(struct pipes_thread *t)
{
    uint32_t a = pipes_draw(t), b = pipes_draw(t), c = pipes_draw(t), choice = c % 8;
    uint32_t word = choice == 0 ? a & b & c : a;
    word = choice == 1 ? a | b | c : word;
    word = choice == 2 ? a >> (b >> 27) : word;
    word = choice == 3 ? ~0u << (b >> 27) : word;
    return pipes_keep(t, word);
}

/* Gives the number whose exponent begins at bit `at` of a word a new one: subnormal, the least, the
 * greatest, any, moderate, or near that of 1. One in 32 becomes infinite, and none a NaN. */
SHARED_INLINE uint32_t pipes_draw_exponent(struct pipes_thread *t, uint32_t word, unsigned at,
                                           unsigned exponent_bits, unsigned mantissa_bits)
{
    const uint32_t unit = 1u << at, all = ((1u << exponent_bits) - 1) << at;
    const uint32_t bias = all >> 1 & all, moderate = all >> 2 & all;
    uint32_t random = pipes_draw(t), choice = random % 8;
    uint32_t exponent = bias - 3 * unit + (random & 7 * unit);
    exponent = choice == 0 ? 0 : exponent;
    exponent = choice == 1 ? unit : exponent;
    exponent = choice == 2 ? all - unit : exponent;
    exponent = choice == 3 ? random & all : exponent;
    exponent = choice == 4 ? bias - (moderate >> 1 & all) + (random & moderate) : exponent;
    exponent = random % 32 == 5 ? all : exponent;
    uint32_t mantissa = unit - (unit >> mantissa_bits);
    return (word & (exponent == all ? ~all & ~mantissa : ~all)) ^ exponent;
}

SHARED_INLINE float pipes_draw_float(struct pipes_thread *t)
{
    return pipes_float(pipes_draw_exponent(t, pipes_draw_word(t), 23, 8, 23));
}

SHARED_INLINE double pipes_draw_double(struct pipes_thread *t)
{
    uint32_t high = pipes_draw_exponent(t, pipes_draw_word(t), 20, 11, 20);
    uint32_t low = pipes_draw_word(t);
    return pipes_double((uint64_t)high << 32 | (high & 0xfffff ? low : 0));
}

/* Two 16-bit numbers. */
SHARED_INLINE uint32_t pipes_draw_pair(struct pipes_thread *t, unsigned exponent_bits)
{
    unsigned mantissa_bits = 15 - exponent_bits;
    uint32_t word = pipes_draw_word(t);
    word = pipes_keep(t, pipes_draw_exponent(t, word, mantissa_bits, exponent_bits, mantissa_bits));
    return pipes_draw_exponent(t, word, 16 + mantissa_bits, exponent_bits, mantissa_bits);
}

/* Narrow formats in software, for the host and for a chip that lacks the instruction. */

enum { PIPES_FP16_EXPONENT = 5, PIPES_BF16_EXPONENT = 8 };

SHARED_INLINE uint32_t pipes_infinity16(unsigned exponent_bits)
{
    return 0x8000u - (0x8000u >> exponent_bits);
}

/* Rounds to the nearest, ties to even. The magnitude's code stops at `most`. */
SHARED_INLINE uint32_t pipes_narrow(double value, unsigned width, unsigned exponent_bits,
                                    uint32_t most)
{
    const int mantissa_bits = (int)(width - 1 - exponent_bits);
    const uint64_t bits = pipes_double_bits(value), one = 1;
    if (value != value)
        return (1u << width) - 1;
    int above_least = (int)(bits >> 52 & 0x7ff) - 1023 + (1 << (exponent_bits - 1)) - 2;
    int shift = 52 - mantissa_bits - (above_least < 0 ? above_least : 0);
    shift = shift > 60 ? 60 : shift;
    uint64_t digits = (bits & ((one << 52) - 1)) | one << 52;
    uint32_t code =
        (uint32_t)((digits + (one << (shift - 1)) - 1 + (digits >> shift & 1)) >> shift);
    code += above_least > 0 ? (uint32_t)above_least << mantissa_bits : 0;
    return (uint32_t)(bits >> 63) << (width - 1) | (code < most ? code : most);
}

SHARED_INLINE uint32_t pipes_narrow16(double value, unsigned exponent_bits)
{
    return pipes_narrow(value, 16, exponent_bits, pipes_infinity16(exponent_bits));
}

/* The low 16 bits of `code`. */
SHARED_INLINE double pipes_widen16(uint32_t code, unsigned exponent_bits)
{
    const unsigned mantissa_bits = 15 - exponent_bits, bias = (1u << (exponent_bits - 1)) - 1;
    uint32_t magnitude = code & 0x7fff, exponent = magnitude >> mantissa_bits;
    exponent += !exponent;
    double size = (magnitude - ((exponent - 1) << mantissa_bits)) *
                  pipes_double((uint64_t)(1023 + exponent - bias - mantissa_bits) << 52);
    if (magnitude >= pipes_infinity16(exponent_bits))
        size = magnitude == pipes_infinity16(exponent_bits) ? INFINITY : NAN;
    return code & 0x8000 ? -size : size;
}

/* The product is exact. An inexact sum is made odd, so that rounding it again does no harm. */
SHARED_INLINE uint32_t pipes_fma16(uint32_t a, uint32_t b, uint32_t c, unsigned exponent_bits)
{
    double product = pipes_widen16(a, exponent_bits) * pipes_widen16(b, exponent_bits);
    double addend = pipes_widen16(c, exponent_bits), sum = product + addend;
    double part = sum - product, error = (product - (sum - part)) + (addend - part);
    uint64_t bits = pipes_double_bits(sum);
    if (error < 0 || error > 0)
        bits = (bits - ((error < 0) != (sum < 0))) | 1;
    return pipes_narrow16(pipes_double(bits), exponent_bits);
}
