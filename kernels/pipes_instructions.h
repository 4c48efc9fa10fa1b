/* Instructions that C has no operator for. Each gives the same bits on every chip and on the host.
 */
#pragma once

#include "kernels/pipes_values.h"

SHARED_INLINE uint32_t pipes_count_bits(uint32_t x)
{
#ifdef __CUDA_ARCH__
    return __popc(x);
#else
    return (uint32_t)__builtin_popcount(x);
#endif
}

SHARED_INLINE uint32_t pipes_leading_zeros(uint32_t x)
{
#ifdef __CUDA_ARCH__
    return __clz(x);
#else
    return x ? (uint32_t)__builtin_clz(x) : 32;
#endif
}

SHARED_INLINE uint32_t pipes_reverse_bits(uint32_t x)
{
#ifdef __CUDA_ARCH__
    return __brev(x);
#else
    x = (x & 0x55555555u) << 1 | (x >> 1 & 0x55555555u);
    x = (x & 0x33333333u) << 2 | (x >> 2 & 0x33333333u);
    x = (x & 0x0f0f0f0fu) << 4 | (x >> 4 & 0x0f0f0f0fu);
    return x << 24 | (x & 0xff00) << 8 | (x >> 8 & 0xff00) | x >> 24;
#endif
}

/* Each of the low four digits of `choice` takes one of the eight bytes, or from 8 on its sign. */
SHARED_INLINE uint32_t pipes_permute(uint32_t low, uint32_t high, uint32_t choice)
{
    uint32_t word = 0;
#ifdef __CUDA_ARCH__
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(word) : "r"(low), "r"(high), "r"(choice));
#else
    for (unsigned i = 0; i < 4; i++, choice >>= 4) {
        uint32_t byte = (choice & 4 ? high : low) >> choice % 4 * 8 & 0xff;
        word |= (choice & 8 ? byte / 128 * 0xff : byte) << 8 * i;
    }
#endif
    return word;
}

/* Towards zero, and no further than the type reaches. `value` is no NaN. */
SHARED_INLINE uint32_t pipes_to_integer(float value)
{
#ifdef __CUDA_ARCH__
    return __float2int_rz(value);
#else
    return (uint32_t)(value >= 0x1p31f ? INT32_MAX : value < -0x1p31f ? INT32_MIN : (int32_t)value);
#endif
}

#ifdef __HIP__
using pipes_halves = _Float16 __attribute__((ext_vector_type(2)));
#endif

SHARED_INLINE uint32_t pipes_pack16(float low, float high, unsigned exponent_bits)
{
#ifdef __CUDA_ARCH__
    uint32_t pair;
    if (exponent_bits == PIPES_FP16_EXPONENT)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
#ifdef __HIP__
    if (exponent_bits == PIPES_FP16_EXPONENT)
        return __builtin_bit_cast(uint32_t, pipes_halves{(_Float16)low, (_Float16)high});
#endif
    return pipes_narrow16(low, exponent_bits) | pipes_narrow16(high, exponent_bits) << 16;
#endif
}

SHARED_INLINE float pipes_unpack_fp16(uint32_t pair)
{
#if defined(__CUDA_ARCH__)
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((uint16_t)pair));
    return value;
#elif defined(__HIP__)
    return __builtin_bit_cast(pipes_halves, pair).x;
#else
    return (float)pipes_widen16(pair, PIPES_FP16_EXPONENT);
#endif
}

/* Both in E4M3, and above them both in E5M2. What is too large becomes the largest number. */
SHARED_INLINE uint32_t pipes_pack8(float low, float high)
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
    uint32_t word;
    asm("{ .reg .b16 a, b; cvt.rn.satfinite.e4m3x2.f32 a, %1, %2;\n"
        "cvt.rn.satfinite.e5m2x2.f32 b, %1, %2;\n"
        "mov.b32 %0, {a, b}; }"
        : "=r"(word)
        : "f"(high), "f"(low));
    return word;
#else
    return pipes_narrow(low, 8, 4, 0x7e) | pipes_narrow(high, 8, 4, 0x7e) << 8 |
           pipes_narrow(low, 8, 5, 0x7b) << 16 | pipes_narrow(high, 8, 5, 0x7b) << 24;
#endif
}

SHARED_INLINE uint32_t pipes_fma_pair_any_nan(uint32_t a, uint32_t b, uint32_t c,
                                              unsigned exponent_bits)
{
#ifdef __CUDA_ARCH__
    uint32_t pair;
    if (exponent_bits == PIPES_FP16_EXPONENT)
        asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
    else
        asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
    return pair;
#else
#ifdef __HIP__
    if (exponent_bits == PIPES_FP16_EXPONENT)
        return __builtin_bit_cast(uint32_t,
                                  __builtin_elementwise_fma(__builtin_bit_cast(pipes_halves, a),
                                                            __builtin_bit_cast(pipes_halves, b),
                                                            __builtin_bit_cast(pipes_halves, c)));
#endif
    return pipes_fma16(a, b, c, exponent_bits) |
           pipes_fma16(a >> 16, b >> 16, c >> 16, exponent_bits) << 16;
#endif
}

/* Two multiply-adds of 16-bit numbers. A NaN has all its bits set. */
SHARED_INLINE uint32_t pipes_fma_pair(uint32_t a, uint32_t b, uint32_t c, unsigned exponent_bits)
{
    const uint32_t infinity = pipes_infinity16(exponent_bits);
    uint32_t pair = pipes_fma_pair_any_nan(a, b, c, exponent_bits);
    pair = (pair & 0x7fff) > infinity ? pair | 0xffff : pair;
    return (pair & 0x7fff0000) > infinity << 16 ? pair | 0xffff0000 : pair;
}
