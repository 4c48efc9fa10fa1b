/* What data/history.yaml knows, which explains each member. Any thread may call these. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct wear_counter {
    const char *metric, *check, *message, *cause, *action, *repeat;
    int64_t at_boot, most, growing, days;
    bool lifetime;
};

struct wear_fault {
    const char *name, *checks;
};

struct wear_bug_report {
    const char *vendor, *program, *output, *file;
};

/* Each gives NULL if there is no entry. A check is "bench/metric" or "xid/79". */
const struct wear_counter *catalog_counter(const char *check);
const struct wear_fault *catalog_fault(const char *check);
const struct wear_bug_report *catalog_bug_report(const char *pci_id);
