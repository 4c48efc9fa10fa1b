/* The three products of each linear layer, and the choice among the ways of doing them. */
#include "base/alloc.h"
#include "base/stats.h"
#include "engine/train/state.h"

#define WORTH_CHANGING 0.99 /* of the time of the library's first choice */
#define CHOICE_BITS 4

static const char *const names[LINEARS][DIRECTIONS] = {
    {"qkv.forward", "qkv.input", "qkv.weight"},
    {"projection.forward", "projection.input", "projection.weight"},
    {"in.forward", "in.input", "in.weight"},
    {"out.forward", "out.input", "out.weight"},
    {"head.forward", "head.input", "head.weight"},
};

/* The epilogue that does what finish_plain otherwise has to. */
static const enum gemm_epilogue fusions[LINEARS][DIRECTIONS] = {
    [LINEAR_QKV][TO_WEIGHT] = GEMM_SUM_B,
    [LINEAR_IN][FORWARD] = GEMM_BIAS_GELU,
    [LINEAR_OUT][TO_INPUT] = GEMM_DGELU_BIAS,
};

static struct gemm_problem problem_of(const struct trainer *t, enum linear linear,
                                      enum direction direction)
{
    int64_t w = t->width, inputs = linear == LINEAR_OUT ? 4 * w : w;
    int64_t outputs = (int64_t[LINEARS]){3 * w, w, 4 * w, w, t->request.shape.vocabulary}[linear];
    return (struct gemm_problem){
        .dtype = t->on_gpu ? DTYPE_BF16 : DTYPE_FP32,
        .m = direction == FORWARD ? outputs : inputs,
        .n = direction == TO_WEIGHT ? outputs : t->rows,
        .k = (int64_t[DIRECTIONS]){inputs, outputs, t->rows}[direction],
        .a_transposed = direction != FORWARD,
        .b_transposed = direction == TO_WEIGHT,
        .epilogue = direction == FORWARD && linear != LINEAR_HEAD ? GEMM_BIAS : GEMM_PLAIN,
    };
}

void products_plan(struct trainer *t, struct err *e)
{
    for (int i = 0; i < LINEARS * DIRECTIONS && !err_failed(e); i++) {
        enum linear linear = i / DIRECTIONS;
        enum direction direction = i % DIRECTIONS;
        struct trainer_product *p = &t->products[linear][direction];
        struct gemm_problem problem = problem_of(t, linear, direction);
        p->plain = gemm_plan_create(queue_device(t->queue), &problem, MOST_ALGORITHMS, e);
        problem.epilogue = fusions[linear][direction];
        p->own = problem.epilogue == GEMM_DGELU_BIAS && !t->request.mma_sync &&
                 train_has_sloped_product(queue_device(t->queue), t->rows, 4 * t->width);
        if (p->plain && !p->own && problem.epilogue != GEMM_PLAIN) /* which it may well lack */
            p->fused = gemm_plan_create(queue_device(t->queue), &problem, MOST_ALGORITHMS,
                                        &(struct err){0});
        p->candidates = p->own + (p->plain ? gemm_plan_algorithms(p->plain) : 0) +
                        (p->fused ? gemm_plan_algorithms(p->fused) : 0);
    }
}

const char *trainer_library(const struct trainer *t)
{
    return gemm_plan_library(t->products[0][0].plain);
}

static void finish_plain(struct trainer *t, enum gemm_epilogue fusion,
                         const struct gemm_operands *o, struct err *e)
{
    if (fusion == GEMM_PLAIN)
        return;
    announce(t, fusion == GEMM_SUM_B ? "bias gradient" : "gelu", e);
    struct train_slope_args slope = {o->d, o->aux, t->parts, t->rows, 4 * t->width, 0};
    if (fusion == GEMM_SUM_B)
        slope = (struct train_slope_args){(void *)o->b, NULL, t->parts, t->rows, 3 * t->width, 0};
    if (fusion == GEMM_BIAS_GELU)
        train_enqueue_gelu(
            t->queue, &(struct train_gelu_args){o->d, o->aux, (uint64_t)t->rows * 4 * t->width}, e);
    else
        train_enqueue_slope(t->queue, slope, o->bias, e);
}

static void enqueue_candidate(struct trainer *t, const struct trainer_product *p, int candidate,
                              enum gemm_epilogue fusion, const struct gemm_operands *operands,
                              struct err *e)
{
    int plain = gemm_plan_algorithms(p->plain);
    if (p->own && candidate == p->candidates - 1) {
        struct train_slope_args slope = {operands->d, operands->aux, t->parts,
                                         t->rows,     4 * t->width,  0};
        train_enqueue_sloped_product(t->queue, operands->a, operands->b, t->width, slope,
                                     operands->bias, e);
        return;
    }
    if (candidate >= plain) {
        queue_gemm_with(t->queue, p->fused, candidate - plain, operands, e);
        return;
    }
    struct gemm_operands product = *operands;
    product.d = fusion == GEMM_BIAS_GELU ? operands->aux : operands->d;
    queue_gemm_with(t->queue, p->plain, candidate, &product, e);
    finish_plain(t, fusion, operands, e);
}

/* No product writes over what it reads, so one can be repeated where it stands. The candidates take
 * turns, spread over the layers, so that a drifting clock touches all alike. */
static void try_candidates(struct trainer *t, struct trainer_product *p, enum gemm_epilogue fusion,
                           const struct gemm_operands *operands, struct err *e)
{
    int all = p->candidates * TRIALS, calls = (int)t->request.shape.layers;
    for (int left = CEIL_DIV(all, calls); left && p->tried < all; left--, p->tried++) {
        int candidate = p->tried % p->candidates, round = p->tried / p->candidates;
        queue_stamp(t->queue, t->marks[0], e);
        if (err_failed(e))
            return;
        enqueue_candidate(t, p, candidate, fusion, operands, e);
        bool refused = candidate > 0 && (e->status == ST_UNAVAILABLE || e->status == ST_SYSTEM);
        if (refused)
            err_clear(e);
        queue_stamp(t->queue, t->marks[1], e);
        p->trials_s[candidate][round] =
            refused ? INFINITY : stamp_elapsed_s(t->marks[0], t->marks[1], e);
    }
}

/* Backward, `bias` is a gradient: of the product's rows for a weight, and else of its columns.
 * GELU's input is left out: it comes from the same sums as the output, and is as large. */
static void add_checksum(struct trainer *t, enum linear linear, enum direction direction,
                         int64_t layer, const struct gemm_operands *o, struct err *e)
{
    struct gemm_problem problem = problem_of(t, linear, direction);
    int64_t biases = direction == FORWARD || !o->bias ? 0
                     : direction == TO_WEIGHT         ? problem.n
                                                      : problem.m;
    checksum_add(t,
                 (struct trainer_operation){.name = names[linear][direction],
                                            .layer = linear == LINEAR_HEAD ? -1 : layer},
                 OUTPUTS({o->d, (uint64_t)(problem.m * problem.n) * t->element},
                         {o->bias, (uint64_t)biases * t->element}),
                 e);
}

void product_enqueue(struct trainer *t, enum linear linear, enum direction direction, int64_t layer,
                     struct gemm_operands operands, struct err *e)
{
    struct trainer_product *p = &t->products[linear][direction];
    enum gemm_epilogue fusion = fusions[linear][direction];
    operands.alpha = 1;
    operands.beta = operands.c != NULL;
    /* The head's trials would take longer than all the others, for a twentieth of a step. */
    if (t->choosing == TRY_ALL && p->candidates > 1 && linear != LINEAR_HEAD)
        try_candidates(t, p, fusion, &operands, e);
    announce(t, names[linear][direction], e);
    enqueue_candidate(t, p, t->choosing == USE_CHOSEN ? p->chosen : 0, fusion, &operands, e);
    add_checksum(t, linear, direction, layer, &operands, e);
}

void products_choose(struct trainer *t)
{
    for (int i = 0; i < LINEARS * DIRECTIONS; i++) {
        struct trainer_product *p = &t->products[i / DIRECTIONS][i % DIRECTIONS];
        double best_s = WORTH_CHANGING * stats_median(p->trials_s[0], TRIALS);
        for (int candidate = 1; candidate < p->candidates; candidate++) {
            double seconds = stats_median(p->trials_s[candidate], TRIALS);
            if (seconds < best_s) {
                best_s = seconds;
                p->chosen = candidate;
            }
        }
    }
}

static uint64_t hash_text(uint64_t hash, const char *text)
{
    for (; *text; text++)
        hash = mix64(hash + (unsigned char)*text);
    return hash;
}

uint64_t trainer_kind(const struct trainer *t)
{
    const struct device_info *info = device_info(queue_device(t->queue));
    const char *const texts[] = {info->name, info->arch, trainer_library(t), ASSAY_VERSION};
    uint64_t kind = 2 * (uint64_t)info->units + t->request.mma_sync;
    for (size_t i = 0; i < COUNT(texts); i++)
        kind = hash_text(kind, texts[i]);
    for (int i = 0; i < LINEARS * DIRECTIONS; i++)
        kind = mix64(kind + (uint64_t)t->products[i / DIRECTIONS][i % DIRECTIONS].candidates);
    return kind;
}

uint64_t trainer_algorithms(const struct trainer *t)
{
    _Static_assert(2 * MOST_ALGORITHMS < 1 << CHOICE_BITS &&
                       LINEARS * DIRECTIONS * CHOICE_BITS <= 64,
                   "the choices fit in a word");
    uint64_t algorithms = 0;
    for (int i = 0; i < LINEARS * DIRECTIONS; i++)
        algorithms |= (uint64_t)t->products[i / DIRECTIONS][i % DIRECTIONS].chosen
                      << CHOICE_BITS * i;
    return algorithms;
}

void trainer_use_algorithms(struct trainer *t, uint64_t algorithms)
{
    for (int i = 0; i < LINEARS * DIRECTIONS; i++, algorithms >>= CHOICE_BITS) {
        struct trainer_product *p = &t->products[i / DIRECTIONS][i % DIRECTIONS];
        p->chosen = (int)(algorithms % (1 << CHOICE_BITS)) % p->candidates;
    }
}

json_object *trainer_choices(const struct trainer *t)
{
    json_object *choices = json_object_new_object();
    for (int i = 0; i < LINEARS * DIRECTIONS; i++) {
        const struct trainer_product *p = &t->products[i / DIRECTIONS][i % DIRECTIONS];
        json_object *choice = json_ensure_object(choices, names[i / DIRECTIONS][i % DIRECTIONS]);
        json_set_integer(choice, "chosen", p->chosen);
        for (int candidate = 0; p->tried && candidate < p->candidates; candidate++) {
            const char *plan = candidate < gemm_plan_algorithms(p->plain) ? "plain"
                               : p->own && candidate == p->candidates - 1 ? "own"
                                                                          : "fused";
            double us = round(1e6 * stats_median(p->trials_s[candidate], TRIALS));
            json_object_array_add(json_ensure_array(choice, plan),
                                  isfinite(us) ? json_number(us) : NULL);
        }
    }
    return choices;
}
