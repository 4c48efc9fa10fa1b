/* A hash of what each operation of a step wrote. */
#include "base/alloc.h"
#include "engine/train/state.h"

/* Forward and backward. */
#define IN_A_LAYER (7 + 11)
#define OUTSIDE_THE_LAYERS (4 + 4)
#define OF_THE_UPDATE 2

size_t trainer_operation_count(const struct trainer *t)
{
    return IN_A_LAYER * (size_t)t->request.shape.layers + OUTSIDE_THE_LAYERS +
           (t->request.peers.communicator != NULL) + OF_THE_UPDATE;
}

struct trainer_operation trainer_operation(const struct trainer *t, size_t index)
{
    return t->operations[index];
}

void trainer_hash_steps(struct trainer *t, uint64_t *hashes)
{
    t->step_hashes = hashes;
}

void checksum_add(struct trainer *t, struct trainer_operation operation,
                  const struct trainer_output outputs[TRAIN_CHECKSUM_SPANS], struct err *e)
{
    if (!t->step_hashes)
        return;
    size_t index = t->operations_done++;
    struct train_checksum_args args = {.sum = t->checksums + index};
    for (size_t i = 0; i < COUNT(args.spans); i++)
        args.spans[i] = (struct train_checksum_span){outputs[i].start, outputs[i].bytes / 16};
    t->operations[index] = operation;
    announce(t, "checksums", e);
    train_enqueue_checksum(t->queue, &args, e);
}
