/* The headline figures, under the headings that data/benchmarks.yaml gives them. */
#include <string.h>

#include "base/alloc.h"
#include "base/units.h"
#include "report/certificate/parts.h"

enum { LONGEST_METHOD = 120 };

/* The teams that a cluster measured it in, such as "pairs"; "" for the node by itself. */
static const char *teams_of(const struct figure *figure)
{
    bool shared = same_text(json_get_text(figure->run->header, "suite"), CLUSTER_SUITE);
    return shared ? text_or(figure->metric->peer, "teams") : "";
}

static bool is_headline(const struct node_verdict *node, const struct figure *figure,
                        const struct benchmark_info *info)
{
    return !strcmp(figure->metric->bench, info->name) && !scope_passes_over(node, figure) &&
           benchmark_matches(info->headline, figure->metric->name);
}

static void add_row(struct series_list *rows, const struct series *series, const char *bench,
                    const char *teams)
{
    struct series row = series_headline(series, bench);
    if (!row.count) {
        free(row.label);
        return;
    }
    if (*teams)
        text_append(&row.label, ", nodes: %s", teams);
    *APPEND(rows->items, rows->count) = row;
}

struct series_list certificate_rows(const struct node_verdict *node, const char *bench)
{
    const struct benchmark_info *info = catalog_benchmark(bench);
    struct series_list rows = {0};
    struct names teams = {0};
    for (size_t i = 0; info->headline && i < node->figure_count; i++)
        if (is_headline(node, &node->figures[i], info))
            names_add(&teams, teams_of(&node->figures[i]));
    const struct figure **figures = xcalloc(teams.count ? node->figure_count : 0, sizeof *figures);
    for (size_t t = 0; t < teams.count; t++) {
        size_t count = 0;
        for (size_t i = 0; i < node->figure_count; i++)
            if (is_headline(node, &node->figures[i], info) &&
                !strcmp(teams_of(&node->figures[i]), teams.items[t]))
                figures[count++] = &node->figures[i];
        struct series_list list = series_of(figures, count);
        for (size_t i = 0; i < list.count; i++)
            add_row(&rows, &list.items[i], bench, teams.items[t]);
        series_list_free(&list);
    }
    free(figures);
    free(teams.items);
    return rows;
}

static char *say_param(const char *key, json_object *value)
{
    if (!strcmp(key, "seconds"))
        return xstrdup(format_seconds(json_object_get_double(value)).text);
    return xformat("%s %s", key, text_or(json_object_get_string(value), "none"));
}

/* "burn: 10 min", or NULL. */
static char *say_method(const struct node_verdict *node, const struct benchmark_info *info)
{
    json_object *said = json_object_new_object();
    char *words = NULL;
    for (size_t i = 0; info->method && i < node->figure_count; i++) {
        const struct figure *figure = &node->figures[i];
        if (strcmp(figure->metric->bench, info->name) != 0 || scope_passes_over(node, figure) ||
            *teams_of(figure) || !json_object_is_type(figure->metric->params, json_type_object))
            continue;
        json_object_object_foreach (figure->metric->params, key, value) {
            char *param = benchmark_matches(info->method, key) ? say_param(key, value) : NULL;
            if (param && !json_get(said, param)) {
                text_join(&words, ", ", "%s%s%s", words ? "" : info->name, words ? "" : ": ",
                          param);
                json_set_bool(said, param, true);
            }
            free(param);
        }
    }
    json_object_put(said);
    return words;
}

/* Drops the best rows, from the end. */
static size_t keep_worst(struct series_list *rows, size_t most)
{
    size_t dropped = 0;
    for (; rows->count > most; dropped++) {
        size_t best = 0;
        for (size_t i = 0; i < rows->count; i++)
            if (series_worst(&rows->items[i], NULL, NULL)->grade <=
                series_worst(&rows->items[best], NULL, NULL)->grade)
                best = i;
        free(rows->items[best].label);
        free(rows->items[best].figures);
        memmove(&rows->items[best], &rows->items[best + 1],
                (--rows->count - best) * sizeof *rows->items);
    }
    return dropped;
}

static void add_heading(struct document *document, const char *title, enum grade grade, bool tested,
                        const char *note)
{
    const char *result = grade != GRADE_INFO ? grade_name(grade)
                         : tested            ? "not judged"
                                             : "not tested";
    if (document->drawn && grade != GRADE_INFO) {
        struct block *heading = document_add(document, BLOCK_HEADING, title);
        heading->grade = grade;
        block_cell(heading, CELL_TEXT, note);
    } else if (note) {
        document_addf(document, BLOCK_HEADING, "%s: %s (%s)", title, result, note);
    } else {
        document_addf(document, BLOCK_HEADING, "%s: %s", title, result);
    }
}

static bool has_figure(const struct node_verdict *node, const char *bench)
{
    for (size_t i = 0; i < node->figure_count; i++)
        if (!strcmp(node->figures[i].metric->bench, bench) &&
            !scope_passes_over(node, &node->figures[i]))
            return true;
    return false;
}

/* Those of no benchmark, such as a logged Xid or a missing GPU. They count beside the watcher's. */
static enum grade grade_of_other_faults(const struct node_verdict *node)
{
    enum grade worst = GRADE_INFO;
    for (size_t i = 0; i < node->finding_count; i++)
        if (!node->findings[i].bench && node->findings[i].grade != GRADE_INCOMPLETE)
            worst = MAX(worst, node->findings[i].grade);
    return worst;
}

/* `first` is the first benchmark that names it. */
static void add_section(struct document *document, const struct node_verdict *node,
                        const struct benchmark_info *first, size_t most_rows)
{
    struct series_list rows = {0};
    enum grade grade = GRADE_INFO;
    bool tested = false;
    char *note = NULL;
    for (const struct benchmark_info *info = first; info->name; info++) {
        if (!same_text(info->certificate, first->certificate))
            continue;
        bool measured = has_figure(node, info->name);
        tested |= measured;
        for (size_t i = 0; i < node->section_count; i++)
            if (!strcmp(node->sections[i].bench, info->name) &&
                (measured || node->sections[i].grade >= GRADE_WARN))
                grade = MAX(grade, node->sections[i].grade);
        if (!strcmp(info->name, WATCHER_BENCH))
            grade = MAX(grade, grade_of_other_faults(node));
        struct series_list own = certificate_rows(node, info->name);
        for (size_t i = 0; i < own.count; i++)
            *APPEND(rows.items, rows.count) = own.items[i];
        free(own.items);
        char *method = say_method(node, info);
        text_join(&note, "; ", "%s", text_or(method, ""));
        free(method);
    }
    note = certificate_cut(note, LONGEST_METHOD);
    size_t dropped = keep_worst(&rows, most_rows);
    if (dropped)
        text_join(&note, "; ", "%zu more in the whole report", dropped);
    add_heading(document, first->certificate, grade, tested, note);
    compose_rows(document, &rows);
    series_list_free(&rows);
    free(note);
}

void certificate_compose_sections(struct document *document, const struct node_verdict *node,
                                  size_t most_rows)
{
    struct names told = {0};
    for (const struct benchmark_info *info = catalog_benchmarks(NULL); info->name; info++)
        if (info->certificate && !names_have(&told, info->certificate)) {
            names_add(&told, info->certificate);
            add_section(document, node, info, most_rows);
        }
    free(told.items);
}
