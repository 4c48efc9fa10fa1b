/* Comparing what the units of a device reported. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "kernels/pipes.h"

struct pipes_difference {
    size_t reports, words; /* that are wrong */
    size_t report;         /* the first of them */
    unsigned thread;       /* its first wrong word */
};

void pipes_sort(struct pipes_report *reports, size_t count); /* by unit */

/* How many different units stand in sorted reports. */
size_t pipes_distinct_units(const struct pipes_report *reports, size_t count);

/* The first report whose block gave up a wait, or NULL. */
const struct pipes_report *pipes_stalled(const struct pipes_report *reports, size_t count);

/* Gives each word the value that more than half of the reports hold. False if one has none. */
bool pipes_majority(const struct pipes_report *reports, size_t count,
                    uint32_t words[PIPES_THREADS]);

/* In a cluster, a wrong SM passes its errors on. This mends what a report got from a partner whose
 * own work is wrong, so that only the partner differs. It leaves other pipes' reports alone. */
void pipes_excuse_partners(enum pipe_kind kind, struct pipes_report *reports, size_t count,
                           const uint32_t expected[PIPES_THREADS]);

struct pipes_difference pipes_compare(const struct pipes_report *reports, size_t count,
                                      const uint32_t expected[PIPES_THREADS]);
