/* What pipes_block.cu needs of an NVIDIA GPU. */
#pragma once

#include "kernels/threads.cuh"

static DEVICE unsigned shared_address(const void *pointer)
{
    return (unsigned)__cvta_generic_to_shared(pointer);
}

static DEVICE void add_without_result(uint32_t *at, uint32_t value)
{
    if (__isShared(at))
        asm volatile("red.shared.add.u32 [%0], %1;" ::"r"(shared_address(at)), "r"(value)
                     : "memory");
    else
        asm volatile("red.global.add.u32 [%0], %1;" ::"l"(__cvta_generic_to_global(at)), "r"(value)
                     : "memory");
}

static DEVICE pipes_cell load_through_shared(const pipes_cell *from)
{
    pipes_cell *to = (pipes_cell *)pipes_memory + threadIdx.x;
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16;\n"
                 "cp.async.commit_group;\n"
                 "cp.async.wait_group 0;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from))
                 : "memory");
    return *to;
}

static DEVICE uint32_t group_shuffle(uint32_t value, uint32_t lane)
{
    return __shfl_sync(~0u, value, lane);
}

static DEVICE uint32_t group_exchange(uint32_t value, unsigned mask)
{
    return __shfl_xor_sync(~0u, value, mask);
}

static DEVICE uint32_t group_shift(uint32_t value, unsigned distance)
{
    return __shfl_down_sync(~0u, value, distance);
}

static DEVICE uint32_t group_ballot(bool vote)
{
    return __ballot_sync(~0u, vote);
}

static DEVICE bool group_any(bool vote)
{
    return __any_sync(~0u, vote);
}

static DEVICE bool group_all(bool vote)
{
    return __all_sync(~0u, vote);
}

static DEVICE uint32_t group_sum(uint32_t value)
{
    return __reduce_add_sync(~0u, value);
}

/* Of a block of PIPES_THREADS, which begins with 128 each, half give some to the others. */
static DEVICE void trade_registers()
{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    if (warp() < 8)
        asm volatile("setmaxnreg.dec.sync.aligned.u32 96;");
    else
        asm volatile("setmaxnreg.inc.sync.aligned.u32 160;");
#endif
}

/* A barrier in shared memory. The block must synchronise between making it and using it.
 *
 * A wait is bounded by its polls and not by a clock, which would run on while another process has
 * the GPU. They take a tenth of a second or more, for what needs microseconds. A thread that has
 * once given up waits no more, so that the launch ends. */
struct memory_barrier {
    static constexpr uint32_t POLLS = 1 << 20;
    unsigned address;
    uint32_t polls_left = POLLS;

    DEVICE memory_barrier(void *place, unsigned arrivals) : address(shared_address(place))
    {
        if (threadIdx.x == 0)
            asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                         : "memory");
    }
    DEVICE void arrive()
    {
#if __CUDA_ARCH__ >= 900
        asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
#else
        asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(address)
                     : "memory");
#endif
    }
    DEVICE bool passed(unsigned step)
    {
        uint32_t done;
        asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2;\n"
                     "selp.u32 %0, 1, 0, p; }"
                     : "=r"(done)
                     : "r"(address), "r"(step % 2)
                     : "memory");
        return done == 1;
    }
    DEVICE void wait(unsigned step)
    {
#pragma unroll 1
        for (; polls_left && !passed(step); polls_left--)
            asm volatile("nanosleep.u32 100;");
        polls_left = polls_left ? POLLS : 0;
    }
    DEVICE pipes_path path()
    {
        return __syncthreads_or(!polls_left) ? PIPES_STALLED : PIPES_PLAIN;
    }
};

struct block_barriers : memory_barrier {
    DEVICE block_barriers(uint32_t *spare) : memory_barrier(spare, PIPES_THREADS)
    {
    }
    DEVICE uint32_t count(bool vote)
    {
        return __syncthreads_count(vote);
    }
    DEVICE void among_128()
    {
        asm volatile("bar.sync %0, 128;" ::"r"(1 + threadIdx.x / 128) : "memory");
    }
    DEVICE void in_memory(unsigned step)
    {
        arrive();
        wait(step);
    }
};
