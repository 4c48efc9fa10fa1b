/* The INPUTs of a command: results files, other tools' logs, run folders, folders of any of these,
 * and - for standard input. docs/import.md has the rules. */
#pragma once

#include "cli/cli.h"
#include "fleet/table.h"
#include "import/import.h"
#include "judge/stream.h"
#include "report/report.h"

#define NODE_OPTION_HELP                                                                           \
    "The node of another tool's log that names none; by default, the log's path"

/* The row of an option table for -o FILE, which fills a struct review. */
#define OUTPUT_FILE_OPTION(what)                                                                   \
    {                                                                                              \
        .name = "output", .letter = 'o', .type = OPT_TEXT,                                         \
        .offset = offsetof(struct review, output), .value_name = "FILE",                           \
        .help = "Write " what " there, in one step, and not to standard output"                    \
    }

/* Sets the paths, naming no file twice. Refuses no input at all, and an empty `files->node`. Start
 * from zero, and free whatever happens. */
enum status inputs_list(const struct operands *inputs, struct stream_input *files, struct err *e);
void inputs_free(struct stream_input *files);

/* ST_INPUT if writing the file `output` (NULL for none) would destroy an input. */
enum status inputs_protect(const struct operands *inputs, const char *output, struct err *e);

/* How to judge stored results again. */
struct review {
    const char *limits; /* NULL: those stored with each run */
    int64_t expect_gpus;
    const char *node;            /* of logs that name none */
    const char *part;            /* report on this part alone; or NULL */
    const char *host;            /* or on this node; likewise */
    const char *format, *output; /* NULL where not given */
    double floor;
    bool strict, brief;
    bool hosts_listed; /* so a folder that came back empty is no bad input */
};

/* Fills a struct review. */
extern const struct opt review_options[];

/* Loads, judges and reports, into the file `output` or, for NULL, to standard output. Returns the
 * exit status, having printed any failure. */
int inputs_review(const struct operands *inputs, const struct review *review, const char *format);

/* The same inputs as many nodes. The caller frees the table. NULL on failure. */
struct fleet_table *fleet_table_read(const struct operands *inputs, const struct review *review,
                                     bool with_noise, struct err *e);

/* One of `formats`: that which was asked for, else what the ending of `output` says, else `usual`.
 */
const char *choose_format(const struct review *review, const char *const *formats,
                          const char *usual, struct err *e);

/* The exit status, having printed any failure. A report that was lost does not hide a FAIL. */
int exit_status_for(enum grade grade, const struct err *e);
