/* What every kernel of the pipes test does before and after its work. */
#pragma once

#include "kernels/pipes.h"

#define PIPES_PATIENCE_CYCLES 20000000
#define PIPES_KERNEL extern "C" __global__ __launch_bounds__(PIPES_THREADS, 1) void
#define PIPES_EACH_ROUND(args) _Pragma("unroll 1") for (uint32_t left = args.rounds; left; left--)

extern __shared__ uint4 pipes_memory[];

static __device__ inline void *pipes_scratch(const pipes_args &args)
{
    return (char *)args.scratch + (size_t)blockIdx.x * PIPES_SCRATCH_BYTES;
}

static __device__ inline uint32_t unit_id()
{
#ifdef __HIP__
    return compute_unit_id();
#else
    uint32_t id;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
    return id;
#endif
}

/* Waits until every block is resident, since one that ended early would leave its SM to another
 * block and some other SM untested. Returns the cycle count, read while no warp is at work. */
static __device__ inline long long pipes_begin(const pipes_args &args)
{
    if (threadIdx.x == 0) {
        long long since = clock64();
        atomicAdd(args.arrived, 1);
        while (atomicAdd(args.arrived, 0) < gridDim.x && clock64() - since < PIPES_PATIENCE_CYCLES)
            ;
    }
    __syncthreads();
    long long start = clock64();
    __syncthreads();
    return start;
}

static __device__ inline void pipes_end(const pipes_args &args, long long start, pipes_path path,
                                        uint32_t word)
{
    pipes_report *report = &args.reports[blockIdx.x];
    report->words[threadIdx.x] = word;
    __syncthreads();
    if (threadIdx.x == 0) {
        report->cycles = clock64() - start;
        report->unit = unit_id();
        report->path = path;
    }
}
