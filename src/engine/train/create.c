/* A trainer's memory, which is one allocation. */
#include "base/alloc.h"
#include "base/units.h"
#include "engine/train/state.h"

#define ALIGNMENT 256

/* With no base it only counts. */
struct arena {
    char *base;
    uint64_t used;
};

static void *take(struct arena *arena, uint64_t count, size_t size)
{
    uint64_t at = arena->used;
    arena->used += CEIL_DIV(count * size, ALIGNMENT) * ALIGNMENT;
    return arena->base ? arena->base + at : NULL;
}

static struct trainer_layer take_layer(struct arena *arena, const struct trainer *t)
{
    uint64_t stream = (uint64_t)t->rows * t->width;
    struct trainer_layer layer;
    layer.input = take(arena, stream, t->element);
    layer.normed1 = take(arena, stream, t->element);
    layer.qkv = take(arena, 3 * stream, t->element);
    layer.attended = take(arena, stream, t->element);
    layer.middle = take(arena, stream, t->element);
    layer.normed2 = take(arena, stream, t->element);
    layer.raised = take(arena, 4 * stream, t->element);
    layer.activated = take(arena, 4 * stream, t->element);
    layer.moments1 = take(arena, t->rows, sizeof *layer.moments1);
    layer.moments2 = take(arena, t->rows, sizeof *layer.moments2);
    layer.levels = take(arena, (uint64_t)t->request.shape.heads * t->rows, sizeof(float));
    return layer;
}

static uint64_t lay_out(struct trainer *t, void *base)
{
    const struct gpt_shape *shape = &t->request.shape;
    struct arena arena = {base, 0};
    uint64_t stream = (uint64_t)t->rows * t->width;
    t->master = take(&arena, t->parameters, sizeof(float));
    t->first = take(&arena, t->parameters, sizeof(float));
    t->second = take(&arena, t->parameters, sizeof(float));
    t->weights = t->on_gpu ? take(&arena, t->parameters, t->element) : t->master;

    uint64_t embeddings = gpt_span_of(shape, TENSOR_NORM1, 0).first;
    t->gradients = take(&arena, embeddings, t->element);
    t->logits = take(&arena, MAX(t->parameters - embeddings, (uint64_t)shape->vocabulary * t->rows),
                     t->element);

    for (int64_t i = 0; i < shape->layers; i++) {
        struct trainer_layer layer = take_layer(&arena, t);
        if (base)
            t->layers[i] = layer;
    }
    t->output = take(&arena, stream, t->element);
    t->normed = take(&arena, stream, t->element);
    t->d_stream = take(&arena, stream, t->element);
    t->moments = take(&arena, t->rows, sizeof *t->moments);
    t->batch = take(&arena, t->rows, sizeof *t->batch);
    t->deltas = take(&arena, (uint64_t)shape->heads * t->rows, sizeof(float));
    t->parts = take(&arena, train_parts_count(t->rows, t->width), sizeof(float));
    t->square_parts = take(&arena, TRAIN_SQUARE_PARTS, sizeof(float));
    t->losses = take(&arena, t->rows, sizeof(float));
    t->loss = take(&arena, 1, sizeof(float));
    t->squares = take(&arena, 1, sizeof(float));
    t->hash = take(&arena, 1, sizeof *t->hash);
    return arena.used;
}

static void describe(struct trainer *t, const struct trainer_request *request, bool on_gpu)
{
    t->request = *request;
    t->on_gpu = on_gpu;
    t->rows = (uint32_t)(request->shape.batch * request->shape.sequence);
    t->width = (uint32_t)request->shape.width;
    t->element = dtype_bytes(on_gpu ? DTYPE_BF16 : DTYPE_FP32);
    t->parameters = gpt_parameters(&request->shape);
}

uint64_t trainer_bytes(const struct gpt_shape *shape, bool on_gpu)
{
    struct trainer t = {0};
    describe(&t, &(struct trainer_request){.shape = *shape}, on_gpu);
    return lay_out(&t, NULL);
}

static void make_slots(struct trainer *t, struct device *device, struct err *e)
{
    size_t checksum_bytes = trainer_operation_count(t) * sizeof *t->checksums;
    t->checksums = device_alloc(device, MEMORY_DEVICE, checksum_bytes, e);
    for (struct trainer_slot *slot = t->slots; slot < t->slots + SLOTS; slot++) {
        slot->batch = device_alloc(device, MEMORY_PINNED, t->rows * sizeof *slot->batch, e);
        slot->loss = device_alloc(device, MEMORY_PINNED, sizeof *slot->loss, e);
        slot->checksums = device_alloc(device, MEMORY_PINNED, checksum_bytes, e);
        slot->began = stamp_create(device, e);
        slot->forward_done = stamp_create(device, e);
        slot->backward_done = stamp_create(device, e);
        slot->ended = stamp_create(device, e);
    }
    for (size_t i = 0; i < COUNT(t->marks); i++)
        t->marks[i] = stamp_create(device, e);
}

struct trainer *trainer_create(struct device *device, const struct trainer_request *request,
                               uint64_t room, struct err *e)
{
    uint64_t available = device_free_bytes(device, e);
    if (err_failed(e))
        return NULL;
    struct trainer *t = xcalloc(1, sizeof *t);
    describe(t, request, device_info(device)->is_gpu);
    uint64_t needed = lay_out(t, NULL);
    if (needed > MIN(room, available))
        err_set(e, ST_NO_MEMORY,
                "a model of %s M parameters needs %s with this batch, and there is room for %s: "
                "choose a smaller --size or --batch",
                format_figure((double)t->parameters / 1e6).text, format_bytes(needed).text,
                format_bytes(MIN(room, available)).text);
    t->queue = queue_create(device, e);
    t->layers = xcalloc((size_t)request->shape.layers, sizeof *t->layers);
    t->operations = xcalloc(trainer_operation_count(t), sizeof *t->operations);
    lay_out(t, device_alloc(device, MEMORY_DEVICE, needed, e));
    make_slots(t, device, e);
    products_plan(t, e);
    trainer_reset(t, e);
    if (!err_failed(e))
        return t;
    trainer_free(t);
    return NULL;
}

void trainer_free(struct trainer *t)
{
    if (!t)
        return;
    free(t->layers);
    free(t->operations);
    free(t);
}
