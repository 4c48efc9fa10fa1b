/* What pipes_block.cu needs of an AMD GPU. It has one barrier, and no copies that run by
 * themselves.
 */
#pragma once

static __device__ inline uint32_t atomicExch(uint32_t *at, uint32_t value)
{
    return __hip_atomic_exchange(at, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

static __device__ inline uint32_t atomicCAS(uint32_t *at, uint32_t expected, uint32_t value)
{
    __hip_atomic_compare_exchange_strong(at, &expected, value, __ATOMIC_RELAXED, __ATOMIC_RELAXED,
                                         __HIP_MEMORY_SCOPE_AGENT);
    return expected;
}

static __device__ inline void add_without_result(uint32_t *at, uint32_t value)
{
    atomicAdd(at, value);
}

static __device__ inline pipes_cell load_through_shared(const pipes_cell *from)
{
    return *from;
}

static __device__ inline uint32_t group_shuffle(uint32_t value, uint32_t lane)
{
    return from_lane(value, (threadIdx.x & PIPES_GROUP) + lane % PIPES_GROUP);
}

static __device__ inline uint32_t group_exchange(uint32_t value, unsigned mask)
{
    return group_shuffle(value, threadIdx.x ^ mask);
}

static __device__ inline uint32_t group_shift(uint32_t value, unsigned distance)
{
    unsigned lane = threadIdx.x % PIPES_GROUP;
    return group_shuffle(value, lane + distance < PIPES_GROUP ? lane + distance : lane);
}

static __device__ inline uint32_t group_ballot(bool vote)
{
    return (uint32_t)(__builtin_amdgcn_ballot_w64(vote) >> (threadIdx.x & PIPES_GROUP));
}

static __device__ inline bool group_any(bool vote)
{
    return group_ballot(vote) != 0;
}

static __device__ inline bool group_all(bool vote)
{
    return group_ballot(vote) == UINT32_MAX;
}

static __device__ inline uint32_t group_sum(uint32_t value)
{
#pragma unroll
    for (unsigned mask = PIPES_GROUP / 2; mask; mask /= 2)
        value += group_exchange(value, mask);
    return value;
}

static __device__ inline void trade_registers()
{
}

struct block_barriers {
    uint32_t *counts; /* one a wavefront */

    __device__ block_barriers(uint32_t *spare) : counts(spare)
    {
    }
    __device__ uint32_t count(bool vote)
    {
        uint32_t votes = __builtin_popcountll(__builtin_amdgcn_ballot_w64(vote)), total = 0;
        if (threadIdx.x % warpSize == 0)
            counts[threadIdx.x / warpSize] = votes;
        __syncthreads();
        for (unsigned i = 0; i < PIPES_THREADS / warpSize; i++)
            total += counts[i];
        return total;
    }
    __device__ void among_128()
    {
        __syncthreads();
    }
    __device__ void in_memory(unsigned)
    {
        __syncthreads();
    }
    __device__ pipes_path path()
    {
        return PIPES_PLAIN;
    }
};
