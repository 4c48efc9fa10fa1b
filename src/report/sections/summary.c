/* At a glance: a grade for each part, and for each benchmark with the evidence that it rests on. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/units.h"
#include "report/compose/compose.h"

enum { MOST_TILES = 8 };

static void add_badges(struct document *document, const struct node_verdict *node)
{
    struct block *badges = document_add(document, BLOCK_BADGES, NULL);
    struct names parts = {0};
    for (size_t i = 0; node->newest && i < node->newest->part_count; i++) {
        const char *kind = text_or(node->newest->parts[i].kind, "");
        if (strcmp(kind, "gpu") == 0 || strcmp(kind, "nic") == 0)
            names_add(&parts, node->newest->parts[i].name);
    }
    for (size_t i = 0; i < node->finding_count; i++)
        if (node->findings[i].grade >= GRADE_WARN)
            names_add(&parts, node->findings[i].part);
    for (size_t p = 0; parts.count > 1 && p < parts.count; p++) {
        enum grade grade = part_grade(node, parts.items[p]);
        char *label = part_label(node_find_part(node, parts.items[p]), parts.items[p]);
        block_cellf(badges, CELL_GRADE, "%s %s", label,
                    grade == GRADE_INFO ? "not judged" : grade_name(grade))
            ->grade = grade;
        free(label);
    }
    free(parts.items);
}

static void add_tile(struct block *tiles, const struct series *series, const char *bench)
{
    struct series every_link = *series;
    every_link.matrix = false; /* A tile gives the range, so its label must not say "(min)". */
    struct series row = series_headline(&every_link, bench);
    row.matrix = series->matrix;
    if (row.count > 0) {
        enum grade grade = series_worst(&row, NULL, NULL)->grade;
        block_cell(tiles, CELL_GRADE, row.label)->grade = grade;
        block_take(tiles, say_readings(&row));
        block_take(tiles, say_standing(&row));
    }
    free(row.label);
    free(row.figures);
}

static void add_glance(struct document *document, const struct node_verdict *node)
{
    struct block *tiles = document_add(document, BLOCK_TILES, NULL);
    for (size_t s = 0; s < node->section_count; s++) {
        const char *bench = node->sections[s].bench;
        struct series_list list = series_collect(node, bench);
        struct names told = {0};
        for (size_t i = 0; i < list.count && tiles->cell_count < 3 * MOST_TILES; i++) {
            const char *name = list.items[i].name;
            if (!benchmark_matches(catalog_benchmark(bench)->glance, name) ||
                names_have(&told, name))
                continue;
            names_add(&told, name);
            add_tile(tiles, &list.items[i], bench);
        }
        free(told.items);
        series_list_free(&list);
    }
}

static void add_section(struct block *table, const struct node_verdict *node,
                        const struct section *section)
{
    struct names parts = {0};
    struct range share = {0};
    size_t figures = 0, judged = 0;
    for (size_t i = 0; i < node->figure_count; i++) {
        const struct figure *figure = &node->figures[i];
        if (strcmp(figure->metric->bench, section->bench) != 0)
            continue;
        figures++;
        judged += figure->grade != GRADE_INFO && figure->grade != GRADE_INCOMPLETE;
        range_add(&share, 100 * figure_share_of_peak(figure));
        names_add(&parts, figure->metric->part);
    }

    block_cell(table, CELL_TEXT, section->bench);
    block_cell(table, CELL_TEXT, catalog_benchmark(section->bench)->title);
    block_grade(table, section->grade);
    block_take(table, say_troubled(node, section));
    if (figures > 0)
        block_cellf(table, CELL_TEXT, "%zu of %zu", judged, figures);
    else
        block_cell(table, CELL_TEXT, "no figures");
    block_take(table, say_range(share, 0, "%"));
    block_take(table, say_parts(&parts));
    free(parts.items);
}

static void add_left_out(struct document *document, json_object *header)
{
    char *absent = NULL;
    json_array_foreach (entry, json_get(header, "not_planned")) {
        const char *name = json_get_text(entry, "case");
        text_join(&absent, ", ", "%s%s%s (%s)", text_or(json_get_text(entry, "bench"), "?"),
                  name ? "/" : "", text_or(name, ""),
                  text_or(json_get_text(entry, "reason"), "no reason given"));
    }
    char *narrowed = say_members(json_get(header, "partial"), NULL);
    if (absent || narrowed) {
        struct block *list = document_add(document, BLOCK_LIST, NULL);
        if (absent)
            block_cellf(list, CELL_TEXT, "Not planned: %s", absent);
        if (narrowed)
            block_cellf(list, CELL_TEXT, "Partial run: %s", narrowed);
    }
    free(narrowed);
    free(absent);
}

void compose_summary(struct document *document, const struct node_verdict *node)
{
    if (node->section_count > (document->depth == DEPTH_BRIEF ? 1U : 0U)) {
        document_add(document, BLOCK_HEADING, "Summary");
        if (document->drawn)
            add_glance(document, node);
        struct block *table = document_table(document, NULL,
                                             TITLES("Benchmark", "?Covers", "Result", "Where",
                                                    ">Figures judged", ">Of peak", "Measured on"));
        for (size_t i = 0; i < node->section_count; i++)
            add_section(table, node, &node->sections[i]);
    }
    add_left_out(document, node->newest ? node->newest->header : NULL);
}

const struct report_section sections_summary[] = {
    {10, IN_DRAWN, .node = add_badges},
    {30, IN_BRIEF | IN_LONG, .node = compose_summary},
    {0},
};
