/* The pipes of pipes_block.h that NVIDIA and AMD GPUs both have. */
#include "kernels/pipes.cuh"
#include "kernels/pipes_block.h"

/* Unroll all steps where each has addresses of its own, so that none is worked out in the loop. */
#define PRAGMA(text) _Pragma(#text)
#define PIPES_EACH_STEP(args, step, unrolled)                                                      \
    PIPES_EACH_ROUND (args)                                                                        \
    PRAGMA(unroll unrolled) for (unsigned step = 0; step < PIPES_BLOCK_STEPS; step++)

#ifdef __HIP__
#include "kernels/pipes_block_amd.cuh"
#else
#include "kernels/pipes_block_nvidia.cuh"
#endif

struct atomic_words {
    uint32_t own[PIPES_THREADS], counters[PIPES_COUNTERS];
};

static __device__ inline void atomic_step(pipes_thread *t, pipes_cell cell, atomic_words *words)
{
    uint32_t *own = &words->own[threadIdx.x];
    pipes_keep(t, atomicExch(own, cell.x));
    pipes_keep(t, atomicCAS(own, cell.y >> 31 ? cell.x : cell.dense, cell.y));
    pipes_keep(t, atomicAdd(own, cell.dense));
    pipes_keep(t, atomicMax(own, cell.x));
    pipes_keep(t, atomicOr(own, cell.sparse));
    pipes_keep(t, atomicExch(own, pipes_float_bits(pipes_addend(cell.x))));
    pipes_keep(t, pipes_float_bits(atomicAdd((float *)own, pipes_addend(cell.y))));
    add_without_result(&words->counters[threadIdx.x / 4 % PIPES_COUNTERS], cell.y);
}

PIPES_KERNEL pipes_atomic(pipes_args args)
{
    pipes_thread t = pipes_thread_start(args.seed, threadIdx.x);
    atomic_words *const places[] = {(atomic_words *)pipes_scratch(args),
                                    (atomic_words *)pipes_memory};
    for (atomic_words *words : places) {
        words->own[threadIdx.x] = 0;
        if (threadIdx.x < PIPES_COUNTERS)
            words->counters[threadIdx.x] = 0;
    }
    long long start = pipes_begin(args);
    PIPES_EACH_STEP (args, step, 1) {
        pipes_cell cell = pipes_draw_cell(&t);
        for (atomic_words *words : places)
            atomic_step(&t, cell, words);
    }
    __syncthreads();
    for (atomic_words *words : places) {
        pipes_keep(&t, atomicAdd(&words->own[threadIdx.x], 0));
        pipes_keep(&t, atomicAdd(&words->counters[threadIdx.x % PIPES_COUNTERS], 0));
    }
    pipes_end(args, start, PIPES_PLAIN, t.sum);
}

/* Each step has a part of the scratch to itself, and reads it several times over, so that most
 * loads are served by L1. A round fills what the shared memory leaves of that cache. */
PIPES_KERNEL pipes_global(pipes_args args)
{
    static_assert(PIPES_BLOCK_STEPS * PIPES_THREADS * sizeof(pipes_cell) <= PIPES_SCRATCH_BYTES);
    pipes_thread t = pipes_thread_start(args.seed, threadIdx.x);
    long long start = pipes_begin(args);
    PIPES_EACH_STEP (args, step, PIPES_BLOCK_STEPS) {
        pipes_cell *cells = (pipes_cell *)pipes_scratch(args) + step * PIPES_THREADS;
        cells[threadIdx.x] = pipes_draw_cell(&t);
        if (step == 0)
            __threadfence();
        __syncthreads();
        pipes_keep_cell(&t, cells[pipes_other(threadIdx.x, 1)]);
        pipes_keep_cell(&t, cells[pipes_other(threadIdx.x, 2)]);
        pipes_keep(&t, ((const int8_t *)cells)[threadIdx.x]);
        pipes_keep(&t, ((const uint16_t *)cells)[threadIdx.x]);
        pipes_keep_cell(&t, load_through_shared(&cells[pipes_other(threadIdx.x, 3)]));
    }
    pipes_end(args, start, PIPES_PLAIN, t.sum);
}

PIPES_KERNEL pipes_warp(pipes_args args)
{
    pipes_thread t = pipes_thread_start(args.seed, threadIdx.x);
    long long start = pipes_begin(args);
    PIPES_EACH_STEP (args, step, 1) {
        pipes_cell cell = pipes_draw_cell(&t);
        pipes_keep(&t, group_shuffle(cell.x, cell.y));
        pipes_keep(&t, group_exchange(cell.sparse, PIPES_EXCHANGE_MASK));
        pipes_keep(&t, group_shift(cell.dense, PIPES_SHIFT));
        pipes_keep(&t, group_ballot(cell.x < cell.y));
        pipes_keep(&t, group_any(pipes_seldom(cell.x)) ? cell.x : cell.y);
        pipes_keep(&t, group_all(!pipes_seldom(cell.y)) ? cell.x : cell.y);
        pipes_keep(&t, group_sum(cell.y));
    }
    pipes_end(args, start, PIPES_PLAIN, t.sum);
}

/* Three kinds of barrier each guard one exchange, and keep the others from being overwritten. */
PIPES_KERNEL pipes_barrier(pipes_args args)
{
    pipes_thread t = pipes_thread_start(args.seed, threadIdx.x);
    uint32_t(*words)[PIPES_THREADS] = (uint32_t(*)[PIPES_THREADS])pipes_memory;
    block_barriers barriers(words[3]);
    long long start = pipes_begin(args);
    trade_registers();
    PIPES_EACH_STEP (args, step, 1) {
        pipes_cell cell = pipes_draw_cell(&t);
        words[0][threadIdx.x] = cell.x;
        pipes_keep(&t, barriers.count(cell.x < cell.y));
        pipes_keep(&t, words[0][threadIdx.x ^ (PIPES_THREADS - 1)]);
        words[1][threadIdx.x] = cell.sparse;
        barriers.among_128();
        pipes_keep(&t, words[1][pipes_other(threadIdx.x, 3)]);
        words[2][threadIdx.x] = cell.dense;
        barriers.in_memory(step);
        pipes_keep(&t, words[2][threadIdx.x ^ PIPES_THREADS / 2]);
    }
    pipes_end(args, start, barriers.path(), t.sum);
}

#ifndef __HIP__
#include "kernels/pipes_copies.cuh"
#endif
