/* The pipes of pipes_thread.h. */
#include "kernels/pipes.cuh"
#include "kernels/pipes_thread.h"

#define ROUNDS_KERNEL(name)                                                                        \
    PIPES_KERNEL pipes_##name(pipes_args args)                                                     \
    {                                                                                              \
        pipes_thread t = pipes_thread_start(args.seed, threadIdx.x);                               \
        long long start = pipes_begin(args);                                                       \
        PIPES_EACH_ROUND (args)                                                                    \
            pipes_##name##_round(&t);                                                              \
        pipes_end(args, start, PIPES_PLAIN, t.sum);                                                \
    }

ROUNDS_KERNEL(fp64_extremes)
ROUNDS_KERNEL(fp32_extremes)
ROUNDS_KERNEL(logic)
ROUNDS_KERNEL(compare)
ROUNDS_KERNEL(convert)
ROUNDS_KERNEL(half)
ROUNDS_KERNEL(call)
ROUNDS_KERNEL(uniform)

PIPES_KERNEL pipes_local(pipes_args args)
{
    pipes_thread t = pipes_thread_start(args.seed, threadIdx.x);
    uint32_t words[PIPES_LOCAL_WORDS];
    pipes_local_start(&t, words);
    long long start = pipes_begin(args);
    PIPES_EACH_ROUND (args)
        pipes_local_round(&t, words);
    pipes_local_end(&t, words);
    pipes_end(args, start, PIPES_PLAIN, t.sum);
}

struct constant_table {
    uint32_t words[PIPES_CONSTANT_WORDS];
};

static constexpr constant_table make_table()
{
    constant_table table = {};
    for (uint32_t i = 0; i < PIPES_CONSTANT_WORDS; i++)
        table.words[i] = PIPES_CONSTANT(i);
    return table;
}

static __constant__ const constant_table constants = make_table();

PIPES_KERNEL pipes_constant(pipes_args args)
{
    pipes_thread t = pipes_thread_start(args.seed, threadIdx.x);
    long long start = pipes_begin(args);
    PIPES_EACH_ROUND (args)
        for (unsigned read = 0; read < PIPES_CONSTANT_READS; read++)
            pipes_keep(&t, constants.words[pipes_constant_index(&t, read)]);
    pipes_end(args, start, PIPES_PLAIN, t.sum);
}

extern "C" __global__ __launch_bounds__(PIPES_REGISTER_WARPS *WARP_LANES,
                                        1) void pipes_registers(pipes_args args)
{
    pipes_thread t = pipes_thread_start(args.seed, threadIdx.x);
    long long start = pipes_begin(args);
    uint32_t words[PIPES_REGISTER_WORDS];
    pipes_registers_start(&t, words);
    PIPES_EACH_ROUND (args)
        pipes_registers_round(words);
    pipes_registers_end(&t, words);
    pipes_end(args, start, PIPES_PLAIN, t.sum);
}
