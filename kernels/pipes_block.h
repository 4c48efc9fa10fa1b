/* The pipes in which a block's threads exchange values. In each step of a round every thread draws
 * a cell, and folds what reaches it of the others' cells. pipes_block_host.c says what that must
 * be.
 */
#pragma once

#include "kernels/pipes_values.h"
#include "kernels/tensor_map.h"

#define PIPES_BLOCK_STEPS 4
#define PIPES_GROUP 32 /* lanes that vote and shuffle together: a warp, or half a wavefront */

struct pipes_cell {
    uint32_t x, y, sparse, dense;
} __attribute__((aligned(PIPES_CELL_BYTES)));

SHARED_INLINE struct pipes_cell pipes_draw_cell(struct pipes_thread *t)
{
    uint32_t x = pipes_draw(t), y = pipes_draw(t), z = pipes_draw(t);
    struct pipes_cell cell = {x, y, x & y & z, x | y | z};
    return cell;
}

SHARED_INLINE void pipes_keep_cell(struct pipes_thread *t, struct pipes_cell cell)
{
    pipes_keep(t, cell.x);
    pipes_keep(t, cell.y);
    pipes_keep(t, cell.sparse);
    pipes_keep(t, cell.dense);
}

/* The thread whose cell a thread reads: another lane of another warp, for each `way` from 1 to 3.
 */
SHARED_INLINE unsigned pipes_other(unsigned thread, unsigned way)
{
    return thread ^ way * 37;
}

/* Atomics. Only those on a thread's own words return anything. Those that meet on a counter are
 * sums, whose order does not matter. */
#define PIPES_COUNTERS 32

/* Between 0.5 and 1: an atomic addition may flush subnormal numbers. */
SHARED_INLINE float pipes_addend(uint32_t bits)
{
    return pipes_float(pipes_funnel_shift(bits, 0x7e, 9));
}

/* Shuffles read the lane whose number differs in these bits, and the lane that is so much higher. A
 * matrix is read back with its rows exchanged likewise. */
#define PIPES_EXCHANGE_MASK 21
#define PIPES_SHIFT 3
#define PIPES_ROW_MASK 5

/* True in one lane of a group, on average, so that a vote goes both ways. */
SHARED_INLINE bool pipes_seldom(uint32_t bits)
{
    return bits < UINT32_MAX / PIPES_GROUP;
}

/* Bulk copies move a box of one cell a thread. The map shows all blocks' scratch as one matrix. */
#define PIPES_BOX_ROW_BYTES 128
#define PIPES_BOX_BYTES (PIPES_THREADS * PIPES_CELL_BYTES)

struct pipes_bulk_args {
    struct pipes_args common;
    struct tensor_map map;
};

/* A cluster is two blocks. Each sends the same cells, by the same instructions, to itself and to
 * its partner. The first half of a report has what a block got from itself, and so depends on no
 * other SM. The second has what it got from the partner. */
#define PIPES_CLUSTER_THREADS (PIPES_THREADS / 2)
