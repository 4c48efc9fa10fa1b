/* Steps: a batch, the two passes and the update. */
#include "engine/train/batch.h"
#include "engine/train/state.h"
#include "kernels/matrix.h"

#define DEVIATION 0.02f
#define RATE_BY_WIDTH 0.25
#define RISING_STEPS 10.0 /* in which the rate grows to its full size */

static void initialise(struct trainer *t, enum gpt_tensor tensor, int64_t layer, struct err *e)
{
    /* What adds to the residual stream starts smaller, so that depth does not make it grow. */
    float smaller = DEVIATION / sqrtf(2 * (float)t->request.shape.layers);
    const float deviations[TENSOR_KINDS] = {
        [TENSOR_TOKENS] = DEVIATION, [TENSOR_POSITIONS] = DEVIATION, [TENSOR_QKV] = DEVIATION,
        [TENSOR_IN] = DEVIATION,     [TENSOR_PROJECTION] = smaller,  [TENSOR_OUT] = smaller};
    bool is_gain = tensor == TENSOR_NORM1 || tensor == TENSOR_NORM2 || tensor == TENSOR_LAST_NORM;
    struct gpt_span span = gpt_span_of(&t->request.shape, tensor, layer);
    train_enqueue_init(t->queue,
                       &(struct train_init_args){.master = t->master,
                                                 .weights = t->weights,
                                                 .first = span.first,
                                                 .count = span.count,
                                                 .seed = t->request.seed,
                                                 .mean = is_gain,
                                                 .deviation = deviations[tensor]},
                       e);
}

void trainer_reset(struct trainer *t, struct err *e)
{
    if (err_failed(e))
        return;
    for (enum gpt_tensor tensor = 0; tensor < TENSOR_KINDS; tensor++) {
        bool repeats = tensor >= TENSOR_NORM1 && tensor <= TENSOR_OUT_BIAS;
        for (int64_t layer = 0; layer < (repeats ? t->request.shape.layers : 1); layer++)
            initialise(t, tensor, layer, e);
    }
    queue_set(t->queue, t->first, 0, t->parameters * sizeof(float), e);
    queue_set(t->queue, t->second, 0, t->parameters * sizeof(float), e);
    t->step = 0;
}

static void load_batch(struct trainer *t, struct trainer_slot *slot, int rank, int64_t step,
                       struct err *e)
{
    batch_make(&t->request.shape, t->request.seed, rank, step, slot->batch);
    queue_copy(t->queue, t->batch, slot->batch, t->rows * sizeof *t->batch, e);
}

static void update(struct trainer *t, struct err *e)
{
    const struct communicator *peers = t->request.peers.communicator;
    float share = 1 / (float)(peers ? peers->size : 1);
    double steps = (double)++t->step;
    announce(t, "clipping", e);
    train_enqueue_squares(
        t->queue, &(struct train_squares_args){t->square_parts, t->gradients, t->parameters}, e);
    train_enqueue_total(
        t->queue,
        &(struct train_total_args){t->squares, t->square_parts, TRAIN_SQUARE_PARTS, share * share},
        e);
    checksum_add(t, (struct trainer_operation){.name = "clipping", .layer = -1},
                 OUTPUTS({t->square_parts, TRAIN_SQUARE_PARTS * sizeof *t->square_parts}), e);
    struct train_adam_args adam = {
        .master = t->master,
        .first = t->first,
        .second = t->second,
        .weights = t->weights,
        .gradients = t->gradients,
        .squares = t->squares,
        .count = t->parameters,
        .share = share,
        .rate = (float)(RATE_BY_WIDTH / t->width * fmin(1, steps / RISING_STEPS)),
        .first_correction = (float)(1 / (1 - pow(TRAIN_BETA1, steps))),
        .second_correction = (float)(1 / (1 - pow(TRAIN_BETA2, steps))),
        .checksum = t->step_hashes ? t->checksums + t->operations_done : NULL};
    announce(t, "adam", e);
    train_enqueue_adam(t->queue, &adam, e);
    checksum_add(t, (struct trainer_operation){.name = "adam", .layer = -1},
                 OUTPUTS({t->weights, t->parameters * t->element}), e);
}

static uint64_t hash_of(struct trainer *t, const void *array, size_t element, struct err *e)
{
    uint64_t hash = 0;
    queue_set(t->queue, t->hash, 0, sizeof *t->hash, e);
    train_enqueue_hash(
        t->queue, &(struct train_hash_args){t->hash, array, t->parameters * element / sizeof hash},
        e);
    queue_read(t->queue, &hash, t->hash, sizeof hash, e);
    return hash;
}

uint64_t trainer_weights_hash(struct trainer *t, struct err *e)
{
    return err_failed(e) ? 0 : hash_of(t, t->master, sizeof(float), e);
}

static void pass_alone(struct trainer *t, enum trainer_tuning choosing, struct err *e)
{
    t->choosing = choosing;
    t->operations_done = 0;
    load_batch(t, t->slots, 0, 0, e);
    pass_forward(t, e);
    pass_backward(t, false, e);
}

uint64_t trainer_probe(struct trainer *t, bool tuned, struct err *e)
{
    if (err_failed(e))
        return 0;
    pass_alone(t, tuned ? USE_CHOSEN : USE_FIRST, e);
    return hash_of(t, t->gradients, t->element, e);
}

uint64_t trainer_tune(struct trainer *t, struct err *e)
{
    if (err_failed(e))
        return 0;
    pass_alone(t, TRY_ALL, e);
    uint64_t hash = hash_of(t, t->gradients, t->element, e);
    if (!err_failed(e))
        products_choose(t);
    return hash;
}

void trainer_rehearse(struct trainer *t, struct err *e)
{
    if (err_failed(e))
        return;
    t->operations_done = 0;
    update(t, e);
    trainer_reset(t, e);
    queue_wait(t->queue, e);
}

struct listener {
    trainer_progress *progress;
    void *state;
};

static void tell(struct listener listener, bool ended, struct err *e)
{
    if (listener.progress && !err_failed(e))
        listener.progress(listener.state, ended, e);
}

static void enqueue_step(struct trainer *t, struct trainer_slot *slot, struct listener listener,
                         struct err *e)
{
    const struct communicator *peers = t->request.peers.communicator;
    size_t checksum_bytes = trainer_operation_count(t) * sizeof *t->checksums;
    load_batch(t, slot, peers && !t->request.lockstep ? peers->rank : 0, t->step, e);
    t->operations_done = 0;
    if (t->step_hashes)
        queue_set(t->queue, t->checksums, 0, checksum_bytes, e);
    queue_stamp(t->queue, slot->began, e);
    pass_forward(t, e);
    queue_stamp(t->queue, slot->forward_done, e);
    tell(listener, false, e); /* a queue of the host has done it by now */
    pass_backward(t, peers != NULL, e);
    queue_stamp(t->queue, slot->backward_done, e);
    if (peers)
        pass_await_sums(t, e);
    update(t, e);
    queue_copy(t->queue, slot->loss, t->loss, sizeof *slot->loss, e);
    if (t->step_hashes)
        queue_copy(t->queue, slot->checksums, t->checksums, checksum_bytes, e);
    queue_stamp(t->queue, slot->ended, e);
}

/* A step lasts from the end of the one before, so no time goes uncounted. The next is queued while
 * this one's backward runs. */
void trainer_run(struct trainer *t, size_t count, struct step_result *out,
                 trainer_progress *progress, void *state, struct err *e)
{
    if (err_failed(e) || count == 0)
        return;
    const struct operation_caller *peers = &t->request.peers;
    struct listener listener = {progress, state};
    size_t operations = trainer_operation_count(t), first = (size_t)t->step;
    t->choosing = USE_CHOSEN;
    queue_stamp(t->queue, t->slots[SLOTS - 1].ended, e);
    enqueue_step(t, t->slots, listener, e);
    for (size_t i = 0; i < count && !err_failed(e); i++) {
        const struct trainer_slot *slot = &t->slots[i % SLOTS];
        out[i].forward_s = stamp_elapsed_s(slot->began, slot->forward_done, e);
        tell(listener, false, e);
        if (i + 1 < count)
            enqueue_step(t, &t->slots[(i + 1) % SLOTS], listener, e);
        stamp_elapsed_s(slot->began, slot->backward_done, e);
        tell(listener, false, e);
        out[i].seconds = stamp_elapsed_s(t->slots[(i + SLOTS - 1) % SLOTS].ended, slot->ended, e);
        if (peers->communicator && !err_failed(e))
            peers->transport->poll(peers->communicator, e);
        out[i].loss = err_failed(e) ? NAN : *slot->loss;
        if (t->step_hashes && !err_failed(e))
            memcpy(t->step_hashes + (first + i) * operations, slot->checksums,
                   operations * sizeof *slot->checksums);
        tell(listener, true, e);
    }
}

void trainer_read(struct trainer *t, enum trainer_array array, float *out, struct err *e)
{
    if (err_failed(e))
        return;
    size_t element = array == TRAINER_WEIGHTS ? sizeof(float) : t->element;
    queue_read(t->queue, out, array == TRAINER_WEIGHTS ? t->master : t->gradients,
               t->parameters * element, e);
    for (uint64_t i = t->parameters; element < sizeof(float) && i--;) {
        uint16_t bits;
        memcpy(&bits, (char *)out + i * sizeof bits, sizeof bits);
        out[i] = bits_float((uint32_t)bits << 16);
    }
}

void trainer_observe(struct trainer *t, trainer_observer *observer, void *state)
{
    t->observer = observer;
    t->observer_state = state;
}
