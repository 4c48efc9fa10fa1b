/* The options that every command which starts a run shares. Both tables fill one structure. */
#pragma once

#include "base/options.h"
#include "cluster/hosts.h"
#include "run/run.h"

/* --backend, --devices, --limits, --expect-gpus, --lib-dir, --timeout */
extern const struct opt run_node_options[];
/* -o, --format, --force, --quiet */
extern const struct opt run_work_options[];

/* --only, --skip and --set, which fill a struct run_request. */
extern const struct opt run_suite_options[];

/* The parser keeps an option's last value, but these are lists, and each one given counts. Returns
 * them joined by commas for the caller to free, or NULL if there is none. */
char *run_all_values(int argc, char **argv, const char *option);

struct run_options {
    struct run_request request; /* start from zero */
    int format;                 /* an index into report_formats */
    bool strict;
};

/* Runs it, prints the report in the chosen format, and returns the exit status. */
int run_and_report(const struct run_options *options);

/* The hosts of --hosts or of --hostfile, at least one of which is not NULL. */
enum status run_named_hosts(const char *list, const char *file, struct hosts *hosts, struct err *e);
