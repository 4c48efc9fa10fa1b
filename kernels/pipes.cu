/* The vector pipes and shared memory, as pipes.h describes them. */
#include "kernels/pipes.cuh"

template <typename State, void begin(State *, uint64_t, unsigned),
          void step(State *, const pipes_factors *), uint32_t end(const State *)>
static __device__ inline void run_chains(const pipes_args &args)
{
    State state;
    begin(&state, args.seed, threadIdx.x);
    long long start = pipes_begin(args);
    /* Kept apart from the timed loop, whose registers would otherwise meet bank conflicts. */
    if (args.exact) {
        uint32_t trace = 0;
#pragma unroll 1
        for (uint32_t left = args.rounds * PIPES_STEPS; left; left--) {
            step(&state, &args.factors);
            trace = pipes_fold(trace, end(&state));
        }
        return pipes_end(args, start, PIPES_PLAIN, trace);
    }
    uint32_t left = args.rounds;
#pragma unroll 1
    do {
#pragma unroll
        for (int i = 0; i < PIPES_STEPS; i++)
            step(&state, &args.factors);
    } while (--left);
    pipes_end(args, start, PIPES_PLAIN, end(&state));
}

PIPES_KERNEL pipes_fp64(pipes_args args)
{
    run_chains<fp64_chains, pipes_fp64_start, pipes_fp64_step, pipes_fp64_end>(args);
}

#ifdef __HIP__
/* pipes_fp32_step on two chains at once: half of the unit serves only the packed instruction. */
static __device__ inline void fp32_step(fp32_chains *s, const pipes_factors *f)
{
    using pair = float __attribute__((ext_vector_type(2)));
    pair factors;
    memcpy(&factors, f->fp32, sizeof factors);
#pragma unroll
    for (int i = 0; i < PIPES_CHAINS; i += 2) {
        pair x = {s->x[i], s->x[i + 1]}, y = {s->y[i], s->y[i + 1]};
        x = __builtin_elementwise_fma(factors.xx, y, x);
        y = __builtin_elementwise_fma(factors.yy, x, y);
        s->x[i] = x.x, s->x[i + 1] = x.y, s->y[i] = y.x, s->y[i + 1] = y.y;
    }
}
#else
#define fp32_step pipes_fp32_step
#endif

PIPES_KERNEL pipes_fp32(pipes_args args)
{
    run_chains<fp32_chains, pipes_fp32_start, fp32_step, pipes_fp32_end>(args);
}

PIPES_KERNEL pipes_int32(pipes_args args)
{
    run_chains<int32_chains, pipes_int32_start, pipes_int32_step, pipes_int32_end>(args);
}

/* The hardware's own approximations: one special-function instruction each. */
static __device__ inline void special_functions(float x, float (&out)[PIPES_FUNCTIONS])
{
#ifdef __HIP__
    out[0] = __builtin_amdgcn_rcpf(x);
    out[1] = __builtin_amdgcn_rsqf(x);
    out[2] = __builtin_amdgcn_exp2f(x);
    out[3] = __builtin_amdgcn_logf(x);
    out[4] = __builtin_amdgcn_sinf(x);
    out[5] = __builtin_amdgcn_cosf(x);
#else
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(out[0]) : "f"(x));
    asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(out[1]) : "f"(x));
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(out[2]) : "f"(x));
    asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(out[3]) : "f"(x));
    asm("sin.approx.ftz.f32 %0, %1;" : "=f"(out[4]) : "f"(x));
    asm("cos.approx.ftz.f32 %0, %1;" : "=f"(out[5]) : "f"(x));
#endif
}

PIPES_KERNEL pipes_sfu(pipes_args args)
{
    uint32_t state = (uint32_t)pipes_random(args.seed, threadIdx.x, 0), sum = 0;
    long long start = pipes_begin(args);
#pragma unroll 1
    for (uint32_t left = args.rounds; left; left--) {
#pragma unroll
        for (int i = 0; i < PIPES_CHAINS; i++) {
            float results[PIPES_FUNCTIONS];
            special_functions(pipes_next_argument(&state, i), results);
            for (float result : results)
                sum = pipes_fold_float(sum, result);
        }
    }
    pipes_end(args, start, PIPES_PLAIN, sum);
}

PIPES_KERNEL pipes_shared(pipes_args args)
{
    const unsigned cells = args.shared_bytes / PIPES_CELL_BYTES;
    for (unsigned i = threadIdx.x; i < cells; i += PIPES_THREADS)
        pipes_memory[i] = {
            pipes_shared_start(args.seed, 4 * i), pipes_shared_start(args.seed, 4 * i + 1),
            pipes_shared_start(args.seed, 4 * i + 2), pipes_shared_start(args.seed, 4 * i + 3)};
    long long start = pipes_begin(args);
#pragma unroll 1
    for (uint32_t left = args.rounds; left; left--) {
#pragma unroll 4
        for (unsigned i = threadIdx.x; i < cells; i += PIPES_THREADS) {
            uint4 cell = pipes_memory[i];
            pipes_memory[i] = {pipes_shared_step(cell.x), pipes_shared_step(cell.y),
                               pipes_shared_step(cell.z), pipes_shared_step(cell.w)};
        }
        asm volatile("" ::: "memory");
    }
    uint32_t sum = 0;
    for (unsigned i = threadIdx.x; i < cells; i += PIPES_THREADS) {
        uint4 cell = pipes_memory[i];
        sum = pipes_fold(pipes_fold(pipes_fold(pipes_fold(sum, cell.x), cell.y), cell.z), cell.w);
    }
    pipes_end(args, start, PIPES_PLAIN, sum);
}
