/* NVIDIA's tensor instructions. Each takes 32 bytes of every row of A and B. */
#pragma once

#include "kernels/pipes.h"

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define HAVE_WGMMA 1
#else
#define HAVE_WGMMA 0
#endif

#if __CUDA_ARCH__ >= 890 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204
#define HAVE_FP8_MMA_SYNC 1
#else
#define HAVE_FP8_MMA_SYNC 0
#endif

/* The older shape, m8n8k4, runs at half the rate on a chip that has this one. */
#if __CUDA_ARCH__ >= 900
#define HAVE_FP64_M16 1
#else
#define HAVE_FP64_M16 0
#endif

/* mma.sync: a warp adds 16 x 8 sums. A thread holds eight bytes of each of two rows of A, eight
 * bytes of one row of B, and four sums. The instruction would deal a row's bytes to threads in
 * another order, but the same one for A and B, so the products are the same. */

#define MMA_SYNC(shape_and_types)                                                                  \
    asm volatile("mma.sync.aligned." shape_and_types                                               \
                 " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};"            \
                 : "=r"(d[0]), "=r"(d[1]), "=r"(d[2]), "=r"(d[3])                                  \
                 : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(b.x), "r"(b.y),     \
                   "r"(adds ? d[0] : 0), "r"(adds ? d[1] : 0), "r"(adds ? d[2] : 0),               \
                   "r"(adds ? d[3] : 0))

/* Unless it `adds`, the products replace the sums. So too with wgmma. */
template <enum pipe_kind kind, bool adds = true>
static __device__ inline void mma_sync(uint32_t *d, uint2 upper, uint2 lower, uint2 b)
{
    if constexpr (kind == PIPE_TF32)
        MMA_SYNC("m16n8k8.row.col.f32.tf32.tf32.f32");
    else if constexpr (kind == PIPE_FP16)
        MMA_SYNC("m16n8k16.row.col.f32.f16.f16.f32");
    else if constexpr (kind == PIPE_BF16)
        MMA_SYNC("m16n8k16.row.col.f32.bf16.bf16.f32");
    else if constexpr (kind == PIPE_FP8)
        MMA_SYNC("m16n8k32.row.col.f32.e4m3.e4m3.f32");
    else
        MMA_SYNC("m16n8k32.row.col.s32.s8.s8.s32");
}

template <enum pipe_kind kind, bool adds = true>
static __device__ inline void mma_sync(double *d, uint2 upper, uint2 lower, uint2 b)
{
    double a0 = __hiloint2double(upper.y, upper.x), a1 = __hiloint2double(lower.y, lower.x);
    double b0 = __hiloint2double(b.y, b.x);
#if HAVE_FP64_M16
    asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64"
                 " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%7, %8, %9, %10};"
                 : "=d"(d[0]), "=d"(d[1]), "=d"(d[2]), "=d"(d[3])
                 : "d"(a0), "d"(a1), "d"(b0), "d"(adds ? d[0] : 0), "d"(adds ? d[1] : 0),
                   "d"(adds ? d[2] : 0), "d"(adds ? d[3] : 0));
#else
    for (int half = 0; half < 2; half++)
        asm volatile(
            "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%4, %5};"
            : "=d"(d[2 * half]), "=d"(d[2 * half + 1])
            : "d"(half ? a1 : a0), "d"(b0), "d"(adds ? d[2 * half] : 0),
              "d"(adds ? d[2 * half + 1] : 0));
#endif
}

#define WGMMA_ALIGNMENT 1024

/* Where a byte of a row lies in the 128-byte swizzle, which spreads rows over the banks. */
static __device__ inline unsigned wgmma_offset(unsigned row, unsigned byte)
{
    return row * PIPES_ROW_BYTES + (byte ^ row % 8 * 16);
}

#if HAVE_WGMMA

/* wgmma: four warps add 64 x 256 sums, from operands in shared memory. */

#define WGMMA_SUMS 128

#define WGMMA_REGISTERS                                                                            \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, "   \
    "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, "   \
    "%38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, "   \
    "%56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, "   \
    "%74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, "   \
    "%92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, "     \
    "%108, %109, %110, %111, %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, "   \
    "%123, %124, %125, %126, %127"
#define WGMMA_4(i) "+r"(d[i]), "+r"(d[i + 1]), "+r"(d[i + 2]), "+r"(d[i + 3])
#define WGMMA_16(i) WGMMA_4(i), WGMMA_4(i + 4), WGMMA_4(i + 8), WGMMA_4(i + 12)
#define WGMMA_64(i) WGMMA_16(i), WGMMA_16(i + 16), WGMMA_16(i + 32), WGMMA_16(i + 48)
#define WGMMA_IF(adds, shape_and_types, modifiers)                                                 \
    asm volatile("wgmma.mma_async.sync.aligned." shape_and_types " {" WGMMA_REGISTERS              \
                 "}, %128, %129, %130" modifiers ";"                                               \
                 : WGMMA_64(0), WGMMA_64(64)                                                       \
                 : "l"(a), "l"(b), "n"((int)adds))
#define WGMMA(shape_and_types, modifiers) WGMMA_IF(true, shape_and_types, modifiers)

template <enum pipe_kind kind, bool adds = true>
static __device__ inline void wgmma(uint32_t (&d)[WGMMA_SUMS], uint64_t a, uint64_t b)
{
    if constexpr (kind == PIPE_TF32)
        WGMMA_IF(adds, "m64n256k8.f32.tf32.tf32", ", 1, 1");
    else if constexpr (kind == PIPE_FP16)
        WGMMA_IF(adds, "m64n256k16.f32.f16.f16", ", 1, 1, 0, 0");
    else if constexpr (kind == PIPE_BF16)
        WGMMA_IF(adds, "m64n256k16.f32.bf16.bf16", ", 1, 1, 0, 0");
    else if constexpr (kind == PIPE_FP8)
        WGMMA_IF(adds, "m64n256k32.f32.e4m3.e4m3", ", 1, 1");
    else
        WGMMA_IF(adds, "m64n256k32.s32.s8.s8", "");
}

/* The address, the distance between groups of eight rows, and that swizzle. */
static __device__ inline uint64_t wgmma_descriptor(unsigned shared_address)
{
    return (shared_address & 0x3ffff) >> 4 | 1 << 16 | (uint64_t)(8 * PIPES_ROW_BYTES >> 4) << 32 |
           (uint64_t)1 << 62;
}

/* Makes this thread's stores to shared memory visible to the tensor units. */
static __device__ inline void wgmma_publish()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

static __device__ inline void wgmma_open(uint32_t (&d)[WGMMA_SUMS])
{
    asm volatile("wgmma.fence.sync.aligned;" : WGMMA_64(0), WGMMA_64(64)::"memory");
}

static __device__ inline void wgmma_commit()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

static __device__ inline void wgmma_wait(uint32_t (&d)[WGMMA_SUMS])
{
    asm volatile("wgmma.wait_group.sync.aligned 0;" : WGMMA_64(0), WGMMA_64(64)::"memory");
}

#endif
