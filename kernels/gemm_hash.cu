#include "kernels/gemm_hash.h"

/* A block for each tile. */
extern "C" __global__ void gemm_hash(gemm_hash_args args)
{
    unsigned long long sum = gemm_hash_share(&args, blockIdx.x, threadIdx.x, blockDim.x);
    for (int distance = WARP_LANES / 2; distance > 0; distance /= 2)
        sum += __shfl_down_sync(~0u, sum, distance);
    if (threadIdx.x % WARP_LANES == 0)
        atomicAdd(&args.tiles[blockIdx.x].hash, sum);
}
