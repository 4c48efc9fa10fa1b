/* One rank's GPT, with its optimiser: bf16 with fp32 master weights on a GPU, fp32 on the host.
 *
 * Errors are sticky, as in device.h, and the device owns the buffers. With the same algorithms,
 * the same weights and batch give the same bits on every device of one model. */
#pragma once

#include "engine/collective/operation.h"
#include "engine/train/shape.h"

struct trainer;

struct trainer_request {
    struct gpt_shape shape;
    uint64_t seed;
    bool mma_sync; /* attention leaves wgmma unused */
    bool lockstep; /* every rank takes rank 0's batches */
    struct operation_caller
        peers; /* for the all-reduce; no communicator for a rank that is alone */
};

uint64_t trainer_bytes(const struct gpt_shape *shape, bool on_gpu);

/* ST_NO_MEMORY, saying what it needs, if it needs more than `room` bytes or than are free. */
struct trainer *trainer_create(struct device *device, const struct trainer_request *request,
                               uint64_t room, struct err *e);
void trainer_free(struct trainer *trainer); /* accepts NULL */

const char *trainer_library(const struct trainer *trainer);

/* Back to the first weights, and to step 0. */
void trainer_reset(struct trainer *trainer, struct err *e);

/* The gradients of rank 0's first batch, with no all-reduce, and by the library's first algorithms
 * unless `tuned`. Returns their hash. */
uint64_t trainer_probe(struct trainer *trainer, bool tuned, struct err *e);

/* A probe that also times the library's algorithms and fused epilogues where they stand in a step,
 * and keeps the fastest for each product. Once. */
uint64_t trainer_tune(struct trainer *trainer, struct err *e);

/* Trainers of one kind have the same model of device, library and candidates for each product.
 * With the same algorithms too, they get the same bits. */
uint64_t trainer_kind(const struct trainer *trainer);
uint64_t trainer_algorithms(const struct trainer *trainer);
void trainer_use_algorithms(struct trainer *trainer, uint64_t algorithms);

/* After a probe, runs the optimiser and resets. Every kernel has then been loaded: loading one can
 * wait for an all-reduce, which may be waiting for another rank of this process. */
void trainer_rehearse(struct trainer *trainer, struct err *e);

struct step_result {
    double loss; /* of this rank's batch */
    double seconds, forward_s;
};

/* Called as each step has `ended`, and on the way wherever a rank gets to without the others. So
 * when all wait in an all-reduce, the one that hangs has made the fewest calls. */
typedef void trainer_progress(void *state, bool ended, struct err *e);

/* Takes `count` steps back to back. All ranks call it together. `progress` may be NULL. */
void trainer_run(struct trainer *trainer, size_t count, struct step_result *out,
                 trainer_progress *progress, void *state, struct err *e);

uint64_t trainer_weights_hash(struct trainer *trainer, struct err *e);

/* A step's operations, in their order. Each is known once a step has been hashed. */
struct trainer_operation {
    const char *name;
    int64_t layer; /* -1 outside the layers */
    bool collective;
};

size_t trainer_operation_count(const struct trainer *trainer);
struct trainer_operation trainer_operation(const struct trainer *trainer, size_t index);

/* From now on, step s leaves in row s of `hashes` a hash of what each operation wrote. NULL ends
 * that. */
void trainer_hash_steps(struct trainer *trainer, uint64_t *hashes);

/* For comparing and profiling. */

enum trainer_array { TRAINER_WEIGHTS, TRAINER_GRADIENTS };

/* `out` gets gpt_parameters of them. */
void trainer_read(struct trainer *trainer, enum trainer_array array, float *out, struct err *e);

/* `observer` is called before each piece of work goes into the queue. `name` lasts. */
typedef void trainer_observer(void *state, struct queue *queue, const char *name, struct err *e);
void trainer_observe(struct trainer *trainer, trainer_observer *observer, void *state);

/* For each product, the microseconds of its `plain` and `fused` candidates, and which of them all
 * was `chosen`. The caller owns it. */
json_object *trainer_choices(const struct trainer *trainer);
