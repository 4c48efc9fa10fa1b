/* The work of kernels/pipes.h on a CPU core: a host device's load, and a GPU's reference. */
#include "device/kernels/pipes_host.h"

#include <assert.h>
#include <fenv.h>

#include "base/alloc.h"
#include "device/kernels/pipes.h"

/* Without the instruction, each multiply-add is a call into the C library. */
#if defined(__x86_64__)
#define WITH_FMA __attribute__((target_clones("fma", "default")))
#else
#define WITH_FMA
#endif

/* Defines TYPE_word, which follows run_chains in kernels/pipes.cu. */
#define CHAINS_WORD(type)                                                                          \
    WITH_FMA static uint32_t type##_word(const struct pipes_args *args, unsigned thread)           \
    {                                                                                              \
        struct type##_chains chains;                                                               \
        pipes_##type##_start(&chains, args->seed, thread);                                         \
        uint32_t trace = 0;                                                                        \
        for (uint64_t left = (uint64_t)args->rounds * PIPES_STEPS; left; left--) {                 \
            pipes_##type##_step(&chains, &args->factors);                                          \
            if (args->exact)                                                                       \
                trace = pipes_fold(trace, pipes_##type##_end(&chains));                            \
        }                                                                                          \
        return args->exact ? trace : pipes_##type##_end(&chains);                                  \
    }

CHAINS_WORD(fp64)
CHAINS_WORD(fp32)
CHAINS_WORD(int32)

static uint32_t sfu_word(const struct pipes_args *args, unsigned thread)
{
    uint32_t state = (uint32_t)pipes_random(args->seed, thread, 0), sum = 0;
    for (uint64_t done = 0; done < (uint64_t)args->rounds * PIPES_CHAINS; done++) {
        float x = pipes_next_argument(&state, done % PIPES_CHAINS);
        const float results[PIPES_FUNCTIONS] = {1 / x,    1 / sqrtf(x), exp2f(x),
                                                log2f(x), sinf(x),      cosf(x)};
        for (int i = 0; i < PIPES_FUNCTIONS; i++)
            sum = pipes_fold_float(sum, results[i]);
    }
    return sum;
}

static void shared_words(const struct pipes_args *args, unsigned count, uint32_t *words)
{
    unsigned size = args->shared_bytes / PIPES_CELL_BYTES * 4;
    uint32_t *memory = xcalloc(size, sizeof *memory);
    for (unsigned i = 0; i < size; i++)
        memory[i] = pipes_shared_start(args->seed, i);
    for (uint32_t left = args->rounds; left; left--) {
        for (size_t i = 0; i < size; i++)
            memory[i] = pipes_shared_step(memory[i]);
        __asm__ volatile("" : : "r"(memory) : "memory");
    }
    memset(words, 0, count * sizeof *words);
    for (unsigned i = 0; i < size; i++)
        words[i / 4 % count] = pipes_fold(words[i / 4 % count], memory[i]);
    free(memory);
}

/* As long as the narrowest type's row; wider types leave the rest zero. */
struct row {
    int16_t elements[PIPES_ROW_BYTES];
};

static struct row integer_row(const struct pipes_args *args, unsigned number)
{
    struct row row = {{0}};
    unsigned each = 8 / pipes_element_bytes(args->kind);
    for (unsigned index = 0; index < PIPES_ROW_BYTES / 8; index++) {
        uint64_t random = pipes_random(args->seed, number, index);
        for (unsigned i = 0; i < each; i++)
            row.elements[index * each + i] = (int16_t)pipes_integer(args->kind, random, i);
    }
    return row;
}

static int32_t dot(const struct row *a, const struct row *b)
{
    int32_t sum = 0;
    for (int i = 0; i < PIPES_ROW_BYTES; i++)
        sum += a->elements[i] * b->elements[i];
    return sum;
}

static uint32_t fold_sum(enum pipe_kind kind, uint32_t word, int32_t sum)
{
    if (kind == PIPE_FP64_TENSOR)
        return pipes_fold_double(word, sum);
    return kind == PIPE_INT8 ? pipes_fold(word, (uint32_t)sum) : pipes_fold_float(word, (float)sum);
}

struct cell {
    unsigned row, column;
};

/* NVIDIA's instructions deal out sums alike: of each 16 x 8 tile, a thread has two neighbours in
 * one row and the two that lie eight rows below. */
static struct cell warp_cell(unsigned thread, unsigned i)
{
    return (struct cell){thread / 32 * 16 + thread % 32 / 4 + i / 2 % 2 * 8,
                         i / 4 * 8 + thread % 4 * 2 + i % 2};
}

/* Of each 16 x 16 tile, a lane has four sums in one column: neighbours, or in fp64 every fourth. */
static struct cell mfma_cell(enum pipe_kind kind, unsigned thread, unsigned i)
{
    unsigned group = thread % 64 / 16, tile = i / 4;
    unsigned within = kind == PIPE_FP64_TENSOR ? i % 4 * 4 + group : group * 4 + i % 4;
    return (struct cell){thread / 64 * 32 + tile / 4 * 16 + within, tile % 4 * 16 + thread % 16};
}

static void tensor_words(const struct pipes_args *args, enum pipes_path path, unsigned count,
                         uint32_t *words)
{
    assert(args->exact && args->rounds <= PIPES_EXACT_ROUNDS);
    unsigned columns = pipes_columns(path);
    struct row *rows = xcalloc(PIPES_ROWS + columns, sizeof *rows);
    for (unsigned i = 0; i < PIPES_ROWS + columns; i++)
        rows[i] = integer_row(args, i);
    for (unsigned thread = 0; thread < count; thread++) {
        words[thread] = 0;
        for (unsigned i = 0; i < columns / 2; i++) {
            struct cell at =
                path == PIPES_MFMA ? mfma_cell(args->kind, thread, i) : warp_cell(thread, i);
            int32_t sum = (int32_t)args->rounds * dot(&rows[at.row], &rows[PIPES_ROWS + at.column]);
            words[thread] = fold_sum(args->kind, words[thread], sum);
        }
    }
    free(rows);
}

void pipes_compute(const struct pipes_args *args, enum pipes_path path, unsigned count,
                   uint32_t *words)
{
    static uint32_t (*const word_of[])(const struct pipes_args *, unsigned) = {
        [PIPE_FP64] = fp64_word,
        [PIPE_FP32] = fp32_word,
        [PIPE_INT32] = int32_word,
        [PIPE_SFU] = sfu_word,
    };
    /* A library that was built for speed may have set the processor to flush subnormal numbers. */
    fenv_t before;
    fegetenv(&before);
    fesetenv(FE_DFL_ENV);
    if (args->kind >= PIPE_ATOMIC)
        pipes_block_words(args, count, words);
    else if (!pipe_is_timed(args->kind))
        pipes_thread_words(args, count, words);
    else if (pipe_is_tensor(args->kind))
        tensor_words(args, path, count, words);
    else if (args->kind == PIPE_SHARED)
        shared_words(args, count, words);
    else
        for (unsigned thread = 0; thread < count; thread++)
            words[thread] = word_of[args->kind](args, thread);
    fesetenv(&before);
}
