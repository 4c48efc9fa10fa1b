#include "engine/contest/contest.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/stats.h"
#include "engine/gemm/work.h"
#include "kernels/shared.h"

enum { FEWEST_ROUNDS = 5, USUAL_ROUNDS = 40, MOST_ROUNDS = 500, MOST_HOST_ROUNDS = 50 };
#define FINAL_S 0.6  /* after which the fewest rounds do */
#define SHORT_S 1e-3 /* a kernel in whose time the fetching of its code shows */
#define STEADY 0.002 /* a time's standard error, as a share of it */
#define ABOVE_PEAK 1.005

const char *const provider_names[] = {"cublaslt", "cublaslt-tuned", "cutlass",
                                      "triton",   "host",           NULL};

static provider_enter *const enter_for[PROVIDER_COUNT] = {
    library_enter_first, library_enter_all, cutlass_enter, triton_enter, library_enter_first};

/* Tuning: after so many rounds, only kernels this close to their provider's best go on. A heat
 * that has had two rounds ends early after HEAT_S. */
#define HEAT_S 0.2
static const struct {
    int rounds;
    double within;
} heats[] = {{3, 1.25}, {4, 1.06}, {10, 1.03}, {24, 1}};

struct runner {
    const struct kernel *kernel;
    bool out;
    double latest, seconds[MOST_ROUNDS];
    size_t count;
};

struct side {
    enum provider provider;
    struct entry entry;
    struct runner *runners;
    size_t left; /* of them that are not out */
    int wrong, barred;
    struct err why; /* the gravest reason why a kernel dropped out */
};

struct meet {
    const struct contest *contest;
    struct arena arena;
    struct side sides[PROVIDER_COUNT];
    size_t count;
    const struct runner *last; /* to run */
    uint64_t draws;
};

struct kernel *entry_add(struct entry *entry, const char *name, arena_product *product,
                         const void *state, size_t size)
{
    struct kernel *kernel = APPEND(entry->kernels, entry->count);
    snprintf(kernel->name, sizeof kernel->name, "%s", name);
    kernel->product = product;
    kernel->state = memcpy(xcalloc(1, size), state, size);
    return kernel;
}

/* "cutlass on bf16 RC VECTOR": the shapes for which a provider enters the same code. */
static char *family_name(const struct meet *meet, const struct side *side)
{
    struct shape_text shape = shape_describe(&meet->arena.shape);
    bool own = side->provider == PROVIDER_CUTLASS || side->provider == PROVIDER_TRITON;
    return xformat("%s on %s", provider_names[side->provider],
                   own ? strchr(shape.text, ' ') + 1 : shape.text);
}

static void drop(struct side *side, struct runner *runner, const struct err *why)
{
    runner->out = true;
    side->left--;
    if (why && why->status > side->why.status) {
        side->why = *why;
        err_prefix(&side->why, "%s", runner->kernel->name);
    }
}

static void run_once(struct meet *meet, struct side *side, struct runner *runner, bool first,
                     struct err *e)
{
    if (runner->out || err_failed(e))
        return;
    const struct contest *contest = meet->contest;
    char *family = family_name(meet, side), *name = xformat("%s: %s", family, runner->kernel->name);
    const char *bar = json_get_text(contest->barred, name);
    bar = bar ? bar : json_get_text(contest->barred, family);
    struct err why = {0};
    if (bar) {
        side->barred++;
        err_set(&why, ST_DEVICE, "%s", bar);
    } else {
        contest->announce(contest->state, name);
        meet->last = runner;
        runner->latest =
            arena_run(&meet->arena, runner->kernel->product, runner->kernel->state, first, &why);
        if (why.status == ST_DEVICE)
            *e = why;
        else if (err_failed(&why))
            queue_wait(contest->queue, e); /* a refused launch may be the sign of a fault */
    }
    side->wrong += why.status == ST_WRONG_DATA;
    if (err_failed(&why))
        drop(side, runner, &why);
    free(name);
    free(family);
}

/* Emptying the data cache leaves code in the GPU's instruction caches, which is worth half a
 * microsecond. So that all have it, a short kernel is timed only straight after itself. */
static void take_turn(struct meet *meet, struct side *side, struct runner *runner, struct err *e)
{
    if (meet->arena.info->is_gpu && meet->last != runner &&
        (!runner->count || runner->latest < SHORT_S))
        run_once(meet, side, runner, false, e);
    run_once(meet, side, runner, false, e);
    if (!runner->out && !err_failed(e))
        runner->seconds[runner->count++] = runner->latest;
}

/* Every kernel that is still in has a turn. The order is drawn anew, because every few launches one
 * takes most of a microsecond longer, and a fixed order can give all of those to one kernel. */
static void run_round(struct meet *meet, bool tuning, struct err *e)
{
    struct turn {
        struct side *side;
        struct runner *runner;
    } *turns = NULL;
    size_t count = 0;
    if (arena_move(&meet->arena))
        meet->last = NULL;
    for (struct side *side = meet->sides; side < meet->sides + meet->count; side++)
        for (size_t i = 0; i < side->entry.count; i++)
            if (!side->runners[i].out && (!tuning || side->left > 1))
                *APPEND(turns, count) = (struct turn){side, &side->runners[i]};
    while (count) {
        struct turn *drawn = &turns[mix64(++meet->draws) % count];
        take_turn(meet, drawn->side, drawn->runner, e);
        *drawn = turns[--count];
    }
    free(turns);
}

/* The mean of the faster readings. A delay only ever adds time, and the median of a few jumps
 * between the readings with one and those without. */
static double form(const struct runner *runner)
{
    double sorted[MOST_ROUNDS], sum = 0;
    size_t kept = CEIL_DIV(runner->count, 2);
    stats_sort(memcpy(sorted, runner->seconds, runner->count * sizeof *sorted), runner->count);
    for (size_t i = 0; i < kept; i++)
        sum += sorted[i];
    return kept ? sum / (double)kept : NAN;
}

static struct runner *leader(const struct side *side)
{
    struct runner *best = NULL;
    for (size_t i = 0; i < side->entry.count; i++)
        if (!side->runners[i].out && (!best || form(&side->runners[i]) < form(best)))
            best = &side->runners[i];
    return best;
}

static void thin_out(struct side *side, double within)
{
    const struct runner *best = leader(side);
    for (size_t i = 0; i < side->entry.count; i++) {
        struct runner *runner = &side->runners[i];
        if (!runner->out && runner != best && !(form(runner) < within * form(best)))
            drop(side, runner, NULL);
    }
}

static void tune(struct meet *meet, struct err *e)
{
    for (struct side *side = meet->sides; side < meet->sides + meet->count; side++)
        for (size_t i = 0; i < side->entry.count; i++)
            run_once(meet, side, &side->runners[i], true, e);
    for (size_t heat = 0; heat < COUNT(heats); heat++) {
        double deadline = clock_now_s() + HEAT_S;
        for (int i = 0; i < heats[heat].rounds && (i < 2 || clock_now_s() < deadline); i++)
            run_round(meet, true, e);
        for (size_t t = 0; t < meet->count; t++)
            thin_out(&meet->sides[t], heats[heat].within);
    }
}

static double noise(const struct runner *runner)
{
    struct midmean seconds = stats_midmean(runner->seconds, runner->count);
    return seconds.error / seconds.value;
}

/* The best of many noisy readings flatters, so the winners start again from nothing. */
static void run_final(struct meet *meet, struct err *e)
{
    for (size_t t = 0; t < meet->count; t++)
        if (meet->sides[t].left)
            leader(&meet->sides[t])->count = 0;
    double deadline = clock_now_s() + FINAL_S;
    size_t most = meet->arena.info->is_gpu ? MOST_ROUNDS : MOST_HOST_ROUNDS;
    for (size_t round = 1; round <= most && !err_failed(e); round++) {
        run_round(meet, false, e);
        bool steady = round >= USUAL_ROUNDS;
        for (size_t t = 0; steady && t < meet->count; t++)
            steady = !meet->sides[t].left || !(noise(leader(&meet->sides[t])) > STEADY);
        if (steady || (round >= FEWEST_ROUNDS && clock_now_s() > deadline))
            break;
    }
}

json_object *contest_row(enum provider provider, const char *backend, const char *status,
                         const char *reason)
{
    json_object *row = json_object_new_object();
    bool amd = provider <= PROVIDER_TUNED && strcmp(backend, "hip") == 0;
    json_set_format(row, "provider", "%s%s", amd ? "hip" : "",
                    provider_names[provider] + (amd ? strlen("cu") : 0));
    json_set_text(row, "status", status);
    json_set_text(row, "reason", reason);
    return row;
}

static void add_figures(json_object *row, const struct meet *meet, const struct runner *runner)
{
    const struct arena *arena = &meet->arena;
    double seconds = stats_midmean(runner->seconds, runner->count).value;
    double operations = shape_operations(&arena->shape), tflops = operations / seconds / 1e12;
    double peak = gemm_peak(arena->info, meet->contest->model, arena->shape.dtype);
    json_set_text(row, "kernel", runner->kernel->name);
    json_set_text(row, "split", runner->kernel->split);
    if (!(seconds > 0) || (peak && tflops > ABOVE_PEAK * peak)) {
        json_set_text(row, "status", "error");
        json_set_format(row, "reason", "%.3g s is beyond the physical limit: the clock is wrong",
                        seconds);
        return;
    }
    json_set_number(row, "time_us", 1e6 * seconds);
    json_set_number(row, "spread", stats_summarise(runner->seconds, runner->count).spread);
    json_set_number(row, "noise", noise(runner));
    json_set_integer(row, "samples", (int64_t)runner->count);
    json_set_number(row, "tflops", tflops);
    json_set_integer(row, "checked", (int64_t)CEIL_DIV(arena->verify.count, arena->verify.step));
    if (!peak)
        return;
    double computing = operations / peak / 1e12;
    double moving = meet->contest->cold && arena->info->memory_peak_bps
                        ? arena_bytes(arena) / arena->info->memory_peak_bps
                        : 0;
    json_set_number(row, "peak_tflops", peak);
    json_set_number(row, "roofline", fmax(computing, moving) / seconds);
    json_set_text(row, "bound", moving > computing ? "memory" : "compute");
}

static json_object *row_of(const struct meet *meet, const struct side *side)
{
    enum status why = side->why.status;
    const char *status = side->left                                     ? "ok"
                         : side->wrong                                  ? "wrong"
                         : side->barred                                 ? "failed"
                         : why == ST_UNAVAILABLE || why == ST_NO_MEMORY ? "skipped"
                                                                        : "error";
    bool remarkable = !side->left || side->wrong || side->barred;
    json_object *row = contest_row(side->provider, meet->arena.info->backend, status,
                                   remarkable ? side->why.text : NULL);
    json_set_text(row, "version", side->entry.version);
    json_set_number(row, "kernels", side->entry.count ? (double)side->entry.count : NAN);
    json_set_number(row, "wrong_kernels", side->wrong ? (double)side->wrong : NAN);
    json_set_number(row, "failed_kernels", side->barred ? (double)side->barred : NAN);
    if (side->left)
        add_figures(row, meet, leader(side));
    return row;
}

static void gather(struct meet *meet, const struct err *unready, struct err *e)
{
    const struct contest *contest = meet->contest;
    for (int provider = 0; provider < PROVIDER_COUNT && !err_failed(e); provider++) {
        if (!(contest->providers >> provider & 1))
            continue;
        struct side *side = &meet->sides[meet->count++];
        *side = (struct side){.provider = provider, .why = *unready};
        if (provider <= PROVIDER_TUNED && strcmp(meet->arena.info->backend, "host") == 0)
            err_set(&side->why, ST_UNAVAILABLE, "it needs a GPU");
        contest->announce(contest->state, "");
        if (!err_failed(&side->why))
            enter_for[provider](&side->entry, &meet->arena, contest->outfit, &side->why);
        if (side->why.status == ST_DEVICE)
            *e = side->why;
        side->left = err_failed(&side->why) ? 0 : side->entry.count;
        side->runners = xcalloc(side->entry.count + 1, sizeof *side->runners);
        for (size_t i = 0; i < side->entry.count; i++)
            side->runners[i] = (struct runner){&side->entry.kernels[i], .out = !side->left};
    }
}

enum status contest_hold(const struct contest *contest, const struct shape *shape,
                         json_object *rows, struct err *e)
{
    struct device *device = queue_device(contest->queue);
    size_t mark = device_mark(device);
    struct meet meet = {.contest = contest};
    struct err unready = {0};
    contest->announce(contest->state, "");
    arena_create(&meet.arena, contest->queue, shape, contest->cold, &unready);
    gather(&meet, &unready, e);
    tune(&meet, e);
    run_final(&meet, e);
    for (struct side *side = meet.sides; side < meet.sides + meet.count; side++) {
        if (!err_failed(e))
            json_object_array_add(rows, row_of(&meet, side));
        for (size_t i = 0; i < side->entry.count; i++)
            free(side->entry.kernels[i].state);
        free(side->entry.kernels);
        free(side->runners);
    }
    if (!err_failed(e)) {
        contest->announce(contest->state, "");
        device_release_to(device, mark);
    }
    return e->status;
}
