/* The ring and the math that only sm_90a has. */
#pragma once

#include "kernels/bulk.cuh"
#include "kernels/gemm_tiles.cuh"

static DEVICE void cluster_sync()
{
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

/* Rows of a transposed bf16 A that are as wide as the swizzle, for all l of a stage. */
enum { PANEL_WIDTH = 64, PANEL_BYTES = PANEL_WIDTH * GEMM_DEPTH_BYTES(GEMM_BULK) };

/* One thread fills the stages. Each block of a cluster copies its share of A to all of them. */
template <typename Math> struct BulkRing {
    static constexpr int cluster = GEMM_CLUSTER, depth_bytes = GEMM_DEPTH_BYTES(GEMM_BULK);
    static constexpr int stage_bytes = GEMM_STAGE_BYTES(GEMM_BULK, Math::dtype);
    static constexpr int depth = depth_bytes / Math::bytes, share = Math::tile_m / cluster;

    unsigned memory, steps, row, column, acquired = 0, released = 0, own_warp = warp();

    static DEVICE unsigned slot(unsigned number)
    {
        return kept(number % GEMM_STAGES);
    }

    DEVICE unsigned stage(unsigned number) const
    {
        return memory + slot(number) * stage_bytes;
    }

    /* Each warp has two. */
    DEVICE unsigned patch(unsigned of_warp, unsigned number) const
    {
        return memory + GEMM_STAGES * stage_bytes +
               (2 * of_warp + number % 2) * GEMM_PATCH_ROWS * 128;
    }

    DEVICE unsigned full(unsigned number) const
    {
        return patch(BULK_MATH_WARPS, 0) + slot(number) * 8;
    }

    DEVICE unsigned empty(unsigned number) const
    {
        return full(number) + GEMM_STAGES * 8;
    }

    DEVICE BulkRing(const gemm_args &args)
    {
        memory = (unsigned)__cvta_generic_to_shared(gemm_memory);
        memory = kept(memory + -memory % WGMMA_ALIGNMENT);
        /* Or it is read again from a special register at each stage, and fp64's math waits. */
        if (Math::dtype == DTYPE_FP64)
            memory = __shfl_sync(~0u, memory, 0);
        steps = (args.k - 1) / depth + 1;
        if (threadIdx.x == 0) {
            UNROLLED (i, GEMM_STAGES) {
                barrier_init(full(i), 1);
                barrier_init(empty(i), BULK_MATH_WARPS * cluster);
            }
            barriers_publish();
        }
        cluster_sync();
    }

    DEVICE void fill(const gemm_args &args, unsigned number, unsigned l) const
    {
        const unsigned rank = blockIdx.x % cluster, barrier = full(number), b = stage(number);
        const unsigned a = b + (GEMM_TILE_N + rank * share) * depth_bytes;
        barrier_wait(empty(number), number / GEMM_STAGES - 1);
        barrier_expect(barrier, stage_bytes);
        if constexpr (GEMM_TRANSPOSED(Math::dtype)) {
            bulk_load(b, args.b_map, row, l, barrier);
            bulk_multicast(a, args.a_map, column, l + rank * (depth / cluster), barrier, cluster);
        } else if constexpr (Math::a_in_panels) {
            bulk_load(b, args.b_map, l, row, barrier);
            UNROLLED (i, share / PANEL_WIDTH)
                bulk_multicast(a + i * PANEL_BYTES, args.a_map,
                               column + rank * share + i * PANEL_WIDTH, l, barrier, cluster);
        } else {
            bulk_load(b, args.b_map, l, row, barrier);
            bulk_multicast(a, args.a_map, l, column + rank * share, barrier, cluster);
        }
    }

    /* Odd waves walk k backwards, and so begin with what the last wave left in L2. Not where tiles
     * are hashed: a hash would then depend on the number of SMs. */
    DEVICE void fill_all(const gemm_args &args)
    {
        unsigned number = 0;
        const unsigned turns = kept(!args.tiles);
        for (Walk<Math::tile_m, cluster> walk(args); walk.locate(row, column); walk.advance()) {
            const bool backwards = walk.wave & turns;
            unsigned l = backwards ? (steps - 1) * depth : 0;
#pragma unroll 1
            for (const unsigned end = number + steps; number != end;
                 l += backwards ? -depth : depth)
                fill(args, number++, l);
        }
    }

    DEVICE void begin()
    {
    }

    DEVICE unsigned acquire()
    {
        barrier_wait(full(acquired), acquired / GEMM_STAGES);
        return stage(acquired++);
    }

    /* Gives back the oldest stage that this warp holds, to all blocks that fill it. */
    DEVICE void release()
    {
        __syncwarp();
        if (lane() < cluster)
            asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;\n"
                         "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(empty(released)),
                         "r"(lane())
                         : "memory");
        released++;
    }
};

/* Each warp has 16 rows of the tile. Sums 4 j and 4 j + 1 lie in row lane / 4, from column
 * 8 j + 2 (lane % 4), and the next two 8 rows below. With `panels`, A is bf16 and k rows of m. */
template <enum dtype dtype, bool panels = false> struct Wgmma : Format<dtype> {
    using F = Format<dtype>;
    static constexpr bool a_in_panels = panels;
    static constexpr int patch_width = F::narrow ? 64 : 32;
    uint32_t sums[WGMMA_SUMS];

    /* By descriptors. The instruction's A is our B. Its B, if transposed, needs the distance
     * between panels. */
    static DEVICE void add(uint32_t (&d)[WGMMA_SUMS], uint64_t rows, uint64_t columns, int part)
    {
        const uint64_t a = rows + 2 * part;
        if constexpr (panels) {
            const uint64_t b = columns + ((PANEL_BYTES / 16 - 1) << 16) + 128 * part;
            WGMMA("m64n256k16.f32.bf16.bf16", ", 1, 1, 0, 1");
        } else {
            wgmma<F::pipe>(d, a, columns + 2 * part);
        }
    }

    /* One stage's products stay in flight while the stage before is given back. */
    template <typename Ring, typename Call> DEVICE void multiply(Ring &ring, Call meanwhile)
    {
        const unsigned rows = ring.own_warp / 4 * 64 * Ring::depth_bytes;
        wgmma_open(sums);
#pragma unroll 1
        for (unsigned step = 0; step < ring.steps; step++) {
            const uint64_t stage = wgmma_descriptor(ring.acquire());
            asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
            UNROLLED (part, Ring::depth_bytes / 32)
                add(sums, stage + rows / 16, stage + GEMM_TILE_N * Ring::depth_bytes / 16, part);
            wgmma_commit();
            asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
            if (step > 0)
                ring.release();
            meanwhile();
        }
        wgmma_wait(sums);
        ring.release();
    }

    template <typename Ring> DEVICE void multiply(Ring &ring)
    {
        multiply(ring, [] {});
    }

    /* The j'th 16 columns of a patch of two-byte elements, as four blocks of 8 x 8. */
    static DEVICE void put_blocks(unsigned patch, int j, uint32_t r0, uint32_t r1, uint32_t r2,
                                  uint32_t r3)
    {
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                         patch + swizzled(lane() % 16, 2 * j + lane() / 16)),
                     "r"(r0), "r"(r1), "r"(r2), "r"(r3)
                     : "memory");
    }

    /* Puts the number'th 128 bytes of this warp's rows of D into a patch. */
    DEVICE void fill_patch(unsigned patch, int number) const
    {
        UNROLLED (j, 4) {
            const uint32_t *v = sums + (4 * number + j) * (patch_width / 8);
            if constexpr (F::narrow) {
                put_blocks(patch, j, F::pack(v[0], v[1]), F::pack(v[2], v[3]), F::pack(v[4], v[5]),
                           F::pack(v[6], v[7]));
            } else {
                unsigned at = patch + swizzled(lane() / 4, 2 * j + lane() % 4 / 2) + lane() % 2 * 8;
                shared_at<uint2>(at) = {v[0], v[1]};
                shared_at<uint2>(at + 8 * 128) = {v[2], v[3]};
            }
        }
    }

    /* Through the warp's two patches in turn, so that the last copies overlap the next tile. */
    template <typename Ring> DEVICE void store(const gemm_args &args, Ring &ring)
    {
        const unsigned mine = ring.own_warp;
        UNROLLED (number, F::tile_m / patch_width) {
            if (lane() == 0)
                asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
            __syncwarp();
            fill_patch(ring.patch(mine, number), number);
            wgmma_publish();
            __syncwarp();
            if (lane() == 0)
                asm volatile(
                    "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];\n"
                    "cp.async.bulk.commit_group;" ::"l"(&args.d_map),
                    "r"(ring.column + number * patch_width), "r"(ring.row + GEMM_PATCH_ROWS * mine),
                    "r"(ring.patch(mine, number))
                    : "memory");
        }
    }

    template <typename Ring> DEVICE void finish(Ring &)
    {
        asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
    }
};

#define BULK_KERNEL                                                                                \
    extern "C" __global__ void __cluster_dims__(GEMM_CLUSTER, 1, 1)                                \
        __launch_bounds__(GEMM_BULK_THREADS, 1)

/* No block may leave while another can still signal its barriers. */
template <typename Math> static DEVICE void bulk_product(const gemm_args &args, Math &math)
{
    BulkRing<Math> ring(args);
    if (ring.own_warp >= BULK_MATH_WARPS) {
        give_registers();
        if (threadIdx.x == GEMM_MATH_THREADS)
            ring.fill_all(args);
        __syncwarp();
        cluster_sync();
    } else {
        take_registers();
        compute_tiles(args, ring, math);
        math.finish(ring);
        cluster_sync();
    }
}
