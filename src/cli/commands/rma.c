#include "rma/rma.h"

#include "cli/inputs.h"
#include "cli/inventory.h"
#include "judge/limits.h"

#define INVENTORY_TIMEOUT_S 30

struct choices {
    struct review review;
    double timeout_s;
    bool no_bug_report;
};

static const struct opt options[] = {
    {.name = "part",
     .type = OPT_TEXT,
     .offset = offsetof(struct review, part),
     .value_name = "PART",
     .help = "The part: gpu3, NODE:gpu3, a serial or a UUID"},
    {.name = "output",
     .letter = 'o',
     .type = OPT_TEXT,
     .offset = offsetof(struct review, output),
     .value_name = "FILE",
     .help = "The archive, which must be new (default: assay-rma-SERIAL.tar.gz)"},
    {.name = "timeout",
     .type = OPT_SECONDS,
     .offset = offsetof(struct choices, timeout_s),
     .fallback = "10m",
     .min = 0.001,
     .help = "Stop the vendor's bug report after this long"},
    {.name = "no-bug-report",
     .type = OPT_FLAG,
     .offset = offsetof(struct choices, no_bug_report),
     .help = "Do not run the vendor's script"},
    {0},
};

static int rma_run(void *values, struct operands inputs)
{
    const struct choices *chosen = values;
    const struct review *review = &chosen->review;
    struct err e = {0};
    struct stream_input files = {.node = review->node};
    struct trend_request asked = {.judging.expect_gpus = (int)review->expect_gpus,
                                  .floor = TREND_FLOOR,
                                  .part = review->part};
    struct trend trend = {0};
    if (!review->part)
        err_set(&e, ST_INPUT, "name the part with --part: gpu3, NODE:gpu3, a serial or a UUID");
    else if (inputs_list(&inputs, &files, &e) == ST_OK && review->limits)
        asked.judging.limits = limits_load(review->limits, &e);
    for (size_t i = 0; i < files.count; i++)
        if (!import_is_repeatable(files.paths[i]))
            err_set(&e, ST_INPUT, "%s: expected a file or a folder, since it is read twice",
                    files.paths[i]);
    if (!err_failed(&e) && trend_read(&files, &asked, &trend, &e) == ST_OK) {
        /* A driver that hangs is a reason for the archive, and none against it. */
        json_object *local = inventory_from_child(true, INVENTORY_TIMEOUT_S, &(struct err){0});
        rma_write(&(struct rma_request){.input = &files,
                                        .asked = &asked,
                                        .trend = &trend,
                                        .local_parts = json_get(local, "parts"),
                                        .path = review->output,
                                        .timeout_s = chosen->no_bug_report ? 0 : chosen->timeout_s},
                  &e);
        json_object_put(local);
    }
    trend_free(&trend);
    inputs_free(&files);
    json_object_put(asked.judging.limits);
    return err_failed(&e) ? cli_fail(&e) : EXIT_PASS;
}

const struct command command_rma = {
    .name = "rma",
    .usage = "INPUT... --part PART [options]",
    .summary = "Pack what a vendor needs to take one part back",
    .order = 79,
    .options = (const struct opt_group[]){{options, 0}, {review_options, 0}, {0}},
    .values_size = sizeof(struct choices),
    .run = rma_run,
};
