/* True fp32, by fused multiply-adds.
 *
 * An SM issues one instruction a clock for each 32 FMA lanes, so every other instruction and every
 * conflict of register banks is lost arithmetic. That is why the operands are transposed: a 16-byte
 * load then brings four values of one l, each always in the same bank, and the compiler can put
 * their sums in the other. The speed depends on how it does so: measure again after any change. */
#pragma once

#include "kernels/gemm_tiles.cuh"

/* The warps lie 2 x 4 over the tile, and their lanes 4 x 8. A thread's rows and columns come in
 * fours, with those of the other lanes between them. */
struct Fma : Format<DTYPE_FP32> {
    static constexpr int down = 16, across = 8, lanes_down = 4, lanes_across = 8;
    static constexpr int unrolled = 8; /* values of l; 4 and 16 are slower */
    static constexpr int b_bytes = GEMM_TILE_N * 4, a_bytes = tile_m * 4; /* for each l */
    float sums[down * across];

    static DEVICE unsigned first_row()
    {
        return threadIdx.x / 32 % 2 * 64 + (lane() % 2 + lane() / 16 * 2) * 4;
    }

    static DEVICE unsigned first_column()
    {
        return threadIdx.x / 64 * 64 + lane() / 2 % 8 * 4;
    }

    template <int lanes, int count> static DEVICE void load(float (&v)[count], unsigned at)
    {
        UNROLLED (i, count / 4) {
            float4 four = shared_at<float4>(at + i * lanes * 16);
            v[4 * i] = four.x, v[4 * i + 1] = four.y, v[4 * i + 2] = four.z, v[4 * i + 3] = four.w;
        }
    }

    /* Back and forth, so that each FMA shares an operand with the one before. */
    DEVICE void add(const float (&b)[down], const float (&a)[across])
    {
        UNROLLED (i, down)
            UNROLLED (turn, across) {
                int j = i % 2 ? across - 1 - turn : turn;
                sums[i * across + j] = fmaf(b[i], a[j], sums[i * across + j]);
            }
    }

    /* Each l loads the operands of the next, so the last of a stage needs the next stage. */
    template <typename Ring> DEVICE void multiply(Ring &ring)
    {
        const unsigned b_first = first_row() * 4;
        const unsigned a_first = GEMM_TILE_N * Ring::depth_bytes + first_column() * 4;
        float b[2][down], a[2][across];
        unsigned stage = ring.acquire(), b_at = stage + b_first, a_at = stage + a_first;
        load<lanes_down>(b[0], b_at);
        load<lanes_across>(a[0], a_at);
#pragma unroll 1
        for (unsigned step = 0; step < ring.steps; step++) {
            if (step + 1 < ring.steps)
                stage = ring.acquire();
#pragma unroll 1
            for (int l = 0; l < Ring::depth; l += unrolled) {
                bool last = l == Ring::depth - unrolled;
                unsigned b_next = last ? stage + b_first : b_at + unrolled * b_bytes;
                unsigned a_next = last ? stage + a_first : a_at + unrolled * a_bytes;
                UNROLLED (u, unrolled) {
                    bool beyond = u == unrolled - 1;
                    load<lanes_down>(b[1 - u % 2], beyond ? b_next : b_at + (u + 1) * b_bytes);
                    load<lanes_across>(a[1 - u % 2], beyond ? a_next : a_at + (u + 1) * a_bytes);
                    add(b[u % 2], a[u % 2]);
                }
                b_at = b_next, a_at = a_next;
            }
            ring.release();
        }
    }

    /* Storing the sums themselves, four at a time, would tie them to the wrong banks. So they are
     * multiplied by a one that the compiler cannot see through. */
    template <typename Ring> DEVICE void store(const gemm_args &args, Ring &ring)
    {
        const float one = __uint_as_float(0x3f800000 + (args.k >> 31));
        const unsigned y = ring.row + first_row(), x = ring.column + first_column();
        const int rows_left = kept(args.n - y), columns_left = kept(args.m - x);
        const unsigned pitch = kept(args.m / 4);
        float4 *row = (float4 *)args.d + (uint64_t)y * pitch + x / 4;
        UNROLLED (i, down) {
            UNROLLED (j, across / 4) {
                const float *v = sums + i * across + 4 * j;
                if (i / 4 * 4 * lanes_down + i % 4 < rows_left &&
                    j * 4 * lanes_across < columns_left)
                    row[j * lanes_across] = {one * v[0], one * v[1], one * v[2], one * v[3]};
            }
            row += (uint64_t)pitch * (i % 4 == 3 ? 4 * lanes_down - 3 : 1);
        }
    }
};
