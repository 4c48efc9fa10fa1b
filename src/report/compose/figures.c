/* Tables of figures: metric by part, part by peer, and size by metric. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/map.h"
#include "base/units.h"
#include "report/compose/compose.h"

enum { COLUMNS_A_TABLE = 8, ROOMY_PARTS = 4 };

static void add_reading(struct block *table, const struct figure *figure)
{
    struct document_cell *cell =
        block_take(table, figure ? say_value(figure->metric->value, NULL) : NULL);
    cell->kind = CELL_READING;
    cell->grade = figure ? figure->grade : GRADE_INFO;
}

/* What a row's figures have in common. */
struct overall {
    struct range peak, share, healthy, min, max;
    enum grade grade;
    const struct figure *limited;
};

static void overall_add(struct overall *overall, const struct figure *figure)
{
    if (!figure)
        return;
    range_add(&overall->peak, figure->metric->peak > 0 ? figure->metric->peak : NAN);
    range_add(&overall->share, 100 * figure_share_of_peak(figure));
    if (figure->healthy) {
        range_add(&overall->healthy, figure->healthy->low);
        range_add(&overall->healthy, figure->healthy->high);
    }
    range_add(&overall->min, figure->min);
    range_add(&overall->max, figure->max);
    bool has_limit = !isnan(figure->min) || !isnan(figure->max);
    if (has_limit && (!overall->limited || figure->grade > overall->limited->grade))
        overall->limited = figure;
    overall->grade = MAX(overall->grade, figure->grade);
}

static void add_overall_columns(struct block *table)
{
    block_column(table, "Peak", COLUMN_RIGHT | COLUMN_OPTIONAL);
    block_column(table, "Of peak", COLUMN_RIGHT | COLUMN_OPTIONAL);
    block_column(table, "Healthy", COLUMN_RIGHT | COLUMN_OPTIONAL);
    block_column(table, "Limit", COLUMN_RIGHT);
    block_column(table, "Grade", 0);
}

/* Where the parts' limits differ, the one that the worst figure missed is still worth showing. */
static void add_overall_cells(struct block *table, const struct overall *overall)
{
    if (overall->peak.low == overall->peak.high)
        block_take(table, overall->peak.count ? say_value(overall->peak.low, NULL) : NULL);
    else
        block_take(table, say_range(overall->peak, overall->peak.low < 100, ""));
    block_take(table, say_range(overall->share, 1, "%"));
    block_take(table, say_range(overall->healthy, overall->healthy.low < 100, ""));
    bool missed = overall->limited && overall->limited->grade >= GRADE_WARN;
    block_take(table,
               missed ? say_limit(overall->limited) : say_limits(overall->min, overall->max));
    block_grade(table, overall->grade);
}

/* "gpu" for a series on gpu0 and gpu1. Series of one kind share a table. */
static bool same_kind(const struct series *a, const struct series *b)
{
    const char *one = text_or(a->figures[0]->metric->part, "");
    const char *other = text_or(b->figures[0]->metric->part, "");
    size_t length = strcspn(one, "0123456789");
    return length == strcspn(other, "0123456789") && strncmp(one, other, length) == 0;
}

static void add_grid(struct document *document, const struct series *const *rows, size_t row_count,
                     const char *const *parts, size_t part_count)
{
    struct block *table = document_add(document, BLOCK_TABLE, NULL);
    block_column(table, "Metric", 0);
    for (size_t p = 0; p < part_count; p++)
        block_column(table, text_or(parts[p], "Value"), COLUMN_RIGHT);
    block_column(table, "Unit", 0);
    add_overall_columns(table);
    for (size_t r = 0; r < row_count; r++) {
        const struct figure *figures[COLUMNS_A_TABLE], *any = NULL;
        struct overall overall = {0};
        for (size_t p = 0; p < part_count; p++) {
            figures[p] = series_worst(rows[r], parts[p], NULL);
            overall_add(&overall, figures[p]);
            any = figures[p] ? figures[p] : any;
        }
        if (!any)
            continue;
        block_cell(table, CELL_TEXT, rows[r]->label);
        for (size_t p = 0; p < part_count; p++) {
            add_reading(table, figures[p]);
            if (part_count == 1)
                table->cells[table->cell_count - 1].kind = CELL_TEXT; /* The grade is beside it. */
        }
        block_cell(table, CELL_TEXT, any->metric->unit);
        if (document->certificate && part_count > ROOMY_PARTS)
            overall.peak = overall.healthy = (struct range){0};
        add_overall_cells(table, &overall);
    }
}

/* A state of each of a part's links, such as those above it on the bus, is given by the worst. */
static bool needs_matrix(const struct series *series)
{
    const struct metric *metric = series->figures[0]->metric;
    return series->matrix && (!shows_states(metric->bench) || metric_is_speed(metric));
}

static void add_grids(struct document *document, const struct series_list *list, bool plain_only)
{
    bool *done = xcalloc(list->count + 1, sizeof *done);
    for (size_t i = 0; i < list->count; i++)
        done[i] = plain_only && (list->items[i].sweep || needs_matrix(&list->items[i]));
    for (size_t first = 0; first < list->count; first++) {
        if (done[first])
            continue;
        const struct series **rows = NULL;
        size_t row_count = 0;
        struct names parts = {0};
        for (size_t i = first; i < list->count; i++) {
            const struct series *series = &list->items[i];
            if (done[i] || !same_kind(series, &list->items[first]))
                continue;
            done[i] = true;
            *APPEND(rows, row_count) = series;
            for (size_t f = 0; f < series->count; f++)
                names_add(&parts, series->figures[f]->metric->part);
        }
        for (size_t p = 0; p < parts.count; p += COLUMNS_A_TABLE)
            add_grid(document, rows, row_count, parts.items + p,
                     MIN(parts.count - p, (size_t)COLUMNS_A_TABLE));
        free(parts.items);
        free(rows);
    }
    free(done);
}

void compose_rows(struct document *document, const struct series_list *list)
{
    add_grids(document, list, false);
}

static void add_matrix(struct document *document, const struct series *series)
{
    struct names parts = {0}, peers = {0};
    for (size_t i = 0; i < series->count; i++) {
        names_add(&parts, series->figures[i]->metric->part);
        names_add(&peers, series->figures[i]->metric->peer);
    }
    for (size_t first = 0; first < peers.count; first += COLUMNS_A_TABLE) {
        size_t end = MIN(peers.count, first + COLUMNS_A_TABLE);
        struct block *table = document_addf(
            document, BLOCK_TABLE, "%s (%s), from each row's part to each column's:", series->label,
            text_or(series->figures[0]->metric->unit, "no unit"));
        block_column(table, "Part", 0);
        for (size_t c = first; c < end; c++)
            block_column(table, peers.items[c], COLUMN_RIGHT);
        add_overall_columns(table);
        for (size_t r = 0; r < parts.count; r++) {
            struct overall overall = {0};
            block_cell(table, CELL_TEXT, parts.items[r]);
            for (size_t c = first; c < end; c++) {
                const struct figure *figure = series_worst(series, parts.items[r], peers.items[c]);
                add_reading(table, figure);
                overall_add(&overall, figure);
            }
            add_overall_cells(table, &overall);
        }
    }
    free(parts.items);
    free(peers.items);
}

/* One series on one part or link, over its sizes. */
struct sweep {
    const struct series *series;
    const struct figure **figures; /* by size */
    size_t count, next;
};

static int by_size(const void *a, const void *b)
{
    double one = figure_bytes(*(const struct figure *const *)a);
    double other = figure_bytes(*(const struct figure *const *)b);
    return (one > other) - (one < other);
}

static void add_sweep_column(struct block *table, const struct sweep *sweep, bool name_metric,
                             bool name_part)
{
    const struct metric *metric = sweep->figures[0]->metric;
    char *title = NULL;
    if (name_metric)
        text_join(&title, " ", "%s", sweep->series->name);
    if (name_part)
        text_join(&title, " ", "%s", text_or(metric->part, ""));
    if (name_part && sweep->series->matrix)
        text_join(&title, ">", "%s", text_or(metric->peer, ""));
    if (name_metric && metric->unit && *metric->unit)
        text_join(&title, " ", "(%s)", metric->unit);
    block_column(table, text_or(title, "Value"), COLUMN_RIGHT);
    free(title);
}

static double next_size(const struct sweep *sweep)
{
    return sweep->next < sweep->count ? figure_bytes(sweep->figures[sweep->next]) : NAN;
}

static void add_sweep_table(struct document *document, struct sweep *sweeps, size_t count)
{
    const struct metric *first = sweeps[0].figures[0]->metric;
    const char *variant = sweeps[0].series->variant;
    bool one_metric = true, one_part = true;
    for (size_t c = 0; c < count; c++) {
        const char *part = text_or(sweeps[c].figures[0]->metric->part, "");
        one_metric &= sweeps[c].series == sweeps[0].series;
        one_part &= strcmp(part, text_or(first->part, "")) == 0 && !sweeps[c].series->matrix;
    }
    struct block *table =
        one_part || !one_metric
            ? document_addf(document, BLOCK_TABLE, "By size%s%s%s%s:", variant ? ", with " : "",
                            text_or(variant, ""), one_part ? ", on " : "",
                            one_part ? text_or(first->part, "the node") : "")
            : document_addf(document, BLOCK_TABLE, "%s (%s), by size:", sweeps[0].series->label,
                            text_or(first->unit, "no unit"));
    block_column(table, "Size", COLUMN_RIGHT);
    for (size_t c = 0; c < count; c++)
        add_sweep_column(table, &sweeps[c], one_part || !one_metric, !one_part);
    add_overall_columns(table);
    for (;;) {
        double bytes = NAN;
        for (size_t c = 0; c < count; c++)
            bytes = fmin(bytes, next_size(&sweeps[c]));
        if (isnan(bytes))
            return;
        struct overall overall = {0};
        block_cell(table, CELL_TEXT, format_bytes((uint64_t)fmin(bytes, 0x1p63)).text);
        for (size_t c = 0; c < count; c++) {
            struct sweep *sweep = &sweeps[c];
            const struct figure *figure =
                next_size(sweep) == bytes ? sweep->figures[sweep->next++] : NULL;
            add_reading(table, figure);
            overall_add(&overall, figure);
        }
        /* Unlike metrics share no peak and no limit. */
        add_overall_cells(table, one_metric ? &overall : &(struct overall){.grade = overall.grade});
    }
}

static void add_sweeps(struct document *document, const struct series_list *list)
{
    struct sweep *sweeps = NULL;
    size_t count = 0;
    struct map index = {0};
    for (size_t i = 0; i < list->count; i++) {
        const struct series *series = &list->items[i];
        for (size_t f = 0; series->sweep && f < series->count; f++) {
            const struct metric *metric = series->figures[f]->metric;
            size_t number = map_get_or_set(
                &index, KEY(key_of_number(i).text, metric->part, metric->peer), count);
            struct sweep *sweep = number < count ? &sweeps[number] : APPEND(sweeps, count);
            sweep->series = series;
            *APPEND(sweep->figures, sweep->count) = series->figures[f];
        }
    }
    for (size_t c = 0; c < count; c++)
        qsort(sweeps[c].figures, sweeps[c].count, sizeof(const struct figure *), by_size);

    /* A series on several parts has tables to itself; those on one part stand side by side if
     * they were measured in the same way. */
    for (size_t first = 0, end; first < count; first = end) {
        bool alone = first + 1 == count || sweeps[first + 1].series != sweeps[first].series;
        for (end = first + 1; end < count && end - first < COLUMNS_A_TABLE; end++) {
            bool next_alone = end + 1 == count || sweeps[end + 1].series != sweeps[end].series;
            bool alike = strcmp(text_or(sweeps[end].series->variant, ""),
                                text_or(sweeps[first].series->variant, "")) == 0;
            if (alone ? !next_alone || !alike : sweeps[end].series != sweeps[first].series)
                break;
        }
        add_sweep_table(document, sweeps + first, end - first);
    }
    for (size_t c = 0; c < count; c++)
        free(sweeps[c].figures);
    free(sweeps);
    map_free(&index);
}

void compose_figures(struct document *document, const struct series_list *list)
{
    add_grids(document, list, true);
    for (size_t i = 0; i < list->count; i++)
        if (needs_matrix(&list->items[i]) && !list->items[i].sweep)
            add_matrix(document, &list->items[i]);
    add_sweeps(document, list);
}
