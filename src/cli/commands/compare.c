#include "cli/inputs.h"
#include "report/fleet.h"

static const struct opt options[] = {
    {.name = "floor",
     .type = OPT_PERCENT,
     .offset = offsetof(struct review, floor),
     .fallback = "2%",
     .help = "A change no greater than this is never reported"},
    {.name = "format",
     .type = OPT_TEXT,
     .offset = offsetof(struct review, format),
     .value_name = "FORMAT",
     .help = "table, md, html or json. The default is what the file's ending says, or table"},
    OUTPUT_FILE_OPTION("the report"),
    {0},
};

static const char *const formats[] = {"table", "md", "html", "json", NULL};

static int compare_run(void *values, struct operands inputs)
{
    struct review *review = values;
    struct err e = {0};
    const char *format = choose_format(review, formats, "table", &e);
    struct fleet_comparison comparison = {0};
    if (inputs.count != 2)
        err_set(&e, ST_INPUT, "compare takes two inputs, the results before and those after");
    inputs_protect(&inputs, review->output, &e);
    struct fleet_table *sides[2] = {0};
    for (int i = 0; i < 2 && !err_failed(&e); i++)
        sides[i] = fleet_table_read(&(struct operands){.words = &inputs.words[i], .count = 1},
                                    review, true, &e);
    if (!err_failed(&e)) {
        kinds_find_losses(sides[0], sides[1]);
        comparison = compare(sides[0], sides[1], review->floor);
        report_put(review->output, format, &comparison_report, &comparison, &e);
    }
    int status = exit_status_for(grade_enforced(comparison.grade, review->strict), &e);
    comparison_free(&comparison);
    fleet_table_free(sides[0]);
    fleet_table_free(sides[1]);
    return status;
}

const struct command command_compare = {
    .name = "compare",
    .usage = "BEFORE AFTER [options]",
    .summary = "Say what got worse or better between two results",
    .order = 77,
    .options = (const struct opt_group[]){{options, 0},
                                          {review_options, 0},
                                          {cli_strict_option, offsetof(struct review, strict)},
                                          {0}},
    .values_size = sizeof(struct review),
    .run = compare_run,
};
