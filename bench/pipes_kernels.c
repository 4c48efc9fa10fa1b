/* pipes_kernels [ROUNDS]: each pipe that tests only bits, on the first device, against the host for
 * far more rounds than `pipes` gives it. It prints the cycles of a round, by which launches are
 * sized, and exits 1 if any word of any unit differs. */
#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/units.h"
#include "compat/devices.h"
#include "engine/pipes/compare.h"
#include "engine/pipes/run.h"

static bool agrees(struct pipes_run *t, struct err *e)
{
    pipes_prepare(t->queue, &t->args, e);
    pipes_enqueue(t->queue, &t->args, PIPES_PLAIN, e);
    if (queue_read(t->queue, t->reports, t->args.reports, t->units * sizeof *t->reports, e))
        return false;
    memset(t->expected, PIPES_UNWRITTEN, sizeof t->expected);
    pipes_compute(&t->args, PIPES_PLAIN, pipes_words(t->info, t->args.kind), t->expected);
    pipes_sort(t->reports, t->units);
    struct pipes_difference wrong = pipes_compare(t->reports, t->units, t->expected);
    if (wrong.reports)
        printf("%s, %" PRIu32
               " rounds: %zu words of %zu units are wrong, first thread %u's %08" PRIx32 "\n",
               pipe_names[t->args.kind], t->args.rounds, wrong.words, wrong.reports, wrong.thread,
               t->reports[wrong.report].words[wrong.thread]);
    return !wrong.reports;
}

static bool try_pipe(struct pipes_run *t, enum pipe_kind kind, uint32_t rounds, struct err *e)
{
    bool right = true;
    t->args.kind = kind;
    /* The fewest rounds that show a difference tell the most about it. */
    for (int shift = 12; shift >= 0 && !err_failed(e); shift -= 3) {
        t->args.rounds = MAX(rounds >> shift, 1);
        right &= agrees(t, e);
    }
    printf("%-14s %s on %zu of %zu units, %.0f cycles a round\n", pipe_names[kind],
           right ? "right" : "WRONG", pipes_distinct_units(t->reports, t->units), t->units,
           (double)t->reports[0].cycles / rounds);
    return right;
}

int main(int argc, char **argv)
{
    struct err e = {0};
    struct devices devices = {0};
    struct job job = {0};
    struct pipes_run run = {0};
    int64_t rounds = 4096;
    if (argc > 1 && (!parse_integer(argv[1], &rounds) || rounds < 1 || rounds > UINT32_MAX))
        err_set(&e, ST_INPUT, "expected a number of rounds");
    else if (devices_choose(&devices, &e) == ST_OK && devices_require_some(&devices, &e) == ST_OK)
        job.device = devices_open(&devices, 0, &e);
    if (job.device)
        pipes_run_open(&run, &job, 1, false, &e);
    bool right = true;
    for (enum pipe_kind kind = 0; kind < PIPE_COUNT && !err_failed(&e); kind++)
        if (!pipe_is_timed(kind) && pipes_device_has(job.device, kind))
            right &= try_pipe(&run, kind, (uint32_t)rounds, &e);
    if (err_failed(&e))
        fprintf(stderr, "pipes_kernels: %s\n", e.text);
    pipes_run_close(&run);
    device_close(job.device);
    devices_free(&devices);
    return right && !err_failed(&e) ? 0 : 1;
}
