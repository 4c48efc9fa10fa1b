/* What the files of the trainer share. */
#pragma once

#include "device/kernels/train.h"
#include "engine/train/trainer.h"

enum linear { LINEAR_QKV, LINEAR_PROJECTION, LINEAR_IN, LINEAR_OUT, LINEAR_HEAD, LINEARS };
enum direction { FORWARD, TO_INPUT, TO_WEIGHT, DIRECTIONS };

#define MOST_ALGORITHMS 5 /* of each plan */
#define TRIALS 4          /* of each candidate */
#define SLOTS 3 /* the step being queued, the one running, and the end of the one before */

/* A product and the element-wise work that belongs to it. Its candidates are the algorithms of
 * `plain`, which a kernel of ours may follow, then those of `fused` or else a kernel of ours for
 * all of it. */
struct trainer_product {
    struct gemm_plan *plain, *fused;
    bool own;
    int candidates, chosen;
    int tried;
    double trials_s[2 * MOST_ALGORITHMS][TRIALS];
};

/* What forward keeps of a layer. Backward writes gradients over those that it has done with. */
struct trainer_layer {
    void *input, *normed1, *qkv, *attended, *middle, *normed2, *raised, *activated;
    struct train_moments *moments1, *moments2;
    float *levels;
};

struct trainer_slot {
    struct train_token *batch; /* pinned, as are the next two */
    float *loss;
    uint64_t *checksums;
    struct stamp *began, *forward_done, *backward_done, *ended;
};

enum trainer_tuning { USE_FIRST, USE_CHOSEN, TRY_ALL };

struct trainer {
    struct trainer_request request;
    struct queue *queue;
    bool on_gpu;
    uint32_t rows, width; /* tokens in a batch, and the model's width */
    size_t element;       /* bytes */
    uint64_t parameters;
    int64_t step;

    float *master, *first, *second;
    void *weights, *gradients;
    void *logits; /* they lie over the layers' gradients, which come later */
    struct trainer_layer *layers;
    void *output, *normed, *d_stream;
    struct train_moments *moments;
    struct train_token *batch;
    float *deltas, *parts, *square_parts, *losses, *loss, *squares;
    unsigned long long *hash;

    unsigned long long *checksums; /* of the step in hand, by operation */
    struct trainer_operation *operations;
    size_t operations_done;
    uint64_t *step_hashes; /* NULL unless steps are hashed */

    struct trainer_product products[LINEARS][DIRECTIONS];
    enum trainer_tuning choosing;
    struct trainer_slot slots[SLOTS];
    struct stamp *marks[2]; /* for tuning, and between the two queues */
    trainer_observer *observer;
    void *observer_state;
};

static inline void announce(const struct trainer *t, const char *name, struct err *e)
{
    if (t->observer)
        t->observer(t->observer_state, t->queue, name, e);
}

/* A tensor in `weights` or `gradients`. */
static inline void *tensor_in(const struct trainer *t, void *array, enum gpt_tensor tensor,
                              int64_t layer)
{
    return (char *)array + gpt_span_of(&t->request.shape, tensor, layer).first * t->element;
}

/* checksums.c. An operation ends with a note of what it wrote: up to three arrays, of which the
 * largest comes first. */
struct trainer_output {
    const void *start;
    uint64_t bytes;
};

#define OUTPUTS(...) ((const struct trainer_output[TRAIN_CHECKSUM_SPANS]){__VA_ARGS__})

void checksum_add(struct trainer *t, struct trainer_operation operation,
                  const struct trainer_output outputs[TRAIN_CHECKSUM_SPANS], struct err *e);

/* `widths` rows of the model's width. */
static inline struct trainer_output output_of(const struct trainer *t, const void *start,
                                              uint64_t widths)
{
    return (struct trainer_output){start, start ? widths * t->width * t->element : 0};
}

/* products.c */
void products_plan(struct trainer *t, struct err *e);
void products_choose(struct trainer *t);
void product_enqueue(struct trainer *t, enum linear linear, enum direction direction, int64_t layer,
                     struct gemm_operands operands, struct err *e);

/* passes.c. Forward leaves the mean loss. With `reduce`, backward starts to sum the gradients over
 * the ranks, and pass_await_sums makes later work wait for that. */
void pass_forward(struct trainer *t, struct err *e);
void pass_backward(struct trainer *t, bool reduce, struct err *e);
void pass_await_sums(struct trainer *t, struct err *e);
