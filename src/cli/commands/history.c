#include "cli/inputs.h"
#include "judge/limits.h"
#include "report/trend.h"

static const struct opt options[] = {
    {.name = "floor",
     .type = OPT_PERCENT,
     .offset = offsetof(struct review, floor),
     .fallback = "1%",
     .help = "A smaller decline is never a finding"},
    {.name = "part",
     .type = OPT_TEXT,
     .offset = offsetof(struct review, part),
     .value_name = "PART",
     .help = "Only this part: gpu3, NODE:gpu3, a serial or a UUID"},
    {.name = "format",
     .type = OPT_TEXT,
     .offset = offsetof(struct review, format),
     .value_name = "FORMAT",
     .help = "table, md, html, json, csv or junit. The default is what the file's ending says, or "
             "table"},
    OUTPUT_FILE_OPTION("the report"),
    {0},
};

static int history_run(void *values, struct operands inputs)
{
    const struct review *review = values;
    struct err e = {0};
    struct stream_input files = {.node = review->node};
    struct trend_request request = {.judging.expect_gpus = (int)review->expect_gpus,
                                    .floor = review->floor,
                                    .part = review->part};
    struct trend trend = {0};
    const char *format = choose_format(review, trend_formats, "table", &e);
    if (inputs_protect(&inputs, review->output, &e) == ST_OK && review->limits)
        request.judging.limits = limits_load(review->limits, &e);
    if (!err_failed(&e) && inputs_list(&inputs, &files, &e) == ST_OK &&
        trend_read(&files, &request, &trend, &e) == ST_OK)
        report_put(review->output, format, &trend_report, &trend, &e);
    enum grade grade = grade_enforced(trend.fleet.verdict.grade, review->strict);
    trend_free(&trend);
    inputs_free(&files);
    json_object_put(request.judging.limits);
    return exit_status_for(grade, &e);
}

const struct command command_history = {
    .name = "history",
    .usage = "INPUT... [options]",
    .summary = "Follow each part over weeks: what declines, grows or returns, and what was swapped",
    .order = 78,
    .options = (const struct opt_group[]){{options, 0},
                                          {review_options, 0},
                                          {cli_strict_option, offsetof(struct review, strict)},
                                          {0}},
    .values_size = sizeof(struct review),
    .run = history_run,
};
