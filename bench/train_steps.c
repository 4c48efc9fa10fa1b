/* The trainer on one device (ASSAY_BACKEND and ASSAY_DEVICES choose it), laid open. A last word
 * `mma.sync` leaves wgmma unused.
 *
 *   train_steps profile SIZE       its speed, where a step's time goes, and what tuning chose
 *   train_steps lockstep SIZE      what the hashes of lockstep cost, in interleaved pairs
 *   train_steps repeat SIZE        whether every candidate algorithm repeats its bits; else exit 1
 *   train_steps dump SIZE FOLDER   weights, gradients, batches and losses, for train_twin.py */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "compat/devices.h"
#include "engine/train/batch.h"
#include "engine/train/trainer.h"

enum { SEED = 1, DUMPED_STEPS = 50, PROFILED_STEPS = 4, MOST_NAMES = 64 };

struct mark {
    const char *name;
    struct stamp *stamp;
};

struct marks {
    struct mark *items;
    size_t count;
};

static void add_mark(void *state, struct queue *queue, const char *name, struct err *e)
{
    struct marks *marks = state;
    struct stamp *stamp = stamp_create(queue_device(queue), e);
    queue_stamp(queue, stamp, e);
    *APPEND(marks->items, marks->count) = (struct mark){name, stamp};
}

/* Of the last step but one, which has work before and after it. */
static void print_breakdown(const struct marks *marks, struct err *e)
{
    const char *names[MOST_NAMES] = {0};
    double seconds[MOST_NAMES] = {0}, total = 0;
    size_t each = marks->count / PROFILED_STEPS, first = (PROFILED_STEPS - 2) * each;
    for (const struct mark *mark = marks->items + first; mark < marks->items + first + each;
         mark++) {
        size_t at = 0;
        while (names[at] && strcmp(names[at], mark->name) != 0)
            at++;
        double span = stamp_elapsed_s(mark->stamp, mark[1].stamp, e);
        names[at] = mark->name;
        seconds[at] += span;
        total += span;
    }
    for (size_t at = 0; names[at]; at++)
        printf("%-22s %8.2f ms %5.1f%%\n", names[at], 1e3 * seconds[at], 100 * seconds[at] / total);
    printf("%-22s %8.2f ms\n", "all", 1e3 * total);
}

static void print_speed(struct trainer *t, const struct gpt_shape *shape, const char *label,
                        struct err *e)
{
    struct step_result steps[PROFILED_STEPS] = {0};
    trainer_run(t, PROFILED_STEPS, steps, NULL, NULL, e);
    double step_s = steps[PROFILED_STEPS - 1].seconds;
    if (!err_failed(e))
        printf("%s: %.2f ms a step, %.0f tokens/s, loss %.4f\n", label, 1e3 * step_s,
               (double)(shape->batch * shape->sequence) / step_s, steps[PROFILED_STEPS - 1].loss);
}

static void profile(struct trainer *t, const struct gpt_shape *shape, struct err *e)
{
    print_speed(t, shape, "untuned", e);
    trainer_reset(t, e);
    double began_s = clock_now_s();
    trainer_tune(t, e);
    json_object *choices = trainer_choices(t);
    printf("tuning took %.2f s; microseconds of each candidate:\n", clock_now_s() - began_s);
    json_object_object_foreach (choices, name, choice) {
        printf("%-22s %s\n", name, json_line(choice));
    }
    json_object_put(choices);

    struct marks marks = {0};
    trainer_observe(t, add_mark, &marks);
    print_speed(t, shape, "tuned, with a time stamp before each piece", e);
    trainer_observe(t, NULL, NULL);
    if (!err_failed(e))
        print_breakdown(&marks, e);
    free(marks.items);
}

static uint64_t *alloc_hashes(const struct trainer *t, size_t steps)
{
    return xcalloc(steps * trainer_operation_count(t), sizeof(uint64_t));
}

/* Turns go with, without, without and with. The first step of each only settles the clock. */
static void time_lockstep(struct trainer *t, const struct gpt_shape *shape, struct err *e)
{
    enum { TURNS = 8, STEPS = 4 };
    (void)shape;
    uint64_t *hashes = alloc_hashes(t, (size_t)TURNS * STEPS);
    double sums_s[2] = {0};
    trainer_tune(t, e);
    for (int turn = 0; turn < TURNS && !err_failed(e); turn++) {
        bool hashed = (turn + 1) % 4 < 2;
        struct step_result steps[STEPS] = {0};
        trainer_hash_steps(t, hashed ? hashes : NULL);
        trainer_run(t, STEPS, steps, NULL, NULL, e);
        double step_s = (steps[1].seconds + steps[2].seconds + steps[3].seconds) / 3;
        printf("%-8s %.2f ms a step\n", hashed ? "with" : "without", 1e3 * step_s);
        sums_s[hashed] += step_s;
    }
    if (!err_failed(e))
        printf("lockstep costs %.2f%% of the speed\n", 100 * (1 - sums_s[0] / sums_s[1]));
    free(hashes);
}

/* A product with fewer candidates starts again at its first. */
static void check_repeats(struct trainer *t, const struct gpt_shape *shape, struct err *e)
{
    enum { CANDIDATES = 10 };
    (void)shape;
    size_t operations = trainer_operation_count(t);
    uint64_t *hashes = alloc_hashes(t, 2);
    for (uint64_t candidate = 0; candidate < CANDIDATES && !err_failed(e); candidate++) {
        trainer_use_algorithms(t, candidate * 0x1111111111111111u);
        for (size_t run = 0; run < 2; run++) {
            trainer_reset(t, e);
            trainer_hash_steps(t, hashes + run * operations);
            trainer_run(t, 1, &(struct step_result){0}, NULL, NULL, e);
        }
        for (size_t i = 0; i < operations && !err_failed(e); i++)
            if (hashes[i] != hashes[operations + i])
                err_set(e, ST_WRONG_DATA, "%s gave other bits", trainer_operation(t, i).name);
        if (err_prefix(e, "candidate %d", (int)candidate) == ST_OK)
            printf("candidate %d repeats its bits\n", (int)candidate);
    }
    free(hashes);
}

static void save(const char *folder, const char *name, const void *bytes, size_t size,
                 struct err *e)
{
    char *path = xformat("%s/%s", folder, name);
    FILE *file = err_failed(e) ? NULL : fopen(path, "wb");
    bool written = file && fwrite(bytes, 1, size, file) == size;
    if (!file || fclose(file) || !written)
        err_set(e, ST_SYSTEM, "cannot write %s: %m", path);
    free(path);
}

static void save_array(struct trainer *t, enum trainer_array array, const struct gpt_shape *shape,
                       const char *folder, const char *name, struct err *e)
{
    float *values = xcalloc(gpt_parameters(shape), sizeof *values);
    trainer_read(t, array, values, e);
    save(folder, name, values, gpt_parameters(shape) * sizeof *values, e);
    free(values);
}

/* The first gradients are by the library's first algorithms, and all else by the tuned ones. */
static void dump(struct trainer *t, const struct gpt_shape *shape, const char *folder,
                 struct err *e)
{
    size_t rows = (size_t)(shape->batch * shape->sequence);
    struct train_token *batches = xcalloc(DUMPED_STEPS * rows, sizeof *batches);
    for (size_t step = 0; step < DUMPED_STEPS; step++)
        batch_make(shape, SEED, 0, (int64_t)step, batches + step * rows);
    save(folder, "shape", shape, sizeof *shape, e);
    save(folder, "batches", batches, DUMPED_STEPS * rows * sizeof *batches, e);
    free(batches);

    trainer_probe(t, false, e);
    save_array(t, TRAINER_WEIGHTS, shape, folder, "first-weights", e);
    save_array(t, TRAINER_GRADIENTS, shape, folder, "first-gradients", e);
    struct step_result steps[DUMPED_STEPS];
    trainer_tune(t, e);
    trainer_run(t, DUMPED_STEPS, steps, NULL, NULL, e);
    save(folder, "steps", steps, sizeof steps, e);
    trainer_probe(t, true, e);
    save_array(t, TRAINER_WEIGHTS, shape, folder, "last-weights", e);
    save_array(t, TRAINER_GRADIENTS, shape, folder, "last-gradients", e);
}

int main(int argc, char **argv)
{
    struct trainer_request request = {.seed = SEED,
                                      .mma_sync = strcmp(argv[argc - 1], "mma.sync") == 0};
    argc -= request.mma_sync;
    bool dumps = argc == 4 && strcmp(argv[1], "dump") == 0;
    for (int size = 0; size < GPT_SIZES && argc >= 3; size++)
        if (strcmp(argv[2], gpt_size_names[size]) == 0)
            request.shape = gpt_sizes[size];
    void (*work)(struct trainer *, const struct gpt_shape *, struct err *) =
        argc != 3                      ? NULL
        : !strcmp(argv[1], "profile")  ? profile
        : !strcmp(argv[1], "lockstep") ? time_lockstep
        : !strcmp(argv[1], "repeat")   ? check_repeats
                                       : NULL;
    if (!request.shape.layers || !(dumps || work)) {
        fputs("usage: train_steps ((profile | lockstep | repeat) SIZE | dump SIZE FOLDER) "
              "[mma.sync]\n",
              stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    struct err e = {0};
    struct devices devices;
    devices_choose(&devices, &e);
    devices_require_some(&devices, &e);
    struct device *device = err_failed(&e) ? NULL : device_open(devices.parts[0], &e);
    struct trainer *trainer = trainer_create(device, &request, UINT64_MAX, &e);
    if (trainer && dumps)
        dump(trainer, &request.shape, argv[3], &e);
    else if (trainer)
        work(trainer, &request.shape, &e);
    trainer_free(trainer);
    device_close(device);
    devices_free(&devices);
    if (err_failed(&e))
        fprintf(stderr, "train_steps: %s\n", e.text);
    return err_failed(&e);
}
