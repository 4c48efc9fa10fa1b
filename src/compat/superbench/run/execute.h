/* Carries out a plan, on this node or through a launcher, and writes SuperBench's files. */
#pragma once

#include "cluster/launcher.h"
#include "compat/superbench/run/plan.h"

struct sb_execution {
    const struct sb_plan *plan;
    const struct launcher *launcher; /* NULL if the one host is this one */
    const char *folder;
    const char *config; /* its path; NULL for the one that Assay ships */
    bool force;
};

/* Gives the exit status: 1 for a FAIL, 3 if anything did not run, or 128 + a signal. */
int sb_execute(const struct sb_execution *execution, struct err *e);
