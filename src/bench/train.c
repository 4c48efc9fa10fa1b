/* A GPT, trained for some steps on every device at once. */
#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "bench/training/session.h"
#include "device/code.h"

#define USABLE_SHARE 0.9 /* of a GPU: the rest is for contexts and libraries */
#define SLOWEST_FLOPS 1e9
#define USUAL_STEP_S 10.0
#define USUAL_WARM_UP 3

struct options {
    struct ranked_options ranked;
    int size; /* 0 for auto, or else 1 + an enum gpt_size */
    struct gpt_shape changes;
    int64_t steps, warm_up, seed;
    bool lockstep, untuned, mma_sync;
};

static const struct opt options[] = {
    {BENCH_OPTION("size", OPT_CHOICE, size), .fallback = "auto",
     .choices = (const char *const[]){"auto", GPT_SIZE_NAMES, NULL},
     .help = "The model. auto is 1.3b, with less where that does not fit; tiny on the host"},
    {BENCH_OPTION("layers", OPT_INT, changes.layers), .min = 1, .max = 1024,
     .help = "In place of the size's"},
    {BENCH_OPTION("width", OPT_INT, changes.width), .min = 1, .max = 8192,
     .help = "In place of the size's; a multiple of 64"},
    {BENCH_OPTION("heads", OPT_INT, changes.heads), .min = 1, .max = 128,
     .help = "In place of the size's; each is 64 or 128 wide"},
    {BENCH_OPTION("vocabulary", OPT_INT, changes.vocabulary), .min = 1, .max = 1 << 20,
     .help = "In place of the size's; a multiple of 64"},
    {BENCH_OPTION("sequence", OPT_INT, changes.sequence), .min = 1, .max = 1 << 17,
     .help = "Tokens in a sequence; a multiple of 64"},
    {BENCH_OPTION("batch", OPT_INT, changes.batch), .min = 1, .max = 1 << 16,
     .help = "Sequences in a step, on each rank"},
    {BENCH_OPTION("steps", OPT_INT, steps), .fallback = "20", .min = SESSION_FEWEST_STEPS,
     .max = 50000, .effect = OPT_MORE_IS_HARDER, .help = "That are timed"},
    {BENCH_OPTION("warm-up", OPT_INT, warm_up), .min = 1, .max = 1000, .effect = OPT_NO_EFFECT,
     .help = "Steps before those (default: 3, but none for a lone rank, which its first check "
             "warms up)"},
    {BENCH_OPTION("lockstep", OPT_FLAG, lockstep), .effect = OPT_MORE_IS_HARDER,
     .help = "Give all ranks the same batches, and compare every operation of every step; a lone "
             "GPU replays its steps"},
    {BENCH_OPTION("seed", OPT_INT, seed), .fallback = "1",
     .help = "Of the first weights and the batches"},
    {BENCH_OPTION("untuned", OPT_FLAG, untuned),
     .help = "Keep to the library's first algorithms, so that every run gives the same bits"},
    {BENCH_OPTION("mma-sync", OPT_FLAG, mma_sync),
     .help = "Do attention with mma.sync on a GPU that has wgmma"},
    RANKED_OPTIONS_FROM(1, ""),
    {0},
};

static double started_s; /* when this process took up the job, by clock_now_s */

static bool is_sized(const struct options *o)
{
    return o->size || memcmp(&o->changes, &(struct gpt_shape){0}, sizeof o->changes) != 0;
}

static struct gpt_shape asked_shape(const struct options *o, bool on_gpus)
{
    int size = o->size ? o->size - 1 : on_gpus ? GPT_1B3 : GPT_TINY;
    return gpt_shape_with(gpt_sizes[size], &o->changes);
}

/* A smaller batch first, then a smaller model. It goes by the GPUs' size and not by what is free,
 * so that all nodes of one kind do the same. */
static struct gpt_shape shape_for_room(uint64_t room)
{
    for (int size = GPT_1B3; size > GPT_SMALL; size--)
        for (struct gpt_shape shape = gpt_sizes[size]; shape.batch > 1; shape.batch /= 2)
            if ((double)trainer_bytes(&shape, true) <= USABLE_SHARE * (double)room)
                return shape;
    return gpt_sizes[GPT_SMALL];
}

static void work(struct job *job, struct comm_group *comm, const void *values, struct err *e)
{
    const struct options *o = values;
    struct session_plan plan = {
        .shape = is_sized(o) || !comm->on_gpus ? asked_shape(o, comm->on_gpus)
                                               : shape_for_room(comm->room),
        .seed = (uint64_t)o->seed,
        .warm_up = o->warm_up || comm->size == 1 ? (size_t)o->warm_up : USUAL_WARM_UP,
        .steps = (size_t)o->steps,
        .tune = !o->untuned,
        .mma_sync = o->mma_sync,
        .lockstep = o->lockstep,
        .started_s = started_s};
    if (gpt_shape_check(&plan.shape, e) == ST_OK)
        session_train(job, comm, plan, e);
}

static const char *absent(const struct job *job)
{
    if (!job->chosen_count)
        return "no GPU";
    const char *backend = job->chosen[0]->backend;
    const char *no_blas = json_get_text(job->chosen[0]->json, "no_blas");
    if (job->optional && no_blas)
        return no_blas;
    return backend && strcmp(backend, "hip") == 0 ? "its kernels are for NVIDIA GPUs: use model"
                                                  : NULL;
}

static enum status run(struct job *job, const void *values, struct err *e)
{
    started_s = clock_now_s();
    if (absent(job))
        return err_set(e, ST_UNAVAILABLE, "%s", absent(job));
    code_expect_blas();
    return ranked_run(job, values, work, e);
}

/* With no size, the back end is not yet known: it is enough that one of them could do it. */
static enum status validate(const void *values, struct err *e)
{
    const struct options *o = values;
    struct gpt_shape on_gpus = asked_shape(o, true), on_host = asked_shape(o, false);
    if (gpt_shape_check(&on_host, &(struct err){0}) == ST_OK ||
        gpt_shape_check(&on_gpus, e) == ST_OK)
        return ST_OK;
    if (o->changes.heads && on_gpus.width != on_host.width)
        err_prefix(e,
                   "without --size or --width, the width is %" PRId64 " on GPUs and %" PRId64
                   " on the host",
                   on_gpus.width, on_host.width);
    return e->status;
}

/* The ranks watch each step themselves, so this can allow for the slowest host. */
static double duration_s(const void *values)
{
    const struct options *o = values;
    struct gpt_shape shape = asked_shape(o, false);
    double flops = gpt_flops_per_step(&shape);
    int64_t steps = (o->steps + MAX(o->warm_up, USUAL_WARM_UP)) * (o->lockstep ? 2 : 1);
    return ranked_patience_s(values) + (double)steps * MAX(USUAL_STEP_S, flops / SLOWEST_FLOPS);
}

const struct bench bench_train = {
    .name = "train",
    .summary = "Trains a GPT on all GPUs together, and compares their gradients and weights",
    .options = options,
    .options_size = sizeof(struct options),
    .target = BENCH_ON_NODE,
    .ranks_from_one = true,
    .validate = validate,
    .absent = absent,
    .duration_s = duration_s,
    .run = run,
};
