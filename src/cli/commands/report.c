#include <string.h>

#include "cli/inputs.h"
#include "report/report.h"

static const struct opt options[] = {
    {.name = "format",
     .type = OPT_TEXT,
     .offset = offsetof(struct review, format),
     .value_name = "FORMAT",
     .help = "As for 'assay judge'. The default is what the file's ending says, or md"},
    OUTPUT_FILE_OPTION("the report"),
    {.name = "brief",
     .type = OPT_FLAG,
     .offset = offsetof(struct review, brief),
     .help = "The certificate to sign: two pages for a node, or a page and a row for each of many"},
    {.name = "host",
     .type = OPT_TEXT,
     .offset = offsetof(struct review, host),
     .value_name = "NAME",
     .help = "Only this node of a cluster's or fleet's results, judged beside its peers"},
    {.name = "part",
     .type = OPT_TEXT,
     .offset = offsetof(struct review, part),
     .value_name = "PART",
     .help =
         "Only what a vendor needs to take this part back: gpu3, NODE:gpu3, a serial or a UUID"},
    {0},
};

static int report_run(void *values, struct operands inputs)
{
    struct review *review = values;
    if (review->output && strcmp(review->output, "-") == 0)
        review->output = NULL;

    struct err e = {0};
    const char *format = choose_format(review, report_formats, "md", &e);
    return err_failed(&e) ? cli_fail(&e) : inputs_review(&inputs, review, format);
}

const struct command command_report = {
    .name = "report",
    .usage = "INPUT... [options]",
    .summary = "Write the whole report of stored results, or their certificate",
    .order = 71,
    .options = (const struct opt_group[]){{review_options, 0},
                                          {options, 0},
                                          {cli_strict_option, offsetof(struct review, strict)},
                                          {0}},
    .values_size = sizeof(struct review),
    .run = report_run,
};
