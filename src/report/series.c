#include "report/series.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/map.h"
#include "base/units.h"
#include "catalog/benchmarks.h"
#include "report/text.h"

/* Notes in `keys` each member of `a` that `b` lacks or holds another value for. */
static void note_differences(json_object *keys, json_object *a, json_object *b)
{
    if (!json_object_is_type(a, json_type_object))
        return;
    json_object_object_foreach (a, key, value) {
        if (!json_object_equal(value, json_get(b, key)))
            json_set_bool(keys, key, true);
    }
}

/* For each metric's name, the params that vary between its figures on one and the same link or
 * part. Params that only differ from part to part, such as free memory, do not split a row.
 * The mode does: training is filed under the host, and inference under each GPU. */
static json_object *varying_params(const struct figure *const *figures, size_t count)
{
    json_object *varying = json_object_new_object();
    struct map first_at_place = {0}, first_of_name = {0};
    for (size_t i = 0; i < count; i++) {
        const struct metric *metric = figures[i]->metric;
        json_object *keys = json_ensure_object(varying, metric->name);
        size_t first =
            map_get_or_set(&first_at_place, KEY(metric->name, metric->part, metric->peer), i);
        json_object *earlier = figures[first]->metric->params;
        if (first != i) {
            note_differences(keys, metric->params, earlier);
            note_differences(keys, earlier, metric->params);
        }
        earlier = figures[map_get_or_set(&first_of_name, KEY(metric->name), i)]->metric->params;
        if (!json_object_equal(json_get(metric->params, "mode"), json_get(earlier, "mode")))
            json_set_bool(keys, "mode", true);
    }
    map_free(&first_at_place);
    map_free(&first_of_name);
    return varying;
}

static char *variant_of(const struct metric *metric, json_object *keys)
{
    char *variant = NULL;
    json_object_object_foreach (keys, key, unused) {
        (void)unused;
        json_object *value = json_get(metric->params, key);
        if (!value || (strcmp(key, "bytes") == 0 && !isnan(json_get_number(metric->params, key))))
            continue;
        if (!json_object_is_type(value, json_type_boolean))
            text_join(&variant, " ", "%s=%s", key, json_object_get_string(value));
        else if (json_object_get_boolean(value))
            text_join(&variant, " ", "%s", key);
    }
    return variant;
}

static bool is_matrix(const struct series *series)
{
    json_object *peer_of = json_object_new_object();
    bool matrix = false;
    for (size_t i = 0; i < series->count && !matrix; i++) {
        const struct metric *metric = series->figures[i]->metric;
        if (!metric->peer || !metric->part)
            continue;
        const char *earlier = json_get_text(peer_of, metric->part);
        matrix = (earlier && strcmp(earlier, metric->peer) != 0) ||
                 (json_get(peer_of, metric->peer) && strcmp(metric->peer, metric->part) != 0);
        json_set_text(peer_of, metric->part, metric->peer);
    }
    json_object_put(peer_of);
    return matrix;
}

struct series_list series_collect(const struct node_verdict *node, const char *bench)
{
    const struct figure **figures = NULL;
    size_t count = 0;
    for (size_t i = 0; i < node->figure_count; i++) {
        const char *own = node->figures[i].metric->bench;
        if (*own == *bench && strcmp(own, bench) == 0)
            *APPEND(figures, count) = &node->figures[i];
    }
    struct series_list list = series_of(figures, count);
    free(figures);
    return list;
}

struct series_list series_of(const struct figure *const *figures, size_t count)
{
    struct series_list list = {0};
    json_object *varying = varying_params(figures, count);
    struct map index = {0};
    for (size_t i = 0; i < count; i++) {
        const struct metric *metric = figures[i]->metric;
        json_object *keys = json_get(varying, metric->name);
        char *variant = variant_of(metric, keys);
        size_t number =
            map_get_or_set(&index, KEY(metric->name, variant, metric->unit), list.count);
        if (number >= list.count)
            *APPEND(list.items, list.count) = (struct series){
                .name = metric->name,
                .variant = variant,
                .label = xformat("%s%s%s", metric->name, variant ? " " : "", text_or(variant, "")),
                .sweep = json_get_bool(keys, "bytes"),
            };
        else
            free(variant);
        struct series *series = &list.items[number];
        series->sweep &= figure_bytes(figures[i]) >= 0;
        *APPEND(series->figures, series->count) = figures[i];
    }
    for (size_t i = 0; i < list.count; i++)
        list.items[i].matrix = is_matrix(&list.items[i]);
    map_free(&index);
    json_object_put(varying);
    return list;
}

void series_list_free(struct series_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i].variant);
        free(list->items[i].label);
        free(list->items[i].figures);
    }
    free(list->items);
}

struct series series_at_size(const struct series *series, double bytes)
{
    struct series chosen = {.name = series->name, .matrix = series->matrix};
    for (size_t i = 0; i < series->count; i++)
        if (!series->sweep || figure_bytes(series->figures[i]) == bytes)
            *APPEND(chosen.figures, chosen.count) = series->figures[i];
    return chosen;
}

static bool is_worse(const struct figure *a, const struct figure *b)
{
    if (a->grade != b->grade)
        return a->grade > b->grade;
    if (a->metric->better == BETTER_LOWER)
        return a->metric->value > b->metric->value;
    return a->metric->value < b->metric->value;
}

const struct figure *series_worst(const struct series *series, const char *part, const char *peer)
{
    const struct figure *worst = NULL;
    for (size_t i = 0; i < series->count; i++) {
        const struct figure *figure = series->figures[i];
        if ((part && strcmp(text_or(figure->metric->part, ""), part) != 0) ||
            (peer && strcmp(text_or(figure->metric->peer, ""), peer) != 0))
            continue;
        if (!worst || is_worse(figure, worst))
            worst = figure;
    }
    return worst;
}

double figure_bytes(const struct figure *figure)
{
    return json_get_number(figure->metric->params, "bytes");
}

double figure_share_of_peak(const struct figure *figure)
{
    const struct metric *metric = figure->metric;
    if (!(metric->peak > 0))
        return NAN;
    double share = metric->better == BETTER_LOWER ? metric->peak / metric->value
                                                  : metric->value / metric->peak;
    return isfinite(share) ? share : NAN;
}

/* Where `name` is, or belongs. */
static size_t names_position(const struct names *names, const char *name)
{
    size_t low = 0, high = names->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strverscmp(names->items[middle], name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool names_have(const struct names *names, const char *name)
{
    size_t at = names_position(names, name);
    return at < names->count && strcmp(names->items[at], name) == 0;
}

void names_add(struct names *names, const char *name)
{
    name = text_or(name, "");
    if (names_have(names, name))
        return;
    size_t at = names_position(names, name);
    (void)APPEND(names->items, names->count);
    memmove(&names->items[at + 1], &names->items[at],
            (names->count - 1 - at) * sizeof *names->items);
    names->items[at] = name;
}

const struct part *node_find_part(const struct node_verdict *node, const char *name)
{
    const struct part *part = name && node->newest ? run_find_part(node->newest, name) : NULL;
    for (size_t i = node->node->run_count; name && !part && i > 0; i--)
        part = run_find_part(&node->node->runs[i - 1], name);
    return part;
}

bool finding_concerns(const struct finding *finding, const char *part)
{
    const char *named = text_or(finding->part, "");
    return strcmp(named, part) == 0 || (finding->peer && strcmp(finding->peer, part) == 0) ||
           (strcmp(named, "host") == 0 && finding->grade == GRADE_INCOMPLETE);
}

char *part_label(const struct part *part, const char *name)
{
    const char *device = part ? json_get_text(part->json, "device") : NULL;
    if (!device)
        return xstrdup(name);
    double port = json_get_number(part->json, "port");
    return port > 1 ? xformat("%s (%s:%.0f)", name, device, port)
                    : xformat("%s (%s)", name, device);
}

/* Only findings blame: one bad GPU spoils the figures of every link to it. */
enum grade part_grade(const struct node_verdict *node, const char *part)
{
    enum grade grade = GRADE_INFO;
    for (size_t i = 0; i < node->figure_count && grade == GRADE_INFO; i++)
        if (same_text(node->figures[i].metric->part, part) && node->figures[i].grade == GRADE_PASS)
            grade = GRADE_PASS;
    for (size_t i = 0; i < node->finding_count; i++)
        if (finding_concerns(&node->findings[i], part))
            grade = MAX(grade, node->findings[i].grade);
    return grade;
}

struct series series_headline(const struct series *series, const char *bench)
{
    const struct figure *worst = series_worst(series, NULL, NULL);
    double bytes = 0;
    for (size_t i = 0; i < series->count; i++)
        if (worst->grade < GRADE_WARN || series->figures[i]->grade == worst->grade)
            bytes = fmax(bytes, figure_bytes(series->figures[i]));
    char *label = NULL;
    text_join(&label, "", "%s/%s", bench, series->label);
    /* A param that is called as its benchmark is need not be named again. */
    char *key = xformat(" %s=", bench), *repeated = strstr(label, key);
    if (repeated)
        memmove(repeated + 1, repeated + strlen(key), strlen(repeated + strlen(key)) + 1);
    free(key);
    if (series->sweep)
        text_join(&label, " ", "%s", format_bytes((uint64_t)fmin(bytes, 0x1p63)).text);
    if (series->matrix)
        text_join(&label, " ", "%s", worst->metric->better == BETTER_LOWER ? "(max)" : "(min)");
    struct series row = series_at_size(series, bytes);
    row.label = label;
    return row;
}

bool is_main_series(const struct series *series)
{
    return benchmark_matches(catalog_benchmark(series->figures[0]->metric->bench)->brief,
                             series->name);
}
