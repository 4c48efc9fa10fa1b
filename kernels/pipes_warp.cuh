/* The tensor cores of NVIDIA GPUs, driven by a warp (mma.sync) or by four (wgmma). */
#pragma once

#include <type_traits>

#include "kernels/pipes.cuh"
#include "kernels/pipes_mma.cuh"

#define SLICE_BYTES (PIPES_ROW_BYTES / PIPES_SLICES)

/* The block's two groups of four warps take turns to fold, so that one always feeds the units: the
 * second's first span is half as long. */
static __device__ inline unsigned warp_group()
{
    return __shfl_sync(~0u, threadIdx.x / 128, 0);
}

/* Writes A, and `columns` rows of B, to shared memory as wgmma wants them. */
template <enum pipe_kind kind>
static __device__ inline char *write_operands(const pipes_args &args, unsigned columns)
{
    constexpr int row_words = PIPES_ROW_BYTES / 8;
    char *rows =
        (char *)pipes_memory + -(unsigned)__cvta_generic_to_shared(pipes_memory) % WGMMA_ALIGNMENT;
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < (PIPES_ROWS + columns) * row_words;
         i += PIPES_TENSOR_THREADS)
        *(uint64_t *)(rows + wgmma_offset(i / row_words, i % row_words * 8)) =
            pipes_operand(kind, &args, i / row_words, i % row_words);
    return rows;
}

#define TILES (PIPES_MMA_COLUMNS / 8)

/* A span's first round replaces the sums, so that they need not be cleared. */
template <enum pipe_kind kind, bool adds, typename Sum>
static __device__ inline void mma_sync_round(Sum *sums, const uint2 (*a)[2],
                                             const uint2 (*b)[TILES])
{
#pragma unroll
    for (int tile = 0; tile < TILES; tile++)
        mma_sync<kind, adds>(&sums[4 * tile], a[0][0], a[0][1], b[0][tile]);
#pragma unroll
    for (int slice = 1; slice < PIPES_SLICES; slice++)
#pragma unroll
        for (int tile = 0; tile < TILES; tile++)
            mma_sync<kind>(&sums[4 * tile], a[slice][0], a[slice][1], b[slice][tile]);
}

template <enum pipe_kind kind>
static __device__ inline void run_mma_sync(const pipes_args &args, const char *rows)
{
    using Sum = std::conditional_t<kind == PIPE_FP64_TENSOR, double, uint32_t>;
    __syncthreads();

    uint2 a[PIPES_SLICES][2], b[PIPES_SLICES][TILES];
#pragma unroll
    for (int slice = 0; slice < PIPES_SLICES; slice++) {
        const char *mine =
            rows + wgmma_offset(threadIdx.x % 32 / 4, slice * SLICE_BYTES + threadIdx.x % 4 * 8);
        for (int half = 0; half < 2; half++)
            a[slice][half] =
                *(const uint2 *)(mine + (threadIdx.x / 32 * 16 + 8 * half) * PIPES_ROW_BYTES);
        for (int tile = 0; tile < TILES; tile++)
            b[slice][tile] = *(const uint2 *)(mine + (PIPES_ROWS + 8 * tile) * PIPES_ROW_BYTES);
    }

    constexpr uint32_t full_span = kind == PIPE_FP64_TENSOR ? PIPES_FP64_SPAN : PIPES_SPAN;
    uint32_t word = 0, span = full_span >> warp_group();
    long long start = pipes_begin(args);
    for (uint32_t left = args.rounds; left; span = full_span) {
        Sum sums[4 * TILES] = {};
        span = min(span, left);
        left -= span;
        /* Where the compiler widens fp8 to fp16, it has registers for only one copy of the round.
         */
        if constexpr (kind != PIPE_FP8) {
            mma_sync_round<kind, false>(sums, a, b);
            span--;
        }
#pragma unroll 1
        for (; span; span--)
            mma_sync_round<kind, true>(sums, a, b);
#pragma unroll
        for (Sum sum : sums) {
            if constexpr (kind == PIPE_FP64_TENSOR)
                word = pipes_fold_double(word, sum);
            else
                word = pipes_fold(word, sum);
        }
    }
    constexpr bool m8 = kind == PIPE_FP64_TENSOR && !HAVE_FP64_M16;
    pipes_end(args, start, m8 ? PIPES_MMA_SYNC_M8 : PIPES_MMA_SYNC, word);
}

#if HAVE_WGMMA
/* A descriptor counts its address in pieces of 16 bytes. */
template <enum pipe_kind kind, bool adds>
static __device__ inline void wgmma_round(uint32_t (&sums)[WGMMA_SUMS], uint64_t a, uint64_t b)
{
    wgmma_open(sums);
    wgmma<kind, adds>(sums, a, b);
#pragma unroll
    for (int slice = 1; slice < PIPES_SLICES; slice++)
        wgmma<kind>(sums, a + slice * SLICE_BYTES / 16, b + slice * SLICE_BYTES / 16);
    wgmma_commit();
}

template <enum pipe_kind kind>
static __device__ inline void run_wgmma(const pipes_args &args, const char *rows)
{
    wgmma_publish();
    const unsigned base = (unsigned)__cvta_generic_to_shared(rows);
    const uint64_t a = wgmma_descriptor(base + warp_group() * 64 * PIPES_ROW_BYTES);
    const uint64_t b = wgmma_descriptor(base + PIPES_ROWS * PIPES_ROW_BYTES);
    uint32_t word = 0, span = PIPES_SPAN >> warp_group(), sums[WGMMA_SUMS] = {};
    long long start = pipes_begin(args);
    for (uint32_t left = args.rounds; left; span = PIPES_SPAN) {
        span = min(span, left);
        left -= span;
        wgmma_round<kind, false>(sums, a, b);
#pragma unroll 1
        while (--span)
            wgmma_round<kind, true>(sums, a, b);
        wgmma_wait(sums);
#pragma unroll
        for (uint32_t sum : sums)
            word = pipes_fold(word, sum);
    }
    pipes_end(args, start, PIPES_WGMMA, word);
}
#endif

template <enum pipe_kind kind> static __device__ inline void run_tensor(const pipes_args &args)
{
    const bool by_wgmma = HAVE_WGMMA && kind != PIPE_FP64_TENSOR && !args.mma_sync;
    const char *rows =
        write_operands<kind>(args, by_wgmma ? PIPES_WGMMA_COLUMNS : PIPES_MMA_COLUMNS);
#if HAVE_WGMMA
    if constexpr (kind != PIPE_FP64_TENSOR) {
        if (by_wgmma)
            return run_wgmma<kind>(args, rows);
    }
#endif
    if constexpr (kind != PIPE_FP8 || HAVE_FP8_MMA_SYNC)
        run_mma_sync<kind>(args, rows);
    else
        pipes_end(args, pipes_begin(args), PIPES_NONE, 0);
}
