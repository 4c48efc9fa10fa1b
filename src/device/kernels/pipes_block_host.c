/* What the threads of kernels/pipes_block.h must get from each other. */
#include <stdatomic.h>

#include "base/alloc.h"
#include "device/kernels/pipes_host.h"
#include "kernels/pipes_block.h"

/* `cells` has one step's cell of each thread. */
typedef void receive_fn(struct pipes_thread *t, const struct pipes_cell *cells);

static void receive_global(struct pipes_thread *t, const struct pipes_cell *cells)
{
    uint16_t half;
    memcpy(&half, (const char *)cells + t->number * sizeof half, sizeof half);
    pipes_keep_cell(t, cells[pipes_other(t->number, 1)]);
    pipes_keep_cell(t, cells[pipes_other(t->number, 2)]);
    pipes_keep(t, (uint32_t)((const int8_t *)cells)[t->number]);
    pipes_keep(t, half);
    pipes_keep_cell(t, cells[pipes_other(t->number, 3)]);
}

static void receive_warp(struct pipes_thread *t, const struct pipes_cell *cells)
{
    const unsigned lane = t->number % PIPES_GROUP;
    const struct pipes_cell *group = cells + (t->number - lane), own = group[lane];
    uint32_t ballot = 0, sum = 0;
    bool any = false, all = true;
    for (unsigned i = 0; i < PIPES_GROUP; i++) {
        ballot |= (uint32_t)(group[i].x < group[i].y) << i;
        any |= pipes_seldom(group[i].x);
        all &= !pipes_seldom(group[i].y);
        sum += group[i].y;
    }
    pipes_keep(t, group[own.y % PIPES_GROUP].x);
    pipes_keep(t, group[lane ^ PIPES_EXCHANGE_MASK].sparse);
    pipes_keep(t, group[lane + PIPES_SHIFT < PIPES_GROUP ? lane + PIPES_SHIFT : lane].dense);
    pipes_keep(t, ballot);
    pipes_keep(t, any ? own.x : own.y);
    pipes_keep(t, all ? own.x : own.y);
    pipes_keep(t, sum);
}

static void receive_barrier(struct pipes_thread *t, const struct pipes_cell *cells)
{
    uint32_t count = 0;
    for (unsigned i = 0; i < PIPES_THREADS; i++)
        count += cells[i].x < cells[i].y;
    pipes_keep(t, count);
    pipes_keep(t, cells[t->number ^ (PIPES_THREADS - 1)].x);
    pipes_keep(t, cells[pipes_other(t->number, 3)].sparse);
    pipes_keep(t, cells[t->number ^ PIPES_THREADS / 2].dense);
}

static uint32_t word_of(struct pipes_cell cell, unsigned index)
{
    return (const uint32_t[]){cell.x, cell.y, cell.sparse, cell.dense}[index];
}

/* Of a matrix of 8 x 8 halves, a lane holds two neighbours in row `lane / 4`. */
static uint32_t transposed(const struct pipes_cell *warp, unsigned lane, unsigned matrix)
{
    unsigned column = lane / 4, row = lane % 4 * 2, pair = 0;
    for (unsigned i = 0; i < 2; i++)
        pair |= (word_of(warp[4 * (row + i) + column / 2], matrix) >> column % 2 * 16 & 0xffff)
                << 16 * i;
    return pair;
}

static void receive_matrix(struct pipes_thread *t, const struct pipes_cell *cells)
{
    const unsigned lane = t->number % PIPES_GROUP;
    const struct pipes_cell *warp = cells + (t->number - lane);
    pipes_keep_cell(t, warp[lane ^ 4 * PIPES_ROW_MASK]);
    for (unsigned matrix = 0; matrix < 4; matrix++)
        pipes_keep(t, transposed(warp, lane, matrix));
    pipes_keep(t, transposed(warp, lane, 1));
}

static struct pipes_cell bulk_sum(const struct pipes_cell *cells, unsigned index)
{
    struct pipes_cell a = cells[index], b = cells[pipes_other(index, 1)];
    return (struct pipes_cell){a.x + b.y, a.y + b.sparse, a.sparse + b.dense, a.dense + b.x};
}

static void receive_bulk(struct pipes_thread *t, const struct pipes_cell *cells)
{
    const unsigned across = PIPES_BOX_ROW_BYTES / PIPES_CELL_BYTES;
    pipes_keep_cell(t, bulk_sum(cells, t->number));
    pipes_keep_cell(t, bulk_sum(cells, t->number ^ t->number / across % across));
}

static void receive_cluster(struct pipes_thread *t, const struct pipes_cell *cells)
{
    struct pipes_cell cell = cells[pipes_other(t->number, 1)];
    pipes_keep(t, cell.x);
    pipes_keep_cell(t, cell);
}

/* The host's own atomics, so that this is a test of them too. */
struct atomic_words {
    _Atomic uint32_t own[PIPES_THREADS], counters[PIPES_COUNTERS];
};

static void atomic_step(struct pipes_thread *t, struct pipes_cell cell, struct atomic_words *words)
{
    _Atomic uint32_t *own = &words->own[t->number];
    uint32_t found = cell.y >> 31 ? cell.x : cell.dense;
    float addend = pipes_addend(cell.x);
    pipes_keep(t, atomic_exchange(own, cell.x));
    atomic_compare_exchange_strong(own, &found, cell.y);
    pipes_keep(t, found);
    pipes_keep(t, atomic_fetch_add(own, cell.dense));
    found = *own;
    *own = pipes_keep(t, found) > cell.x ? found : cell.x;
    pipes_keep(t, atomic_fetch_or(own, cell.sparse));
    pipes_keep(t, atomic_exchange(own, pipes_float_bits(addend)));
    pipes_keep(t, atomic_exchange(own, pipes_float_bits(addend + pipes_addend(cell.y))));
    words->counters[t->number / 4 % PIPES_COUNTERS] += cell.y;
}

static void atomic_words(const struct pipes_args *args, unsigned count, uint32_t *words)
{
    struct atomic_words places[2] = {0};
    struct pipes_thread threads[PIPES_THREADS];
    for (unsigned i = 0; i < count; i++) {
        threads[i] = pipes_thread_start(args->seed, i);
        for (uint64_t left = (uint64_t)args->rounds * PIPES_BLOCK_STEPS; left; left--) {
            struct pipes_cell cell = pipes_draw_cell(&threads[i]);
            for (size_t place = 0; place < COUNT(places); place++)
                atomic_step(&threads[i], cell, &places[place]);
        }
    }
    for (unsigned i = 0; i < count; i++) {
        for (size_t place = 0; place < COUNT(places); place++) {
            pipes_keep(&threads[i], places[place].own[i]);
            pipes_keep(&threads[i], places[place].counters[i % PIPES_COUNTERS]);
        }
        words[i] = threads[i].sum;
    }
}

void pipes_block_words(const struct pipes_args *args, unsigned count, uint32_t *words)
{
    static receive_fn *const receive[PIPE_COUNT] = {
        [PIPE_GLOBAL] = receive_global,   [PIPE_WARP] = receive_warp,
        [PIPE_BARRIER] = receive_barrier, [PIPE_MATRIX] = receive_matrix,
        [PIPE_BULK] = receive_bulk,       [PIPE_CLUSTER] = receive_cluster,
    };
    if (args->kind == PIPE_ATOMIC) {
        atomic_words(args, count, words);
        return;
    }
    const unsigned drawing = args->kind == PIPE_CLUSTER ? PIPES_CLUSTER_THREADS : PIPES_THREADS;
    struct pipes_thread threads[PIPES_THREADS];
    struct pipes_cell cells[PIPES_THREADS];
    for (unsigned i = 0; i < drawing; i++)
        threads[i] = pipes_thread_start(args->seed, i);
    for (uint64_t left = (uint64_t)args->rounds * PIPES_BLOCK_STEPS; left; left--) {
        for (unsigned i = 0; i < drawing; i++)
            cells[i] = pipes_draw_cell(&threads[i]);
        for (unsigned i = 0; i < drawing; i++)
            receive[args->kind](&threads[i], cells);
    }
    for (unsigned i = 0; i < count; i++)
        words[i] = threads[i % drawing].sum;
}
