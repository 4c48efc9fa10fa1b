/* What the tiled kernels for NVIDIA GPUs share. An `unsigned` address is in shared memory. */
#pragma once

#include "kernels/shared.h"

#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define DEVICE __device__ __forceinline__

template <typename T> static DEVICE T &shared_at(unsigned address)
{
    return *(T *)__cvta_shared_to_generic(address);
}

/* The same value, which the compiler then keeps, and does not work out again at each use. */
static DEVICE unsigned kept(unsigned value)
{
    asm("" : "+r"(value));
    return value;
}

static DEVICE unsigned lane()
{
    return threadIdx.x % 32;
}

/* By a shuffle, so that the compiler knows that it is the same in all lanes. */
static DEVICE unsigned warp()
{
    return __shfl_sync(~0u, threadIdx.x / 32, 0);
}

/* Where a row's 16-byte piece lies, so that a column of eight rows is in different banks. */
template <int row_bytes = 128> static DEVICE unsigned swizzled(unsigned row, unsigned piece)
{
    return row * row_bytes + (piece ^ row * row_bytes / 128 % (row_bytes / 16)) * 16;
}

/* Four blocks of 8 rows of 16 bytes. Each lane names one row. */
template <bool transposed> static DEVICE void load_blocks(uint32_t *r, unsigned row)
{
    if constexpr (transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                     : "r"(row));
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                     : "r"(row));
}
