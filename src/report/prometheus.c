/* The Prometheus text format, for node_exporter's textfile collector. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "report/formats.h"
#include "report/series.h"
#include "report/text.h"

static const struct {
    const char *unit, *base;
    double scale;
} base_units[] = {
    {"GB/s", "bytes_per_second", 1e9},
    {"MB/s", "bytes_per_second", 1e6},
    {"Gb/s", "bytes_per_second", 1e9 / 8},
    {"TFLOPS", "operations_per_second", 1e12},
    {"TOPS", "operations_per_second", 1e12},
    {"GFLOPS", "operations_per_second", 1e9},
    {"GOPS", "operations_per_second", 1e9},
    {"GT/s", "transfers_per_second", 1e9},
    {"s", "seconds", 1},
    {"ms", "seconds", 1e-3},
    {"us", "seconds", 1e-6},
    {"ns", "seconds", 1e-9},
    {"B", "bytes", 1},
    {"bytes", "bytes", 1},
    {"MB", "bytes", 1e6},
    {"GB", "bytes", 1e9},
    {"MiB", "bytes", 0x1p20},
    {"GiB", "bytes", 0x1p30},
    {"MHz", "hertz", 1e6},
    {"C", "celsius", 1},
    {"W", "watts", 1},
    {"J", "joules", 1},
    {"%", "ratio", 0.01},
};

/* Samples are gathered as {family: {help, samples: {labels: value}}}, because a family must stand
 * together and one repeated set of labels makes the collector drop the whole file. */
static json_object *family(json_object *families, const char *name, const char *help)
{
    json_object *entry = json_ensure_object(families, name);
    if (!json_get(entry, "help"))
        json_set_text(entry, "help", help);
    return json_ensure_object(entry, "samples");
}

void prometheus_label(char **labels, const char *name, const char *value)
{
    if (!value || !*value)
        return;
    char *printable = text_printable(value);
    char *escaped = xcalloc(strlen(printable) + 1, 2), *end = escaped;
    for (const char *at = printable; *at; at++) {
        if (*at == '\\' || *at == '"')
            *end++ = '\\';
        *end++ = *at;
    }
    text_join(labels, ",", "%s=\"%s\"", name, escaped);
    free(escaped);
    free(printable);
}

#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* `pairs` holds names and values in turn. The caller frees the result. */
static char *labels_of(const struct node_verdict *node, const char *const *pairs)
{
    char *labels = NULL;
    prometheus_label(&labels, "node", text_or(node->node->name, "unknown"));
    for (; pairs && pairs[0]; pairs += 2)
        prometheus_label(&labels, pairs[0], pairs[1]);
    return labels;
}

static void set_sample(json_object *samples, const struct node_verdict *node,
                       const char *const *pairs, double value)
{
    char *labels = labels_of(node, pairs);
    if (isfinite(value))
        json_set_number(samples, labels, value);
    free(labels);
}

static void count_sample(json_object *samples, const struct node_verdict *node,
                         const char *const *pairs, double more)
{
    char *labels = labels_of(node, pairs);
    json_set_number(samples, labels, fmax(json_get_number(samples, labels), 0) + more);
    free(labels);
}

static void add_verdict(json_object *families, const struct node_verdict *node)
{
    json_object *samples = family(families, "assay_verdict", "1 for the node's verdict, else 0.");
    for (enum grade grade = GRADE_PASS; grade <= GRADE_FAIL; grade++)
        set_sample(samples, node, LABELS("verdict", grade_name(grade)), node->grade == grade);
    set_sample(family(families, "assay_partial", "1 if options narrowed the run."), node, NULL,
               node->partial);
    set_sample(family(families, "assay_host_only", "1 if only the host was tested."), node, NULL,
               node->host_only);
    if (!node->newest)
        return;
    double start = json_get_number(node->newest->header, "time");
    double end = json_get_number(node->newest->end, "time");
    set_sample(family(families, "assay_last_run_timestamp_seconds",
                      "When the newest run ended; when it began, if it was cut off."),
               node, NULL, fmax(start, end));
    set_sample(family(families, "assay_last_run_duration_seconds", "How long the newest run took."),
               node, NULL, round((end - start) * 1e3) / 1e3);

    samples = family(families, "assay_part_info", "A part's identity.");
    for (size_t i = 0; i < node->newest->part_count; i++) {
        const struct part *part = &node->newest->parts[i];
        set_sample(samples, node,
                   LABELS("part", part->name, "model", part->model, "pci", part->pci, "uuid",
                          part->uuid, "serial", part->serial, "firmware", part->firmware),
                   1);
    }
}

static void add_findings(json_object *families, const struct node_verdict *node)
{
    json_object *totals = family(families, "assay_findings", "Findings by status.");
    json_object *each = family(families, "assay_finding", "Findings by status, check and part.");
    json_object *info = family(families, "assay_finding_info", "A finding's cause and action.");
    for (enum grade grade = GRADE_WARN; grade <= GRADE_FAIL; grade++)
        count_sample(totals, node, LABELS("status", grade_name(grade)), 0);
    for (size_t i = 0; i < node->finding_count; i++) {
        const struct finding *finding = &node->findings[i];
        const char *status = grade_name(finding->grade);
        count_sample(totals, node, LABELS("status", status), 1);
        count_sample(each, node,
                     LABELS("status", status, "check", finding->check, "part", finding->part,
                            "peer", finding->peer),
                     1);
        /* The message is left out: it holds readings, so each check would begin a new series. */
        set_sample(info, node,
                   LABELS("status", status, "check", finding->check, "part", finding->part, "peer",
                          finding->peer, "serial",
                          finding->identity ? finding->identity->serial : NULL, "cause",
                          finding->cause, "action", finding->action),
                   1);
    }
}

static void add_reading(json_object *families, const struct node_verdict *node,
                        const struct series *series, const struct figure *figure)
{
    const struct metric *metric = figure->metric;
    size_t row = 0;
    while (row < COUNT(base_units) && strcmp(base_units[row].unit, text_or(metric->unit, "")) != 0)
        row++;
    bool known = row < COUNT(base_units);
    char *name = xformat("assay_reading%s%s", known ? "_" : "", known ? base_units[row].base : "");
    char *bytes = series->sweep ? xformat("%.0f", figure_bytes(figure)) : NULL;
    set_sample(family(families, name, "A figure of a benchmark. One that is unreadable is absent."),
               node,
               LABELS("bench", metric->bench, "name", metric->name, "part", metric->part, "peer",
                      metric->peer, "variant", series->variant, "bytes", bytes, "unit",
                      known ? NULL : metric->unit),
               metric->value * (known ? base_units[row].scale : 1));
    free(bytes);
    free(name);
}

static void add_readings(json_object *families, const struct node_verdict *node)
{
    for (size_t s = 0; s < node->section_count; s++) {
        struct series_list list = series_collect(node, node->sections[s].bench);
        for (size_t i = 0; i < list.count; i++)
            for (size_t f = 0; f < list.items[i].count; f++)
                add_reading(families, node, &list.items[i], list.items[i].figures[f]);
        series_list_free(&list);
    }
}

static void put_family(struct draft *draft, const char *name, json_object *entry)
{
    char *heading =
        xformat("# HELP %s %s\n# TYPE %s gauge\n", name, json_get_text(entry, "help"), name);
    FILE *out = draft_begin_piece(draft, heading);
    free(heading);
    json_object *samples = json_get(entry, "samples");
    json_object_object_foreach (samples, labels, value) {
        fprintf(out, "%s{%s} %.15g\n", name, labels, json_object_get_double(value));
    }
}

void prometheus_put_node(struct draft *draft, const struct node_verdict *node)
{
    json_object *families = json_object_new_object();
    add_verdict(families, node);
    add_findings(families, node);
    add_readings(families, node);
    json_object_object_foreach (families, name, entry) {
        put_family(draft, name, entry);
    }
    json_object_put(families);
}
