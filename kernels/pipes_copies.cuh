/* The pipes of pipes_block.h that only NVIDIA GPUs have: matrix loads and stores, and from Hopper
 * on bulk copies and clusters. */
#pragma once

#include "kernels/bulk.cuh"

/* A warp's cells are four matrices of 8 x 8 halves, one for each word. `rows` has a row a lane. */
static DEVICE void store_matrices(pipes_cell *rows, pipes_cell cell)
{
#if __CUDA_ARCH__ >= 900
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     shared_address(rows + lane())),
                 "r"(cell.x), "r"(cell.y), "r"(cell.sparse), "r"(cell.dense)
                 : "memory");
#else
    uint32_t *words = (uint32_t *)rows + lane();
    words[0] = cell.x, words[32] = cell.y, words[64] = cell.sparse, words[96] = cell.dense;
#endif
}

PIPES_KERNEL pipes_matrix(pipes_args args)
{
    pipes_thread t = pipes_thread_start(args.seed, threadIdx.x);
    long long start = pipes_begin(args);
    PIPES_EACH_STEP (args, step, PIPES_BLOCK_STEPS) {
        pipes_cell *rows =
            (pipes_cell *)pipes_memory + step * PIPES_THREADS + threadIdx.x / 32 * 32;
        pipes_cell cell = pipes_draw_cell(&t);
        store_matrices(rows, cell);
        __syncwarp();
        uint32_t words[9];
        load_blocks<false>(words, shared_address(rows + (lane() ^ PIPES_ROW_MASK)));
        load_blocks<true>(words + 4, shared_address(rows + lane()));
        asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;"
                     : "=r"(words[8])
                     : "r"(cell.y));
        for (uint32_t word : words)
            pipes_keep(&t, word);
    }
    pipes_end(args, start, PIPES_PLAIN, t.sum);
}

#if __CUDA_ARCH__ >= 900

static DEVICE bool elected()
{
    uint32_t chosen;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff;\n"
                 "selp.u32 %0, 1, 0, p; }"
                 : "=r"(chosen));
    return chosen == 1;
}

#define BULK_WRITE(instruction, map, row, from)                                                    \
    asm volatile(instruction ".bulk_group [%0, {%1, %2}], [%3];\n"                                 \
                             "cp.async.bulk.commit_group;\n"                                       \
                             "cp.async.bulk.wait_group 0;" ::"l"(&map),                            \
                 "r"(0), "r"(row), "r"(shared_address(from))                                       \
                 : "memory")

/* One box is stored and another added to it. The sum comes back twice: as a box, which undoes the
 * swizzle of the store, and as plain bytes, which does not. */
PIPES_KERNEL pipes_bulk(const __grid_constant__ pipes_bulk_args bulk)
{
    const pipes_args &args = bulk.common;
    pipes_thread t = pipes_thread_start(args.seed, threadIdx.x);
    auto boxes =
        (pipes_cell(*)[PIPES_THREADS])((char *)pipes_memory + -shared_address(pipes_memory) % 1024);
    memory_barrier barrier(boxes[4], 1);
    const unsigned row = blockIdx.x * (PIPES_SCRATCH_BYTES / PIPES_BOX_ROW_BYTES),
                   own_warp = warp();
    long long start = pipes_begin(args);
    PIPES_EACH_STEP (args, step, 1) {
        pipes_cell cell = pipes_draw_cell(&t);
        boxes[0][threadIdx.x] = cell;
        boxes[1][pipes_other(threadIdx.x, 1)] = {cell.y, cell.sparse, cell.dense, cell.x};
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncthreads();
        if (own_warp == step && elected()) {
            BULK_WRITE("cp.async.bulk.tensor.2d.global.shared::cta", bulk.map, row, boxes[0]);
            BULK_WRITE("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add", bulk.map, row,
                       boxes[1]);
            barrier_expect(barrier.address, 2 * PIPES_BOX_BYTES);
            bulk_load(shared_address(boxes[2]), bulk.map, 0, row, barrier.address);
            bulk_load_bytes(shared_address(boxes[3]), pipes_scratch(args), PIPES_BOX_BYTES,
                            barrier.address);
        }
        __syncthreads();
        barrier.wait(step);
        pipes_keep_cell(&t, boxes[2][threadIdx.x]);
        pipes_keep_cell(&t, boxes[3][threadIdx.x]);
    }
    pipes_end(args, start, barrier.path(), t.sum);
}

static DEVICE void cluster_sync()
{
    asm volatile("barrier.cluster.arrive;\n"
                 "barrier.cluster.wait;" ::
                     : "memory");
}

/* The same place in the shared memory of the cluster's block `rank`. */
static DEVICE unsigned in_block(unsigned rank, unsigned address)
{
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

static DEVICE uint32_t cluster_load(unsigned address)
{
    uint32_t word;
    asm volatile("ld.shared::cluster.u32 %0, [%1];" : "=r"(word) : "r"(address) : "memory");
    return word;
}

static DEVICE void cluster_send(unsigned to, pipes_cell cell, unsigned barrier)
{
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
                 " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(to),
                 "r"(cell.x), "r"(cell.y), "r"(cell.sparse), "r"(cell.dense), "r"(barrier)
                 : "memory");
}

struct cluster_memory {
    pipes_cell received[2][PIPES_CLUSTER_THREADS]; /* from itself, and from the partner */
    uint32_t offered[PIPES_CLUSTER_THREADS];
    uint64_t barrier;
    uint32_t unit;
};

extern "C" __global__ __cluster_dims__(2, 1, 1)
    __launch_bounds__(PIPES_CLUSTER_THREADS, 1) void pipes_cluster(pipes_args args)
{
    cluster_memory &memory = *(cluster_memory *)pipes_memory;
    pipes_thread from[2] = {pipes_thread_start(args.seed, threadIdx.x)};
    memory_barrier barrier(&memory.barrier, 1);
    if (threadIdx.x == 0)
        memory.unit = unit_id();
    barriers_publish();
    cluster_sync();

    const unsigned rank = __clusterRelativeBlockRank(), other = pipes_other(threadIdx.x, 1);
    pipes_report *report = &args.reports[blockIdx.x];
    if (threadIdx.x == 0)
        report->partner = cluster_load(in_block(rank ^ 1, shared_address(&memory.unit)));
    unsigned received[2], offered[2], barriers[2];
    UNROLLED (side, 2) {
        received[side] = in_block(rank ^ side, shared_address(&memory.received[side][other]));
        offered[side] = in_block(rank ^ side, shared_address(&memory.offered[other]));
        barriers[side] = in_block(rank ^ side, barrier.address);
    }
    long long start = pipes_begin(args);
    PIPES_EACH_STEP (args, step, 1) {
        pipes_cell cell = pipes_draw_cell(&from[0]);
        memory.offered[threadIdx.x] = cell.x;
        if (threadIdx.x == 0)
            barrier_expect(barrier.address, sizeof memory.received);
        cluster_sync();
        UNROLLED (side, 2) {
            cluster_send(received[side], cell, barriers[side]);
            pipes_keep(&from[side], cluster_load(offered[side]));
        }
        cluster_sync();
        barrier.wait(step);
        UNROLLED (side, 2)
            pipes_keep_cell(&from[side], memory.received[side][threadIdx.x]);
        __syncthreads();
    }
    cluster_sync(); /* A block's shared memory goes with it. */
    report->words[PIPES_CLUSTER_THREADS + threadIdx.x] = from[1].sum;
    pipes_end(args, start, barrier.path(), from[0].sum);
}

#endif
