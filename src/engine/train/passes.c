/* The model: forward to the loss, and backward to the gradients. */
#include "engine/train/state.h"

static const enum gpt_tensor weight_of[LINEARS] = {TENSOR_QKV, TENSOR_PROJECTION, TENSOR_IN,
                                                   TENSOR_OUT, TENSOR_TOKENS};

/* `operands` has all but the weight and its bias. */
static void linear_forward(struct trainer *t, enum linear linear, int64_t layer,
                           struct gemm_operands operands, struct err *e)
{
    operands.a = tensor_in(t, t->weights, weight_of[linear], layer);
    if (linear != LINEAR_HEAD)
        operands.bias = tensor_in(t, t->weights, weight_of[linear] + 1, layer);
    product_enqueue(t, linear, FORWARD, layer, operands, e);
}

/* The weight's gradient comes first, so `d_input` may be the input itself. Of the biases, only that
 * of QKV is done here: the others' gradients come with whatever makes `d_output`. */
static void linear_backward(struct trainer *t, enum linear linear, int64_t layer, const void *input,
                            const void *d_output, void *d_input, struct err *e)
{
    struct gemm_operands to_weight = {
        .a = input, .b = d_output, .d = tensor_in(t, t->gradients, weight_of[linear], layer)};
    struct gemm_operands to_input = {
        .a = tensor_in(t, t->weights, weight_of[linear], layer), .b = d_output, .d = d_input};
    if (linear == LINEAR_QKV)
        to_weight.bias = tensor_in(t, t->gradients, TENSOR_QKV_BIAS, layer);
    if (linear == LINEAR_OUT) {
        to_input.aux = t->layers[layer].raised;
        to_input.bias = tensor_in(t, t->gradients, TENSOR_IN_BIAS, layer);
    }
    product_enqueue(t, linear, TO_WEIGHT, layer, to_weight, e);
    product_enqueue(t, linear, TO_INPUT, layer, to_input, e);
}

/* One of the model's norms. Backward finds the gradient of `out` in its place. */
static struct train_norm_args norm_of(const struct trainer *t, enum gpt_tensor gains, int64_t layer)
{
    const struct trainer_layer *l = &t->layers[layer];
    const void *weights = tensor_in(t, t->weights, gains, layer);
    if (gains == TENSOR_NORM1)
        return (struct train_norm_args){l->normed1,  l->input, weights,
                                        l->moments1, t->rows,  t->width};
    if (gains == TENSOR_NORM2)
        return (struct train_norm_args){l->normed2,  l->middle, weights,
                                        l->moments2, t->rows,   t->width};
    return (struct train_norm_args){t->normed, t->output, weights, t->moments, t->rows, t->width};
}

static struct trainer_operation norm_operation(enum gpt_tensor gains, int64_t layer, bool backward)
{
    static const char *const names[][2] = {{"norm1.forward", "norm1.backward"},
                                           {"norm2.forward", "norm2.backward"},
                                           {"last_norm.forward", "last_norm.backward"}};
    int norm = gains == TENSOR_NORM1 ? 0 : gains == TENSOR_NORM2 ? 1 : 2;
    return (struct trainer_operation){.name = names[norm][backward],
                                      .layer = gains == TENSOR_LAST_NORM ? -1 : layer};
}

static void norm_forward(struct trainer *t, enum gpt_tensor gains, int64_t layer, struct err *e)
{
    struct train_norm_args args = norm_of(t, gains, layer);
    announce(t, "norm", e);
    train_enqueue_norm(t->queue, &args, e);
    checksum_add(
        t, norm_operation(gains, layer, false),
        OUTPUTS(output_of(t, args.out, t->rows), {args.moments, t->rows * sizeof *args.moments}),
        e);
}

static void norm_backward(struct trainer *t, enum gpt_tensor gains, int64_t layer,
                          void *d_bias_before, struct err *e)
{
    struct train_norm_args norm = norm_of(t, gains, layer);
    void *d_weights = tensor_in(t, t->gradients, gains, layer);
    announce(t, "norm backward", e);
    train_enqueue_norm_backward(
        t->queue,
        (struct train_norm_backward_args){.stream = t->d_stream,
                                          .d_out = norm.out,
                                          .in = norm.in,
                                          .weights = norm.weights,
                                          .moments = norm.moments,
                                          .parts = t->parts,
                                          .rows = t->rows,
                                          .width = t->width,
                                          .adds = gains != TENSOR_LAST_NORM},
        d_weights, d_bias_before, e);
    checksum_add(t, norm_operation(gains, layer, true),
                 OUTPUTS(output_of(t, t->d_stream, t->rows), output_of(t, d_weights, 2),
                         output_of(t, d_bias_before, 1)),
                 e);
}

static void attend(struct trainer *t, enum attention_pass pass, int64_t layer, struct err *e)
{
    const struct trainer_layer *l = &t->layers[layer];
    static const char *const names[] = {"attention", "attention to queries", "attention to keys"};
    const struct gpt_shape *shape = &t->request.shape;
    struct attention_args args = {.out = l->attended,
                                  .d_qkv = l->activated,
                                  .qkv = l->qkv,
                                  .d_out = l->normed2,
                                  .levels = l->levels,
                                  .deltas = t->deltas,
                                  .batch = (uint32_t)shape->batch,
                                  .heads = (uint32_t)shape->heads,
                                  .sequence = (uint32_t)shape->sequence,
                                  .head = (uint32_t)(shape->width / shape->heads)};
    announce(t, names[pass], e);
    attention_enqueue(t->queue, pass, &args, t->request.mma_sync, e);
    uint64_t level_bytes = (uint64_t)shape->heads * t->rows * sizeof *l->levels;
    if (pass == ATTENTION_FORWARD)
        checksum_add(t, (struct trainer_operation){.name = "attention.forward", .layer = layer},
                     OUTPUTS(output_of(t, args.out, t->rows), {l->levels, level_bytes}), e);
    if (pass == ATTENTION_KEYS)
        checksum_add(t, (struct trainer_operation){.name = "attention.backward", .layer = layer},
                     OUTPUTS(output_of(t, args.d_qkv, 3 * (uint64_t)t->rows)), e);
}

static struct train_embed_args embedding(const struct trainer *t, void *stream, void *array)
{
    return (struct train_embed_args){.stream = stream,
                                     .tokens = tensor_in(t, array, TENSOR_TOKENS, 0),
                                     .positions = tensor_in(t, array, TENSOR_POSITIONS, 0),
                                     .batch = t->batch,
                                     .rows = t->rows,
                                     .sequence = (uint32_t)t->request.shape.sequence,
                                     .width = t->width};
}

/* The products add the residual stream themselves. */
static void layer_forward(struct trainer *t, int64_t i, struct err *e)
{
    const struct trainer_layer *l = &t->layers[i];
    void *output = i + 1 < t->request.shape.layers ? l[1].input : t->output;
    norm_forward(t, TENSOR_NORM1, i, e);
    linear_forward(t, LINEAR_QKV, i, (struct gemm_operands){.b = l->normed1, .d = l->qkv}, e);
    attend(t, ATTENTION_FORWARD, i, e);
    linear_forward(t, LINEAR_PROJECTION, i,
                   (struct gemm_operands){.b = l->attended, .c = l->input, .d = l->middle}, e);
    norm_forward(t, TENSOR_NORM2, i, e);
    linear_forward(t, LINEAR_IN, i,
                   (struct gemm_operands){.b = l->normed2, .aux = l->raised, .d = l->activated}, e);
    linear_forward(t, LINEAR_OUT, i,
                   (struct gemm_operands){.b = l->activated, .c = l->middle, .d = output}, e);
}

void pass_forward(struct trainer *t, struct err *e)
{
    struct train_embed_args embed = embedding(t, t->layers[0].input, t->weights);
    announce(t, "embedding", e);
    train_enqueue_embed(t->queue, &embed, e);
    checksum_add(t, (struct trainer_operation){.name = "embedding.forward", .layer = -1},
                 OUTPUTS(output_of(t, embed.stream, t->rows)), e);
    for (int64_t i = 0; i < t->request.shape.layers; i++)
        layer_forward(t, i, e);
    norm_forward(t, TENSOR_LAST_NORM, 0, e);
    linear_forward(t, LINEAR_HEAD, 0, (struct gemm_operands){.b = t->normed, .d = t->logits}, e);
    announce(t, "loss", e);
    train_enqueue_loss(t->queue,
                       &(struct train_loss_args){t->logits, t->losses, t->batch, t->rows,
                                                 (uint32_t)t->request.shape.vocabulary},
                       e);
    train_enqueue_total(
        t->queue, &(struct train_total_args){t->loss, t->losses, t->rows, 1 / (float)t->rows}, e);
    checksum_add(t, (struct trainer_operation){.name = "loss", .layer = -1},
                 OUTPUTS({t->logits, (uint64_t)t->request.shape.vocabulary * t->rows * t->element},
                         {t->losses, t->rows * sizeof *t->losses}),
                 e);
}

static void *d_last_bias(const struct trainer *t, int64_t layer)
{
    return layer < 0 ? NULL : tensor_in(t, t->gradients, TENSOR_OUT_BIAS, layer);
}

static void layer_backward(struct trainer *t, int64_t i, struct err *e)
{
    const struct trainer_layer *l = &t->layers[i];
    linear_backward(t, LINEAR_OUT, i, l->activated, t->d_stream, l->activated, e);
    linear_backward(t, LINEAR_IN, i, l->normed2, l->activated, l->normed2, e);
    norm_backward(t, TENSOR_NORM2, i, tensor_in(t, t->gradients, TENSOR_PROJECTION_BIAS, i), e);
    linear_backward(t, LINEAR_PROJECTION, i, l->attended, t->d_stream, l->normed2, e);
    attend(t, ATTENTION_QUERIES, i, e);
    attend(t, ATTENTION_KEYS, i, e);
    linear_backward(t, LINEAR_QKV, i, l->normed1, l->activated, l->normed1, e);
    norm_backward(t, TENSOR_NORM1, i, d_last_bias(t, i - 1), e);
}

/* In the peers' queue, beside the rest of backward. */
static void sum_over_ranks(struct trainer *t, uint64_t first, uint64_t end, struct err *e)
{
    const struct operation_caller *peers = &t->request.peers;
    void *gradients = (char *)t->gradients + first * t->element;
    queue_stamp(t->queue, t->marks[0], e);
    queue_after(peers->queue, t->marks[0], e);
    if (!err_failed(e))
        peers->transport->call(
            peers->communicator, peers->queue,
            &(struct transport_call){.receive = gradients,
                                     .send = gradients,
                                     .kind = CALL_ALL_REDUCE,
                                     .count = end - first,
                                     .type = t->on_gpu ? ELEMENT_BFLOAT16 : ELEMENT_FLOAT,
                                     .reduction = REDUCTION_SUM},
            e);
}

void pass_backward(struct trainer *t, bool reduce, struct err *e)
{
    const struct gpt_shape *shape = &t->request.shape;
    linear_backward(t, LINEAR_HEAD, 0, t->normed, t->logits, t->normed, e);
    norm_backward(t, TENSOR_LAST_NORM, 0, d_last_bias(t, shape->layers - 1), e);
    uint64_t end = t->parameters;
    for (int64_t i = shape->layers - 1; i >= 0; i--) {
        uint64_t first = gpt_span_of(shape, TENSOR_NORM1, i).first;
        layer_backward(t, i, e);
        if (reduce)
            sum_over_ranks(t, first, end, e);
        end = first;
    }
    struct train_embed_args embed = embedding(t, t->d_stream, t->gradients);
    announce(t, "embedding", e);
    train_enqueue_embed_backward(t->queue, &embed, e);
    checksum_add(t, (struct trainer_operation){.name = "embedding.backward", .layer = -1},
                 OUTPUTS({t->gradients, end * t->element}), e);
    if (reduce)
        sum_over_ranks(t, 0, end, e);
}

void pass_await_sums(struct trainer *t, struct err *e)
{
    queue_stamp(t->request.peers.queue, t->marks[1], e);
    queue_after(t->queue, t->marks[1], e);
    checksum_add(t, (struct trainer_operation){"all-reduce", .layer = -1, .collective = true},
                 OUTPUTS({t->gradients, t->parameters * t->element}), e);
}
