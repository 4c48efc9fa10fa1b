/* What the judge and the reports know of a benchmark. data/benchmarks.yaml explains each member. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* The suite that a certificate is held to. */
#define ACCEPTANCE_SUITE "full"

enum benchmark_subject { SUBJECT_GPU, SUBJECT_LINK, SUBJECT_PCIE, SUBJECT_HOST, SUBJECT_DISK };
enum benchmark_figures { FIGURES_SPEED, FIGURES_STATE, FIGURES_DIAGNOSIS };

struct benchmark_info {
    const char *name, *title, *version; /* these may be NULL */
    const char *brief, *glance, *optional;
    const char *certificate, *headline, *method, *length; /* and so may these */
    enum benchmark_subject subject;
    enum benchmark_figures figures;
    bool needs_limit, explains, own_stack, curves;

    bool in_acceptance; /* that suite has it, */
    double full_length; /* and gives this for the option `length`; else 0 */
};

/* Every entry; ends with a NULL name. `e`, unless NULL, gets ST_INPUT if the file is bad. Any
 * thread may call these. */
const struct benchmark_info *catalog_benchmarks(struct err *e);

/* The defaults if it has no entry, or `name` is NULL. */
const struct benchmark_info *catalog_benchmark(const char *name);

bool benchmark_matches(const char *pattern, const char *metric);
