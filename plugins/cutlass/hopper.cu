// Warp-specialised kernels for sm_90: one warp group feeds shared memory through the copy engine
// while two multiply, either one tile together (cooperative) or a tile each in turns (ping-pong).
#include <cute/tensor.hpp>

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include "plugins/cutlass/family.cuh"

namespace
{

enum Schedule { COOPERATIVE, PING_PONG, SHARED_K };

constexpr int tile_k = 128 / sizeof(Operand);

template <int M, int N, int ClusterM, Schedule schedule> struct Hopper {
    using Tile = cute::Shape<cute::Int<M>, cute::Int<N>, cute::Int<tile_k>>;
    using Cluster = cute::Shape<cute::Int<ClusterM>, cute::_1, cute::_1>;
    using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
        cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Tile, Cluster,
        cutlass::epilogue::collective::EpilogueTileAuto, float, float, Product, RowMajor,
        full_alignment, Product, RowMajor, full_alignment,
        std::conditional_t<schedule == PING_PONG, cutlass::epilogue::TmaWarpSpecialized,
                           cutlass::epilogue::TmaWarpSpecializedCooperative>,
        cutlass::epilogue::fusion::LinCombPerColBias<Product, float>>::CollectiveOp;
    using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
        cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Operand, LayoutA, full_alignment,
        Operand, LayoutB, full_alignment, float, Tile, Cluster,
        cutlass::gemm::collective::StageCountAutoCarveout<int(
            sizeof(typename Epilogue::SharedStorage))>,
        std::conditional_t<schedule == PING_PONG, cutlass::gemm::KernelTmaWarpSpecializedPingpong,
                           cutlass::gemm::KernelTmaWarpSpecializedCooperative>>::CollectiveOp;
    using Kernel = cutlass::gemm::kernel::GemmUniversal<
        cute::Shape<int, int, int, int>, Mainloop, Epilogue,
        std::conditional_t<schedule == SHARED_K, cutlass::gemm::StreamKScheduler,
                           cutlass::gemm::PersistentScheduler>>;
    using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;

    static bool suits(const plugin_kernel &kernel, const plugin_problem &p)
    {
        // A swizzle pads the grid of tiles to a multiple of itself.
        bool padded = kernel.split == PLUGIN_WHOLE_K && kernel.setting > 1 &&
                      (p.m < M * ClusterM * kernel.setting || p.n < N * kernel.setting);
        return p.arch == 90 && alignment(p) == full_alignment && !padded &&
               split_may_pay(kernel, p, M, tile_k);
    }

    // CuTe orders a stride as rows, columns, batch, and one of the first two is the constant 1.
    template <class Stride> static Stride stride(int64_t ld, int64_t batch)
    {
        Stride out;
        cute::get<cute::is_static_v<decltype(cute::get<0>(Stride{}))> ? 1 : 0>(out) = ld;
        cute::get<2>(out) = batch;
        return out;
    }

    static typename Gemm::Arguments arguments(const plugin_kernel &kernel, const plugin_problem &p)
    {
        typename Gemm::Arguments out{};
        int64_t m = p.m, n = p.n, k = p.k;
        out.mode = cutlass::gemm::GemmUniversalMode::kGemm;
        out.problem_shape = {p.m, p.n, p.k, p.batch};
        out.mainloop.ptr_A = static_cast<const Operand *>(p.a);
        out.mainloop.dA = stride<typename Kernel::StrideA>(lda(p), m * k);
        out.mainloop.ptr_B = static_cast<const Operand *>(p.b);
        out.mainloop.dB = stride<typename Kernel::StrideB>(ldb(p), n * k);
        out.epilogue.ptr_D = static_cast<Product *>(p.d);
        out.epilogue.dD = stride<typename Kernel::StrideD>(n, m * n);
        out.epilogue.ptr_C = out.epilogue.ptr_D;
        out.epilogue.dC = out.epilogue.dD;
        if (p.bias && p.bias_row_stride) {
            out.epilogue.ptr_C = static_cast<const Product *>(p.bias);
            out.epilogue.dC =
                stride<typename Kernel::StrideC>(p.bias_row_stride, p.bias_batch_stride);
            out.epilogue.thread.beta = 1;
        } else { // As a C with a stride of 0, a vector would be read again for every row.
            out.epilogue.thread.bias_ptr = static_cast<const Product *>(p.bias);
            cute::get<2>(out.epilogue.thread.dBias) = p.bias_batch_stride;
        }
        cudaGetDevice(&out.hw_info.device_id);
        out.hw_info.sm_count = p.units;
        if constexpr (schedule == SHARED_K) {
            using Mode = decltype(out.scheduler.decomposition_mode);
            out.scheduler.decomposition_mode =
                kernel.split == PLUGIN_SPLIT_K ? Mode::SplitK : Mode::StreamK;
            out.scheduler.splits = kernel.setting;
        } else {
            out.scheduler.max_swizzle_size = kernel.setting;
        }
        return out;
    }
};

__attribute__((constructor)) void add_kernels()
{
    for (int swizzle : {1, 2, 4, 8}) {
        add<Hopper<128, 256, 2, COOPERATIVE>>("sm90 128x256 cluster 2 cooperative", PLUGIN_WHOLE_K,
                                              swizzle);
        add<Hopper<128, 128, 2, PING_PONG>>("sm90 128x128 cluster 2 ping-pong", PLUGIN_WHOLE_K,
                                            swizzle);
    }
    add<Hopper<64, 128, 1, PING_PONG>>("sm90 64x128 ping-pong");
    add<Hopper<64, 64, 1, PING_PONG>>("sm90 64x64 ping-pong");
    using Shared = Hopper<128, 128, 1, SHARED_K>;
    add<Shared>("sm90 128x128 cooperative", PLUGIN_STREAM_K);
    for (int parts : {2, 4, 8})
        add<Shared>("sm90 128x128 cooperative", PLUGIN_SPLIT_K, parts);
}

} // namespace
