/* The part of CUDA's language that our kernels use, on clang's own AMD built-ins. The build puts it
 * before each source, and this folder's math.h and string.h in place of the C library's, so that
 * no part of ROCm is needed. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __grid_constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(threads, ...) __attribute__((amdgpu_flat_work_group_size(1, threads)))

#define BUILT_IN static __device__ __forceinline__

using uint2 = unsigned __attribute__((ext_vector_type(2)));
using uint4 = unsigned __attribute__((ext_vector_type(4)));
using ulonglong2 = unsigned long long __attribute__((ext_vector_type(2)));

BUILT_IN uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w)
{
    return {x, y, z, w};
}

/* Every launch has one dimension. */
struct first_dimension {
    unsigned x;
};
#define threadIdx (first_dimension{__builtin_amdgcn_workitem_id_x()})
#define blockIdx (first_dimension{__builtin_amdgcn_workgroup_id_x()})
#define blockDim (first_dimension{__builtin_amdgcn_workgroup_size_x()})
#define gridDim (first_dimension{__builtin_amdgcn_grid_size_x() / blockDim.x})

constexpr int warpSize = 64;

/* It also waits for the wavefront's stores, which a clock read after it must cover. */
BUILT_IN void __syncthreads()
{
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_waitcnt(0);
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

BUILT_IN void __threadfence()
{
    __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent");
}

BUILT_IN void __threadfence_system()
{
    __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "");
}

#define ATOMIC(name, operation)                                                                    \
    template <class T, class Value> BUILT_IN T name(T *at, Value value)                            \
    {                                                                                              \
        return __hip_atomic_fetch_##operation(at, (T)value, __ATOMIC_RELAXED,                      \
                                              __HIP_MEMORY_SCOPE_AGENT);                           \
    }
ATOMIC(atomicAdd, add)
ATOMIC(atomicMax, max)
ATOMIC(atomicOr, or)

/* A pointer that was itself loaded could lead to shared memory, and would get slower accesses. */
#define IN_GLOBAL_MEMORY __attribute__((address_space(1)))

template <class T> BUILT_IN T __ldg(const T *from)
{
    return *(const IN_GLOBAL_MEMORY T *)from;
}

template <class T> BUILT_IN T __ldcg(const T *from)
{
    return __builtin_nontemporal_load((const IN_GLOBAL_MEMORY T *)from);
}

template <class T> BUILT_IN T __ldcv(const T *from)
{
    return *(const volatile IN_GLOBAL_MEMORY T *)from;
}

template <class T> BUILT_IN void __stcg(T *to, T value)
{
    *(IN_GLOBAL_MEMORY T *)to = value;
}

BUILT_IN int __popc(unsigned bits)
{
    return __builtin_popcount(bits);
}

BUILT_IN int __ffs(unsigned bits)
{
    return __builtin_ffs((int)bits);
}

/* The lane is taken modulo the wavefront. */
BUILT_IN unsigned from_lane(unsigned value, unsigned lane)
{
    return __builtin_amdgcn_ds_bpermute((int)(lane % warpSize * 4), (int)value);
}

/* These ignore the mask: all lanes take part. The last lanes of a shift get the first ones'. */
BUILT_IN double __shfl_down_sync(unsigned, double value, int distance)
{
    uint2 halves = __builtin_bit_cast(uint2, value);
    unsigned lane = threadIdx.x + distance;
    return __builtin_bit_cast(double, uint2{from_lane(halves.x, lane), from_lane(halves.y, lane)});
}

BUILT_IN unsigned __reduce_add_sync(unsigned, unsigned value)
{
#pragma unroll
    for (int distance = warpSize / 2; distance > 0; distance /= 2)
        value += from_lane(value, threadIdx.x ^ distance);
    return value;
}

BUILT_IN long long clock64()
{
    return (long long)__builtin_amdgcn_s_memtime();
}

/* The low `bits` of a hardware register. */
template <unsigned number, unsigned bits> BUILT_IN uint32_t hardware_register()
{
    return __builtin_amdgcn_s_getreg((bits - 1) << 11 | number);
}
constexpr unsigned REGISTER_HW_ID = 4, REGISTER_XCC_ID = 20;

/* Which of a GPU's chiplets (XCCs) this is. */
BUILT_IN uint32_t chiplet_id()
{
#ifdef __gfx90a__
    return 0;
#else
    return hardware_register<REGISTER_XCC_ID, 4>();
#endif
}

/* 64 x chiplet + 16 x shader engine + CU. The numbers have gaps, where a CU is a spare. */
BUILT_IN uint32_t compute_unit_id()
{
    uint32_t id = hardware_register<REGISTER_HW_ID, 16>();
#ifdef __gfx90a__
    return (id >> 13 & 7) << 4 | (id >> 8 & 15);
#else
    return chiplet_id() << 6 | (id >> 13 & 3) << 4 | (id >> 8 & 15);
#endif
}
