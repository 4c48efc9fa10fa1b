/* The pipes of kernels/pipes_thread.h on a CPU core. */
#include "device/kernels/pipes_host.h"
#include "kernels/pipes_thread.h"

static void run_local(struct pipes_thread *t, uint32_t rounds)
{
    uint32_t words[PIPES_LOCAL_WORDS];
    pipes_local_start(t, words);
    while (rounds--)
        pipes_local_round(t, words);
    pipes_local_end(t, words);
}

static void run_registers(struct pipes_thread *t, uint32_t rounds)
{
    uint32_t words[PIPES_REGISTER_WORDS];
    pipes_registers_start(t, words);
    while (rounds--)
        pipes_registers_round(words);
    pipes_registers_end(t, words);
}

static void constant_round(struct pipes_thread *t)
{
    for (unsigned read = 0; read < PIPES_CONSTANT_READS; read++) {
        uint32_t index = pipes_constant_index(t, read);
        pipes_keep(t, PIPES_CONSTANT(index));
    }
}

void pipes_thread_words(const struct pipes_args *args, unsigned count, uint32_t *words)
{
    static void (*const round_of[PIPE_COUNT])(struct pipes_thread *) = {
        [PIPE_FP64_EXTREMES] = pipes_fp64_extremes_round,
        [PIPE_FP32_EXTREMES] = pipes_fp32_extremes_round,
        [PIPE_LOGIC] = pipes_logic_round,
        [PIPE_COMPARE] = pipes_compare_round,
        [PIPE_CONVERT] = pipes_convert_round,
        [PIPE_HALF] = pipes_half_round,
        [PIPE_CALL] = pipes_call_round,
        [PIPE_UNIFORM] = pipes_uniform_round,
        [PIPE_CONSTANT] = constant_round,
    };
    for (unsigned thread = 0; thread < count; thread++) {
        struct pipes_thread t = pipes_thread_start(args->seed, thread);
        if (args->kind == PIPE_LOCAL)
            run_local(&t, args->rounds);
        else if (args->kind == PIPE_REGISTERS)
            run_registers(&t, args->rounds);
        else
            for (uint32_t left = args->rounds; left; left--)
                round_of[args->kind](&t);
        words[thread] = t.sum;
    }
}
