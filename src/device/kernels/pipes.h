/* Launches of the kernels that kernels/pipes.h describes, and the same work on the host. */
#pragma once

#include "device/device.h"
#include "kernels/pipes.h"

extern const char *const pipe_names[PIPE_COUNT + 1];

/* The others test bits only. */
static inline bool pipe_is_timed(enum pipe_kind kind)
{
    return kind < PIPE_FP64_EXTREMES;
}

static inline bool pipe_is_tensor(enum pipe_kind kind)
{
    return kind >= PIPE_FP64_TENSOR && pipe_is_timed(kind);
}

/* Whether the device has the unit of a pipe that is not a tensor pipe. */
bool pipes_has_unit(struct device *device, enum pipe_kind kind);

static inline unsigned pipes_columns(enum pipes_path path)
{
    return path == PIPES_WGMMA ? PIPES_WGMMA_COLUMNS : PIPES_MMA_COLUMNS;
}

/* How many of a report's words are written. */
unsigned pipes_words(const struct device_info *info, enum pipe_kind kind);

/* The value for pipes_args.shared_bytes. */
uint32_t pipes_shared_bytes(const struct device_info *info);

/* The operations, or for shared memory the bytes, of one round on one unit. A pipe that is not
 * timed counts only the operations that it is there to test. */
double pipes_round_work(const struct device_info *info, enum pipe_kind kind, enum pipes_path path);

/* One block on each of the device's units. `path` is the one expected, and only counts the work. A
 * host device has no tensor pipes. */
void pipes_enqueue(struct queue *queue, const struct pipes_args *args, enum pipes_path path,
                   struct err *e);

/* The first `count` words that a block leaves, computed by the calling thread. For PIPE_SFU they
 * are the host's, which are not a GPU's. Tensor pipes need `exact`, and at most
 * PIPES_EXACT_ROUNDS. */
void pipes_compute(const struct pipes_args *args, enum pipes_path path, unsigned count,
                   uint32_t *words);
