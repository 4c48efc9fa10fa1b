#include "catalog/benchmarks.h"

#include <fnmatch.h>
#include <pthread.h>

#include "base/alloc.h"
#include "base/embedded.h"
#include "base/map.h"
#include "base/options.h"
#include "base/text.h"
#include "base/units.h"
#include "base/yaml.h"

static const char *const subjects[] = {"gpu", "link", "pcie", "host", "disk", NULL};
static const char *const figures[] = {"speed", "state", "diagnosis", NULL};

#define MEMBER(member) .name = #member, .offset = offsetof(struct benchmark_info, member)

static const struct opt keys[] = {
    {MEMBER(title), .type = OPT_TEXT},
    {MEMBER(subject), .type = OPT_CHOICE, .choices = subjects},
    {MEMBER(figures), .type = OPT_CHOICE, .choices = figures},
    {MEMBER(brief), .type = OPT_TEXT, .fallback = "*"},
    {MEMBER(glance), .type = OPT_TEXT},
    {MEMBER(optional), .type = OPT_TEXT},
    {MEMBER(certificate), .type = OPT_TEXT},
    {MEMBER(headline), .type = OPT_TEXT},
    {MEMBER(method), .type = OPT_TEXT},
    {MEMBER(length), .type = OPT_TEXT},
    {MEMBER(version), .type = OPT_TEXT},
    {MEMBER(needs_limit), .type = OPT_FLAG},
    {MEMBER(explains), .type = OPT_FLAG},
    {MEMBER(own_stack), .type = OPT_FLAG},
    {MEMBER(curves), .type = OPT_FLAG},
    {0},
};

static struct {
    json_object *document;        /* owns the texts */
    struct benchmark_info *items; /* and after them the defaults */
    size_t count;
    struct map by_name;
    struct err error;
} table;

/* Not from ASSAY_DATA_DIR: a change there could loosen a verdict, and would show in no report. */
static json_object *load_built_in(const char *name)
{
    const struct embedded *file = embedded_find(name);
    return yaml_load_text(name, file->start, (size_t)(file->end - file->start), &table.error);
}

static void read_acceptance_suite(void)
{
    json_object *suite = load_built_in("data/suites/" ACCEPTANCE_SUITE ".yaml");
    json_array_foreach (step, json_get(suite, "steps")) {
        size_t at = map_get(&table.by_name, KEY(scalar_text(json_get(step, "bench"))));
        if (at == MAP_NONE)
            continue;
        struct benchmark_info *info = &table.items[at];
        json_object *length =
            info->length ? json_get(json_get(step, "options"), info->length) : NULL;
        info->in_acceptance = true;
        if (length && !parse_seconds(text_or(scalar_text(length), ""), &info->full_length))
            yaml_error(&table.error, length, "expected a number or a duration");
    }
    json_object_put(suite);
}

static void load(void)
{
    table.document = load_built_in("data/benchmarks.yaml");
    if (table.document) {
        json_object_object_foreach (table.document, name, entry) {
            struct err why = {0};
            map_set(&table.by_name, KEY(name), table.count);
            struct benchmark_info *info = APPEND(table.items, table.count);
            info->name = name;
            opt_defaults(keys, info);
            if (opt_from_json(keys, info, entry, &why))
                yaml_error(&table.error, entry, "%s: %s", name, why.text);
        }
    }
    opt_defaults(keys, APPEND(table.items, table.count));
    read_acceptance_suite();
}

const struct benchmark_info *catalog_benchmarks(struct err *e)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (e && err_failed(&table.error))
        err_set(e, ST_INPUT, "%s", table.error.text);
    return table.items;
}

const struct benchmark_info *catalog_benchmark(const char *name)
{
    const struct benchmark_info *items = catalog_benchmarks(NULL);
    size_t at = map_get(&table.by_name, KEY(name));
    return &items[at == MAP_NONE ? table.count - 1 : at];
}

bool benchmark_matches(const char *pattern, const char *metric)
{
    return pattern && fnmatch(pattern, metric, FNM_EXTMATCH) == 0;
}
