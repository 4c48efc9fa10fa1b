#include "catalog/wear.h"

#include <assert.h>
#include <pthread.h>
#include <string.h>

#include "base/alloc.h"
#include "base/embedded.h"
#include "base/options.h"
#include "base/yaml.h"
#include "catalog/benchmarks.h"

#define MEMBER(entry, member, its_type)                                                            \
    {                                                                                              \
        .name = #member, .offset = offsetof(struct wear_##entry, member), .type = (its_type)       \
    }

static const struct opt counter_keys[] = {
    MEMBER(counter, metric, OPT_TEXT),   MEMBER(counter, message, OPT_TEXT),
    MEMBER(counter, cause, OPT_TEXT),    MEMBER(counter, action, OPT_TEXT),
    MEMBER(counter, repeat, OPT_TEXT),   MEMBER(counter, at_boot, OPT_INT),
    MEMBER(counter, most, OPT_INT),      MEMBER(counter, growing, OPT_INT),
    MEMBER(counter, check, OPT_TEXT),    MEMBER(counter, days, OPT_INT),
    MEMBER(counter, lifetime, OPT_FLAG), {0},
};
static const struct opt fault_keys[] = {
    MEMBER(fault, name, OPT_TEXT), MEMBER(fault, checks, OPT_TEXT), {0}};
static const struct opt bug_report_keys[] = {MEMBER(bug_report, vendor, OPT_TEXT),
                                             MEMBER(bug_report, program, OPT_TEXT),
                                             MEMBER(bug_report, output, OPT_TEXT),
                                             MEMBER(bug_report, file, OPT_TEXT),
                                             {0}};

/* Each list ends with a zeroed entry. */
static struct {
    json_object *document; /* owns the texts */
    struct wear_counter *counters;
    struct wear_fault *faults;
    struct wear_bug_report *bug_reports;
} table;

static void *read_list(const char *name, const struct opt *keys, size_t size, struct err *e)
{
    json_object *list = json_get(table.document, name);
    char *items = xcalloc(json_length(list) + 1, size);
    for (size_t i = 0; i < json_length(list); i++)
        opt_from_json(keys, items + i * size, json_at(list, i), e);
    return items;
}

static void load(void)
{
    struct err e = {0};
    const struct embedded *file = embedded_find("data/history.yaml");
    table.document = yaml_load_text(file->name, file->start, (size_t)(file->end - file->start), &e);
    table.counters = read_list("counters", counter_keys, sizeof *table.counters, &e);
    table.faults = read_list("faults", fault_keys, sizeof *table.faults, &e);
    table.bug_reports = read_list("bug_reports", bug_report_keys, sizeof *table.bug_reports, &e);
    assert(!err_failed(&e));
}

static pthread_once_t once = PTHREAD_ONCE_INIT;

const struct wear_counter *catalog_counter(const char *check)
{
    pthread_once(&once, load);
    const struct wear_counter *entry = table.counters;
    while (entry->metric && !benchmark_matches(entry->metric, check))
        entry++;
    return entry->metric ? entry : NULL;
}

const struct wear_fault *catalog_fault(const char *check)
{
    pthread_once(&once, load);
    const struct wear_fault *entry = table.faults;
    while (entry->checks && !benchmark_matches(entry->checks, check))
        entry++;
    return entry->checks ? entry : NULL;
}

const struct wear_bug_report *catalog_bug_report(const char *pci_id)
{
    pthread_once(&once, load);
    for (const struct wear_bug_report *entry = table.bug_reports; pci_id && entry->vendor; entry++)
        if (!strncasecmp(pci_id, entry->vendor, strlen(entry->vendor)))
            return entry;
    return NULL;
}
