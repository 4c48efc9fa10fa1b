/* A thread takes eight neighbouring elements at a time. Blocks are whole warps. */
#include "kernels/train.h"
#include "kernels/train_bf16.cuh"

#define EACH_OF_EIGHT(i) _Pragma("unroll") for (int i = 0; i < 8; i++)

static __device__ inline uint64_t thread_index()
{
    return (uint64_t)blockIdx.x * blockDim.x + threadIdx.x;
}

static __device__ inline uint64_t thread_count()
{
    return (uint64_t)gridDim.x * blockDim.x;
}

static __device__ inline void store_floats(float *array, uint64_t index, const Eight &v)
{
    ((float4 *)array)[2 * index] = {v.at[0], v.at[1], v.at[2], v.at[3]};
    ((float4 *)array)[2 * index + 1] = {v.at[4], v.at[5], v.at[6], v.at[7]};
}

static __device__ inline float2 warp_sums(float2 v)
{
#pragma unroll
    for (int distance = 16; distance; distance /= 2) {
        v.x += __shfl_xor_sync(~0u, v.x, distance);
        v.y += __shfl_xor_sync(~0u, v.y, distance);
    }
    return v;
}

/* Every thread gets both sums. Successive calls alternate `turn`, which saves a second barrier. */
static __device__ inline float2 block_sums(float2 v, unsigned turn = 0)
{
    __shared__ float2 of_warps[2][32];
    unsigned lane = threadIdx.x % 32;
    v = warp_sums(v);
    if (lane == 0)
        of_warps[turn][threadIdx.x / 32] = v;
    __syncthreads();
    return warp_sums(lane < blockDim.x / 32 ? of_warps[turn][lane] : float2{0, 0});
}

static __device__ inline float block_max(float v)
{
    __shared__ float of_warps[32];
    for (int distance = 16; distance; distance /= 2)
        v = fmaxf(v, __shfl_xor_sync(~0u, v, distance));
    if (threadIdx.x % 32 == 0)
        of_warps[threadIdx.x / 32] = v;
    __syncthreads();
    for (unsigned warp = 0; warp < blockDim.x / 32; warp++)
        v = fmaxf(v, of_warps[warp]);
    return v;
}

static __device__ inline void add_block_sum(unsigned long long *to, unsigned long long sum)
{
    __shared__ unsigned long long of_warps[32];
    for (int distance = 16; distance; distance /= 2)
        sum += __shfl_xor_sync(~0u, sum, distance);
    if (threadIdx.x % 32 == 0)
        of_warps[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x)
        return;
    for (unsigned warp = 1; warp < blockDim.x / 32; warp++)
        sum += of_warps[warp];
    atomicAdd(to, sum);
}

extern "C" __global__ void train_init(train_init_args args)
{
    if (thread_index() >= args.count / 8)
        return;
    uint64_t at = args.first / 8 + thread_index();
    Eight v;
    EACH_OF_EIGHT (i)
        v.at[i] = train_initial(&args, 8 * at + i);
    store_floats(args.master, at, v);
    store_eight(args.weights, at, v);
}

/* In this and the next three, a thread keeps to its own eight columns. A block for each row. */
extern "C" __global__ __launch_bounds__(1024) void train_embed(train_embed_args args)
{
    uint64_t eights = args.width / 8, row = blockIdx.x;
    if (threadIdx.x >= eights)
        return;
    Eight sum = load_eight(args.tokens, args.batch[row].input * eights + threadIdx.x);
    Eight position = load_eight(args.positions, blockIdx.x % args.sequence * eights + threadIdx.x);
    EACH_OF_EIGHT (i)
        sum.at[i] += position.at[i];
    store_eight(args.stream, row * eights + threadIdx.x, sum);
}

/* A block for each row, which follows its chain if it leads one; then one for each position. */
extern "C" __global__ __launch_bounds__(1024) void train_embed_backward(train_embed_args args)
{
    uint64_t eights = args.width / 8;
    bool by_token = blockIdx.x < args.rows;
    if (threadIdx.x >= eights || (by_token && !args.batch[blockIdx.x].leads))
        return;
    uint32_t row = by_token ? blockIdx.x : blockIdx.x - args.rows;
    uint64_t at = (by_token ? args.batch[row].input : row) * eights + threadIdx.x;
    Eight sum = by_token ? load_eight(args.tokens, at) : Eight{};
    for (; row < args.rows; row = by_token ? args.batch[row].next : row + args.sequence) {
        Eight term = load_eight(args.stream, row * eights + threadIdx.x);
        EACH_OF_EIGHT (i)
            sum.at[i] += term.at[i];
    }
    store_eight(by_token ? args.tokens : args.positions, at, sum);
}

/* A block for each row. */
extern "C" __global__ __launch_bounds__(1024) void train_norm(train_norm_args args)
{
    uint64_t eights = args.width / 8, at = blockIdx.x * eights + threadIdx.x;
    bool inside = threadIdx.x < eights;
    Eight x = inside ? load_eight(args.in, at) : Eight{};
    float2 sums = {0, 0};
    EACH_OF_EIGHT (i)
        sums = {sums.x + x.at[i], sums.y + x.at[i] * x.at[i]};
    sums = block_sums(sums);
    if (!inside)
        return;
    float share = TRAIN_INVERSE((float)args.width), mean = sums.x * share;
    float inverse = rsqrtf(fmaxf(sums.y * share - mean * mean, 0) + TRAIN_NORM_EPSILON);
    if (threadIdx.x == 0)
        args.moments[blockIdx.x] = {mean, inverse};
    Eight gain = load_eight(args.weights, threadIdx.x);
    Eight bias = load_eight(args.weights, eights + threadIdx.x);
    EACH_OF_EIGHT (i)
        x.at[i] = (x.at[i] - mean) * inverse * gain.at[i] + bias.at[i];
    store_eight(args.out, at, x);
}

/* A block for each group. */
extern "C" __global__
    __launch_bounds__(1024) void train_norm_backward(train_norm_backward_args args)
{
    uint32_t eights = args.width / 8, turn = 0;
    bool inside = threadIdx.x < eights;
    float share = TRAIN_INVERSE((float)args.width);
    Eight d_gain = {}, d_bias = {}, d_before = {};
    for (uint32_t row = blockIdx.x; row < args.rows; row += args.groups, turn ^= 1) {
        uint64_t at = (uint64_t)row * eights + threadIdx.x;
        Eight x = inside ? load_eight(args.in, at) : Eight{};
        Eight d = inside ? load_eight(args.d_out, at) : Eight{};
        uint4 held = inside && args.adds ? ((const uint4 *)args.stream)[at] : uint4{};
        Eight gain = inside ? load_eight(args.weights, threadIdx.x) : Eight{};
        train_moments moments = args.moments[row];
        float2 sums = {0, 0};
        EACH_OF_EIGHT (i) {
            x.at[i] = (x.at[i] - moments.mean) * moments.inverse_deviation;
            d_gain.at[i] += d.at[i] * x.at[i];
            d_bias.at[i] += d.at[i];
            d.at[i] *= gain.at[i];
            sums = {sums.x + d.at[i], sums.y + d.at[i] * x.at[i]};
        }
        sums = block_sums(sums, turn);
        Eight out = unpack_eight(held);
        EACH_OF_EIGHT (i) {
            out.at[i] +=
                (d.at[i] - sums.x * share - x.at[i] * (sums.y * share)) * moments.inverse_deviation;
            d_before.at[i] += out.at[i];
        }
        if (inside)
            store_eight(args.stream, at, out);
    }
    if (inside) {
        uint32_t at = 3 * blockIdx.x * eights + threadIdx.x;
        store_floats(args.parts, at, d_gain);
        store_floats(args.parts, at + eights, d_bias);
        store_floats(args.parts, at + 2 * eights, d_before);
    }
}

extern "C" __global__ void train_gelu(train_gelu_args args)
{
    if (thread_index() >= args.count / 8)
        return;
    Eight x = load_eight(args.in, thread_index());
    EACH_OF_EIGHT (i)
        x.at[i] *= train_gelu_gate(x.at[i]);
    store_eight(args.out, thread_index(), x);
}

/* A thread for each eight columns of each group. The next row is read while this one is used. */
extern "C" __global__ void train_slope(train_slope_args args)
{
    uint32_t eights = args.width / 8, step = eights * args.groups;
    if (thread_index() >= step)
        return;
    const uint4 *gradient = (const uint4 *)args.gradient, *in = (const uint4 *)args.in;
    uint64_t at = thread_index(), end = (uint64_t)args.rows * eights;
    uint4 next_d = gradient[at], next_x = in ? in[at] : uint4{};
    Eight sum = {};
    for (; at < end; at += step) {
        Eight d = unpack_eight(next_d), x = unpack_eight(next_x);
        if (at + step < end) {
            next_d = gradient[at + step];
            next_x = in ? in[at + step] : uint4{};
        }
        if (in) {
            EACH_OF_EIGHT (i)
                d.at[i] *= train_gelu_slope(x.at[i]);
            store_eight(args.gradient, at, d);
        }
        EACH_OF_EIGHT (i)
            sum.at[i] += d.at[i];
    }
    store_floats(args.parts, thread_index(), sum);
}

/* A block for each 32 columns, whose warps share out the groups. */
extern "C" __global__ __launch_bounds__(1024) void train_columns(train_columns_args args)
{
    __shared__ float of_warps[32][32];
    unsigned lane = threadIdx.x % 32, warps = blockDim.x / 32, column = 32 * blockIdx.x + lane;
    float sum = 0;
#pragma unroll 8
    for (uint32_t group = threadIdx.x / 32; group < args.groups; group += warps)
        sum += args.parts[group * args.width + column];
    of_warps[threadIdx.x / 32][lane] = sum;
    __syncthreads();
    if (threadIdx.x >= 32)
        return;
    for (unsigned warp = 1; warp < warps; warp++)
        sum += of_warps[warp][lane];
    if (column < args.count)
        ((uint16_t *)args.out)[column] = (uint16_t)pack_pair(sum, 0);
    else if (args.rest)
        ((uint16_t *)args.rest)[column - args.count] = (uint16_t)pack_pair(sum, 0);
}

/* A block for each row, which it reads a second time from the cache. */
extern "C" __global__ __launch_bounds__(1024) void train_loss(train_loss_args args)
{
    uint32_t eights = args.width / 8, target = args.batch[blockIdx.x].target;
    uint4 *row = (uint4 *)args.logits + (uint64_t)blockIdx.x * eights;
    float most = -3e38f, sum = 0;
#pragma unroll 4
    for (uint32_t at = threadIdx.x; at < eights; at += blockDim.x) {
        Eight x = load_eight(row, at);
        float before = most;
        EACH_OF_EIGHT (i)
            most = fmaxf(most, x.at[i]);
        sum *= TRAIN_EXP(before - most);
        EACH_OF_EIGHT (i)
            sum += TRAIN_EXP(x.at[i] - most);
    }
    float row_most = block_max(most);
    float level = row_most + logf(block_sums({sum * TRAIN_EXP(most - row_most), 0}).x);
    float share = 1.0f / args.rows;
    for (uint32_t at = threadIdx.x; at < eights; at += blockDim.x) {
        Eight x = load_eight(row, at);
        EACH_OF_EIGHT (i) {
            bool is_target = 8 * at + i == target;
            if (is_target)
                args.losses[blockIdx.x] = level - x.at[i];
            x.at[i] = (TRAIN_EXP(x.at[i] - level) - is_target) * share;
        }
        store_eight(row, at, x);
    }
}

/* A block for each part. */
extern "C" __global__ void train_squares(train_squares_args args)
{
    float sum = 0;
#pragma unroll 4
    for (uint64_t at = thread_index(); at < args.count / 8; at += thread_count()) {
        Eight x = load_eight(args.in, at);
        float squares = 0;
        EACH_OF_EIGHT (i)
            squares = fmaf(x.at[i], x.at[i], squares);
        sum += squares;
    }
    sum = block_sums({sum, 0}).x;
    if (threadIdx.x == 0)
        args.parts[blockIdx.x] = sum;
}

/* One block. */
extern "C" __global__ __launch_bounds__(1024) void train_total(train_total_args args)
{
    float sum = 0;
    for (uint32_t i = threadIdx.x; i < args.count; i += blockDim.x)
        sum += args.in[i];
    sum = block_sums({sum, 0}).x;
    if (threadIdx.x == 0)
        *args.out = sum * args.scale;
}

static __device__ inline uint64_t term_of(float4 v, unsigned span, uint64_t quad)
{
    return train_checksum_term(__float_as_uint(v.x), __float_as_uint(v.y), __float_as_uint(v.z),
                               __float_as_uint(v.w), span, quad);
}

/* Gives its terms of the checksum. */
static __device__ inline uint64_t update_four(const train_adam_args &args, uint64_t at)
{
    uint2 bits = ((const uint2 *)args.gradients)[at];
    float4 w = ((float4 *)args.master)[at];
    float4 m = ((float4 *)args.first)[at], v = ((float4 *)args.second)[at];
    Eight g = unpack_eight({bits.x, bits.y, 0, 0});
    float scale = train_clipping(&args);
    train_adam_update(&args, g.at[0] * scale, &w.x, &m.x, &v.x);
    train_adam_update(&args, g.at[1] * scale, &w.y, &m.y, &v.y);
    train_adam_update(&args, g.at[2] * scale, &w.z, &m.z, &v.z);
    train_adam_update(&args, g.at[3] * scale, &w.w, &m.w, &v.w);
    ((float4 *)args.master)[at] = w;
    ((float4 *)args.first)[at] = m;
    ((float4 *)args.second)[at] = v;
    ((uint2 *)args.weights)[at] = {pack_pair(w.x, w.y), pack_pair(w.z, w.w)};
    return args.checksum ? term_of(w, 0, at) + term_of(m, 1, at) + term_of(v, 2, at) : 0;
}

/* Four elements to a thread, so that each of a warp's accesses is one unbroken run. */
extern "C" __global__ void train_adam(train_adam_args args)
{
    uint64_t sum = thread_index() < args.count / 4 ? update_four(args, thread_index()) : 0;
    if (args.checksum)
        add_block_sum(args.checksum, sum);
}

extern "C" __global__ void train_hash(train_hash_args args)
{
    unsigned long long sum = 0;
#pragma unroll 4
    for (uint64_t i = thread_index(); i < args.count; i += thread_count())
        sum += train_hash_term(args.words[i], i);
    for (int distance = 16; distance; distance /= 2)
        sum += __shfl_xor_sync(~0u, sum, distance);
    if (threadIdx.x % 32 == 0)
        atomicAdd(args.hash, sum);
}

/* The first blocks take the first array's end, which the kernel before has left in the cache. */
extern "C" __global__
__launch_bounds__(TRAIN_CHECKSUM_THREADS) void train_checksum(train_checksum_args args)
{
    train_checksum_span span = args.spans[TRAIN_CHECKSUM_SPANS - 1];
    uint64_t first = (uint64_t)(gridDim.x - 1 - blockIdx.x) * TRAIN_CHECKSUM_BLOCK;
    unsigned which = TRAIN_CHECKSUM_SPANS - 1;
#pragma unroll
    for (int next = TRAIN_CHECKSUM_SPANS - 2; next >= 0; next--) {
        if (first < span.quads)
            break;
        first -= (span.quads + TRAIN_CHECKSUM_BLOCK - 1) & -(uint64_t)TRAIN_CHECKSUM_BLOCK;
        span = args.spans[next];
        which = next;
    }
    first += threadIdx.x;
    uint4 quads[TRAIN_CHECKSUM_EACH];
#pragma unroll
    for (int i = 0; i < TRAIN_CHECKSUM_EACH; i++) {
        uint64_t at = first + i * TRAIN_CHECKSUM_THREADS;
        quads[i] = at < span.quads ? ((const uint4 *)span.words)[at] : uint4{};
    }
    unsigned long long sum = 0;
#pragma unroll
    for (int i = 0; i < TRAIN_CHECKSUM_EACH; i++)
        sum += train_checksum_term(quads[i].x, quads[i].y, quads[i].z, quads[i].w, which,
                                   first + i * TRAIN_CHECKSUM_THREADS);
    add_block_sum(args.sum, sum);
}
