/* What all of the products share: the order of the tiles, and what is done with each.
 *
 * A kernel is a ring, which brings stages of both operands to shared memory, and a kind of math,
 * which holds a thread's `sums` of one tile. A stage has the tile's part of B, and then that of A.
 * The math acquires the ring's `steps` stages of a tile in turn, and releases each. */
#pragma once

#include "kernels/gemm.h"
#include "kernels/pipes_mma.cuh"
#include "kernels/threads.cuh"

extern __shared__ uint4 gemm_memory[];

static DEVICE unsigned sm_number()
{
    unsigned sm;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
    return sm;
}

template <enum dtype type> struct Format {
    static constexpr enum dtype dtype = type;
    static constexpr int tile_m = GEMM_TILE_M(type);
    static constexpr int bytes = type == DTYPE_FP64   ? 8
                                 : type <= DTYPE_TF32 ? 4
                                 : type <= DTYPE_BF16 ? 2
                                                      : 1;
    static constexpr bool a_in_panels = false;
    static constexpr bool narrow = type == DTYPE_FP16 || type == DTYPE_BF16 || type == DTYPE_FP8;
    static constexpr enum pipe_kind pipe = type == DTYPE_TF32   ? PIPE_TF32
                                           : type == DTYPE_FP16 ? PIPE_FP16
                                           : type == DTYPE_BF16 ? PIPE_BF16
                                           : type == DTYPE_FP8  ? PIPE_FP8
                                           : type == DTYPE_INT8 ? PIPE_INT8
                                                                : PIPE_FP64_TENSOR;

    /* After the last tile. */
    template <typename Ring> DEVICE void finish(Ring &)
    {
    }

    /* Two sums as two elements of a `narrow` D. */
    static DEVICE uint32_t pack(uint32_t low, uint32_t high)
    {
        uint32_t both;
        if constexpr (type == DTYPE_FP16)
            asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "r"(high), "r"(low));
        else
            asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "r"(high), "r"(low));
        return both;
    }
};

/* This block's tiles. The `cluster` blocks of a cluster take tiles that lie one below the other.
 * The tiles of one wave lie close together, so that most of what they read comes from L2. */
template <int tile_m, int cluster> struct Walk {
    unsigned across, down, clusters, index, wave = 0;

    DEVICE Walk(const gemm_args &args)
    {
        across = (args.m - 1) / tile_m + 1;
        down = (args.n - 1) / (GEMM_TILE_N * cluster) + 1;
        clusters = gridDim.x / cluster;
        index = (blockIdx.x / cluster + args.rotation % clusters) % clusters;
    }

    /* The tile's first element in D. Down the columns of one band of rows, and back along the next.
     * Where a wave can span the whole width, it does. */
    DEVICE bool locate(unsigned &row, unsigned &column) const
    {
        if (index >= across * down)
            return false;
        unsigned rows = clusters % across == 0 ? clusters / across : 16 / cluster;
        unsigned band = index / (rows * across), within = index % (rows * across);
        unsigned height = min(rows, down - band * rows), along = within / height;
        row = ((band * rows + within % height) * cluster + blockIdx.x % cluster) * GEMM_TILE_N;
        column = (band % 2 ? across - 1 - along : along) * tile_m;
        return true;
    }

    DEVICE void advance()
    {
        index += clusters;
        wave++;
    }
};

static DEVICE uint64_t weighted(uint32_t sum, int place)
{
    return (uint64_t)sum * (uint32_t)(mix64(place + 1) | 1);
}

static DEVICE uint64_t weighted(float sum, int place)
{
    return weighted(__float_as_uint(sum), place);
}

static DEVICE uint64_t weighted(double sum, int place)
{
    uint32_t low, high;
    asm("mov.b64 {%0, %1}, %2;" : "=r"(low), "=r"(high) : "d"(sum));
    return weighted(low, 2 * place) + weighted(high, 2 * place + 1);
}

/* The low word goes in halves, which have room for the carries. */
static DEVICE uint64_t warp_sum(uint64_t value)
{
    return ((uint64_t)__reduce_add_sync(~0u, (uint32_t)(value >> 32)) << 32) +
           ((uint64_t)__reduce_add_sync(~0u, (uint32_t)value >> 16) << 16) +
           __reduce_add_sync(~0u, (uint32_t)value & 0xffff);
}

/* Any change to one 32-bit word of the sums changes the hash. */
template <typename Sum, int count> static DEVICE void sign(gemm_tile *tile, Sum (&sums)[count])
{
    uint64_t hash = threadIdx.x * 0x9e3779b97f4a7c15u;
    UNROLLED (i, count)
        hash += weighted(sums[i], i);
    hash = warp_sum(mix64(hash));
    if (lane() == 0)
        atomicAdd(&tile->hash, hash);
    if (threadIdx.x == 0) {
        tile->unit = sm_number();
        tile->written = 1;
    }
}

/* The work of the GEMM_MATH_THREADS. */
template <typename Ring, typename Math>
static DEVICE void compute_tiles(const gemm_args &args, Ring &ring, Math &math)
{
    Walk<Math::tile_m, Ring::cluster> walk(args);
    for (; walk.locate(ring.row, ring.column); walk.advance()) {
        for (auto &sum : math.sums)
            sum = 0;
        ring.begin();
        math.multiply(ring);
        if (ring.row >= args.n)
            continue;
        if (args.tiles)
            sign(&args.tiles[ring.row / GEMM_TILE_N * walk.across + ring.column / Math::tile_m],
                 math.sums);
        if (args.d)
            math.store(args, ring);
    }
}
