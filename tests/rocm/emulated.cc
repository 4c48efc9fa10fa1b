/* One family of kernels, compiled for the CPU as it is for an AMD GPU: only clang's built-ins are
 * replaced. The build gives FAMILY and the architecture. The matrix instructions have the register
 * layouts of AMD's Matrix Instruction Calculator. */
#include <stdint.h>

#include "lanes.h"

#define __builtin_amdgcn_workitem_id_x() lane_here()->thread
#define __builtin_amdgcn_workgroup_id_x() lane_here()->block
#define __builtin_amdgcn_workgroup_size_x() lane_here()->threads
#define __builtin_amdgcn_grid_size_x() (lane_here()->threads * lane_here()->blocks)
#define __builtin_amdgcn_fence(order, scope)
#define __builtin_amdgcn_s_waitcnt(counts)
#define __builtin_amdgcn_s_barrier lane_barrier
#define __builtin_amdgcn_s_memtime() (++lane_here()->clock_reads << 20)
#define __builtin_amdgcn_s_memrealtime() (++lane_here()->clock_reads << 10)
#define __builtin_amdgcn_rcpf(x) (1 / (x))
#define __builtin_amdgcn_rsqf(x) (1 / __builtin_sqrtf(x))
#define __builtin_amdgcn_exp2f __builtin_exp2f
#define __builtin_amdgcn_logf __builtin_log2f
#define __builtin_amdgcn_sinf __builtin_sinf
#define __builtin_amdgcn_cosf __builtin_cosf
#define __HIP_MEMORY_SCOPE_AGENT 4
asm(".macro s_icache_inv\n.endm");

#ifdef __gfx90a__
constexpr unsigned CHIPLETS = 1, ENGINES = 8;
#else
constexpr unsigned CHIPLETS = 8, ENGINES = 4;
#endif

/* Blocks are dealt to the chiplets in turn, and there to the shader engines. */
static inline uint32_t __builtin_amdgcn_s_getreg(unsigned field)
{
    unsigned block = lane_here()->block, within = block / CHIPLETS;
    return field % 64 == 20 ? block % CHIPLETS
                            : within % ENGINES << 13 | within / ENGINES % 16 << 8;
}

static inline int __builtin_amdgcn_ds_bpermute(int address, int value)
{
    static int values[1024];
    unsigned thread = lane_here()->thread;
    values[thread] = value;
    lane_step();
    value = values[thread / 64 * 64 + address / 4];
    lane_step();
    return value;
}

static inline uint64_t __builtin_amdgcn_ballot_w64(bool vote)
{
    static bool votes[1024];
    unsigned thread = lane_here()->thread;
    uint64_t ballot = 0;
    votes[thread] = vote;
    lane_step();
    for (unsigned lane = 0; lane < 64; lane++)
        ballot |= (uint64_t)votes[thread / 64 * 64 + lane] << lane;
    lane_step();
    return ballot;
}

static inline double small_float(unsigned bits, int exponent_bits, int fraction_bits, int bias)
{
    int exponent = bits >> fraction_bits & ((1 << exponent_bits) - 1);
    int fraction = (bits & ((1 << fraction_bits) - 1)) | (exponent ? 1 << fraction_bits : 0);
    double size = __builtin_ldexp(fraction, (exponent ? exponent : 1) - bias - fraction_bits);
    return bits >> (exponent_bits + fraction_bits) ? -size : size;
}

template <class T> static double plain(T value)
{
    return value;
}
static inline double half(uint16_t bits)
{
    return small_float(bits, 5, 10, 15);
}
static inline double brain(uint16_t bits)
{
    return small_float(bits, 8, 7, 127);
}
static inline double e4m3(uint8_t bits)
{
    return small_float(bits, 4, 3, 7);
}
static inline double e4m3_fnuz(uint8_t bits)
{
    return bits == 0x80 ? __builtin_nan("") : small_float(bits, 4, 3, 8);
}

/* D(16 x 16) += A x B. Lane 16 g + i holds group g of row i of A, and of column i of B. */
template <unsigned depth, class Element, class Operand, class Sums>
static Sums mfma(double (*decode)(Element), Operand a, Operand b, Sums sums, ...)
{
    constexpr unsigned each = depth / 4;
    static_assert(sizeof(Operand) == each * sizeof(Element));
    static double all[2][1024][each];
    const unsigned thread = lane_here()->thread, first = thread / 64 * 64, lane = thread % 64;
    Element elements[2][each];
    __builtin_memcpy(elements[0], &a, sizeof a);
    __builtin_memcpy(elements[1], &b, sizeof b);
    for (unsigned i = 0; i < 2 * each; i++)
        all[i / each][thread][i % each] = decode(elements[i / each][i % each]);
    lane_step();
    for (unsigned r = 0; r < 4; r++) {
        unsigned row = sizeof(Element) == 8 ? 4 * r + lane / 16 : lane / 16 * 4 + r;
        double sum = sums[r];
        for (unsigned k = 0; k < depth; k++)
            sum += all[0][first + k / each * 16 + row][k % each] *
                   all[1][first + k / each * 16 + lane % 16][k % each];
        sums[r] = sum;
    }
    lane_step();
    return sums;
}

#define __builtin_amdgcn_mfma_f64_16x16x4f64(...) mfma<4>(plain<double>, __VA_ARGS__)
#define __builtin_amdgcn_mfma_f32_16x16x8_xf32(...) mfma<8>(plain<float>, __VA_ARGS__)
#define __builtin_amdgcn_mfma_f32_16x16x16f16(...) mfma<16>(half, __VA_ARGS__)
#define __builtin_amdgcn_mfma_f32_16x16x32_f16(...) mfma<32>(half, __VA_ARGS__)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(...) mfma<16>(brain, __VA_ARGS__)
#define __builtin_amdgcn_mfma_f32_16x16x32_bf16(...) mfma<32>(brain, __VA_ARGS__)
#define __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8(...) mfma<32>(e4m3_fnuz, __VA_ARGS__)
#define __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(...) mfma<128>(e4m3, __VA_ARGS__)
#define __builtin_amdgcn_mfma_i32_16x16x16i8(...) mfma<16>(plain<int8_t>, __VA_ARGS__)
#define __builtin_amdgcn_mfma_i32_16x16x32_i8(...) mfma<32>(plain<int8_t>, __VA_ARGS__)
#define __builtin_amdgcn_mfma_i32_16x16x64_i8(...) mfma<64>(plain<int8_t>, __VA_ARGS__)

#include "kernels/amd/prelude.h"
#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __shared__
#define __shared__ thread_local

#include FAMILY

#ifdef PIPES_THREADS
__attribute__((weak)) thread_local uint4 pipes_memory[64 * 1024 / sizeof(uint4)];
#endif
