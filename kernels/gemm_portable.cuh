/* The ring and the math that every NVIDIA GPU from sm_80 on can run. */
#pragma once

#include <type_traits>

#include "kernels/gemm_tiles.cuh"

/* A thread's share of the copies of one operand: a 16-byte piece of every so-many-th row. */
template <enum dtype dtype, int side> struct Copier {
    static constexpr bool transposed = GEMM_TRANSPOSED(dtype);
    static constexpr int bytes = Format<dtype>::bytes,
                         depth_bytes = GEMM_DEPTH_BYTES(GEMM_PORTABLE);
    static constexpr int depth = depth_bytes / bytes;
    static constexpr int pieces = (transposed ? side * bytes : depth_bytes) / 16;
    static constexpr int apart = GEMM_MATH_THREADS / pieces;

    const char *from;
    int rows_left, columns_left; /* from there to the matrix's edges */

    DEVICE void begin(const void *matrix, unsigned first, unsigned count, unsigned k)
    {
        unsigned y = threadIdx.x / pieces + (transposed ? 0 : first);
        unsigned x = threadIdx.x % pieces * (16 / bytes) + (transposed ? first : 0);
        from = (const char *)matrix + ((uint64_t)y * (transposed ? count : k) + x) * bytes;
        rows_left = (transposed ? k : count) - y;
        columns_left = (transposed ? count : k) - x;
    }

    /* What lies outside is not read, and gives zeros. */
    DEVICE void copy_next(unsigned to, unsigned count, unsigned k)
    {
        const uint64_t pitch = (uint64_t)(transposed ? count : k) * bytes;
        to += transposed ? 16 * threadIdx.x
                         : swizzled<depth_bytes>(threadIdx.x / pieces, threadIdx.x % pieces);
        UNROLLED (i, side * depth_bytes / 16 / GEMM_MATH_THREADS)
            asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(
                             to + i * 16 * GEMM_MATH_THREADS),
                         "l"(from + i * apart * pitch),
                         "r"(columns_left > 0 && rows_left > i * apart ? 16 : 0)
                         : "memory");
        from += transposed ? depth * pitch : depth_bytes;
        (transposed ? rows_left : columns_left) -= depth;
    }
};

/* All threads copy, as far ahead as the stages that the math still holds allow: fp64 and fp32
 * hold two. */
template <enum dtype dtype> struct PortableRing {
    static constexpr int cluster = 1, depth_bytes = GEMM_DEPTH_BYTES(GEMM_PORTABLE);
    static constexpr int depth = depth_bytes / Format<dtype>::bytes;
    static constexpr int ahead = GEMM_STAGES - (dtype <= DTYPE_FP32 ? 2 : 1);

    const gemm_args &args;
    unsigned steps, row, column, acquired;
    Copier<dtype, GEMM_TILE_N> b;
    Copier<dtype, GEMM_TILE_M(dtype)> a;

    DEVICE PortableRing(const gemm_args &problem)
        : args(problem), steps((problem.k - 1) / depth + 1)
    {
    }

    static DEVICE unsigned stage(unsigned number)
    {
        return (unsigned)__cvta_generic_to_shared(gemm_memory) +
               number % GEMM_STAGES * GEMM_STAGE_BYTES(GEMM_PORTABLE, dtype);
    }

    DEVICE void fill(unsigned number)
    {
        if (number < steps) {
            b.copy_next(stage(number), args.n, args.k);
            a.copy_next(stage(number) + GEMM_TILE_N * depth_bytes, args.m, args.k);
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
    }

    DEVICE void begin()
    {
        acquired = 0;
        b.begin(args.b, row, args.n, args.k);
        a.begin(args.a, column, args.m, args.k);
        __syncthreads();
#pragma unroll 1
        for (unsigned number = 0; number < ahead; number++)
            fill(number);
    }

    DEVICE unsigned acquire()
    {
        asm volatile("cp.async.wait_group %0;" ::"n"(ahead - 1) : "memory");
        __syncthreads();
        fill(acquired + ahead);
        return stage(acquired++);
    }

    DEVICE void release()
    {
    }
};

/* The warps lie 2 x 4 over the tile, and each has 4 x `across` blocks of 16 x 8 sums. */
template <enum dtype dtype, typename Sum> struct WarpBlocks : Format<dtype> {
    using F = Format<dtype>;
    static constexpr int across = F::tile_m / 32;
    Sum sums[4 * across * 4];

    DEVICE Sum *block(int i, int j)
    {
        return sums + 4 * (i * across + j);
    }

    static DEVICE unsigned warp_row()
    {
        return threadIdx.x / 32 % 2 * 64;
    }

    static DEVICE unsigned warp_column()
    {
        return threadIdx.x / 64 * 8 * across;
    }

    template <typename Ring> DEVICE void store(const gemm_args &args, Ring &ring)
    {
        using Pair = std::conditional_t<dtype == DTYPE_FP64, double2,
                                        std::conditional_t<F::narrow, uint32_t, uint2>>;
        const unsigned y = ring.row + warp_row() + lane() / 4;
        const unsigned x = ring.column + warp_column() + lane() % 4 * 2;
        const int rows_left = kept(args.n - y), columns_left = kept(args.m - x);
        const unsigned pitch = kept(args.m / 2);
        Pair *row = (Pair *)args.d + (uint64_t)y * pitch + x / 2;
        UNROLLED (i, 8) {
            UNROLLED (j, across) {
                const Sum *two = block(i / 2, j) + i % 2 * 2;
                if (8 * i >= rows_left || 8 * j >= columns_left)
                    continue;
                if constexpr (F::narrow)
                    row[4 * j] = F::pack(two[0], two[1]);
                else
                    row[4 * j] = {two[0], two[1]};
            }
            row += (uint64_t)8 * pitch;
        }
    }
};

/* For all types of the tensor units but fp64. */
template <enum dtype dtype> struct MmaSync : WarpBlocks<dtype, uint32_t> {
    using W = WarpBlocks<dtype, uint32_t>;
    using W::across;

    /* This thread's 8 bytes of 32 in each of its rows. */
    struct Operands {
        uint2 rows[8], columns[across];
    };

    template <int row_bytes> static DEVICE void load(Operands &out, unsigned stage, int part)
    {
        const unsigned b = stage + W::warp_row() * row_bytes;
        const unsigned a = stage + (GEMM_TILE_N + W::warp_column()) * row_bytes;
        unsigned in_b = swizzled<row_bytes>(lane() % 16, 2 * part + lane() / 16);
        unsigned in_a =
            swizzled<row_bytes>(lane() / 16 * 8 + lane() % 8, 2 * part + lane() / 8 % 2);
        uint32_t r[4];
        UNROLLED (i, 4) {
            load_blocks<false>(r, b + in_b + 16 * i * row_bytes);
            out.rows[2 * i] = {r[0], r[2]}, out.rows[2 * i + 1] = {r[1], r[3]};
        }
        UNROLLED (j, across / 2) {
            load_blocks<false>(r, a + in_a + 16 * j * row_bytes);
            out.columns[2 * j] = {r[0], r[1]}, out.columns[2 * j + 1] = {r[2], r[3]};
        }
    }

    DEVICE void add(const Operands &o)
    {
        UNROLLED (i, 4)
            UNROLLED (turn, across) {
                int j = i % 2 ? across - 1 - turn : turn;
                mma_sync<W::pipe>(W::block(i, j), o.rows[2 * i], o.rows[2 * i + 1], o.columns[j]);
            }
    }

    /* Each part loads the operands of the next. */
    template <typename Ring> DEVICE void multiply(Ring &ring)
    {
        constexpr int parts = Ring::depth_bytes / 32;
        Operands operands[2];
        unsigned stage = ring.acquire();
        load<Ring::depth_bytes>(operands[0], stage, 0);
#pragma unroll 1
        for (unsigned left = ring.steps; left--;) {
            UNROLLED (part, parts - 1) {
                load<Ring::depth_bytes>(operands[1 - part % 2], stage, part + 1);
                add(operands[part % 2]);
            }
            ring.release();
            if (left)
                load<Ring::depth_bytes>(operands[0], stage = ring.acquire(), 0);
            add(operands[1]);
        }
    }
};

#define PORTABLE_KERNEL extern "C" __global__ void __launch_bounds__(GEMM_MATH_THREADS, 1)

template <typename Math> static DEVICE void portable_product(const gemm_args &args, Math &math)
{
    PortableRing<Math::dtype> ring(args);
    compute_tiles(args, ring, math);
}
