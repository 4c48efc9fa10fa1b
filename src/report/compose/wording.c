#include <ctype.h>
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/units.h"
#include "report/compose/compose.h"

void range_add(struct range *range, double value)
{
    if (!isfinite(value))
        return;
    range->low = range->count ? fmin(range->low, value) : value;
    range->high = range->count ? fmax(range->high, value) : value;
    range->count++;
}

char *say_range(struct range range, int decimals, const char *unit)
{
    if (range.count == 0)
        return NULL;
    char *low = xformat("%.*f", decimals, range.low), *high = xformat("%.*f", decimals, range.high);
    char *text =
        strcmp(low, high) == 0 ? xformat("%s%s", low, unit) : xformat("%s-%s%s", low, high, unit);
    free(low);
    free(high);
    return text;
}

char *say_value(double value, const char *unit)
{
    if (isnan(value))
        return xstrdup("n/a");
    return xformat("%s%s%s", format_figure(value).text, unit && *unit ? " " : "",
                   text_or(unit, ""));
}

char *say_limit(const struct figure *figure)
{
    struct range min = {0}, max = {0};
    range_add(&min, figure->min);
    range_add(&max, figure->max);
    return say_limits(min, max);
}

static char *say_bound(struct range bound)
{
    struct quantity low = format_figure(bound.low), high = format_figure(bound.high);
    return strcmp(low.text, high.text) ? xformat("%s-%s", low.text, high.text) : xstrdup(low.text);
}

char *say_limits(struct range min, struct range max)
{
    char *least = say_bound(min), *most = say_bound(max), *words = NULL;
    if (min.count && max.count)
        words = strcmp(least, most) ? xformat("%s to %s", least, most) : xformat("= %s", least);
    else if (min.count || max.count)
        words = xformat("%s %s", min.count ? ">=" : "<=", min.count ? least : most);
    free(least);
    free(most);
    return words;
}

static size_t stem_length(const char *name)
{
    size_t length = strlen(name);
    while (length > 0 && isdigit((unsigned char)name[length - 1]))
        length--;
    return length;
}

static bool follows(const char *name, const char *before)
{
    size_t stem = stem_length(name);
    int64_t number, earlier;
    return stem == stem_length(before) && strncmp(name, before, stem) == 0 &&
           parse_integer(name + stem, &number) && parse_integer(before + stem, &earlier) &&
           number - 1 == earlier;
}

char *say_parts(const struct names *parts)
{
    char *words = NULL;
    for (size_t first = 0, last; first < parts->count; first = last + 1) {
        last = first;
        while (last + 1 < parts->count && follows(parts->items[last + 1], parts->items[last]))
            last++;
        text_join(&words, ", ", "%s", parts->items[first]);
        if (last > first)
            text_join(&words, "-", "%s", parts->items[last] + stem_length(parts->items[last]));
    }
    return words;
}

char *say_members(json_object *object, const char *left_out)
{
    char *words = NULL;
    if (!json_object_is_type(object, json_type_object))
        return NULL;
    json_object_object_foreach (object, key, value) {
        double number = json_get_number(object, key);
        const char *text = json_get_text(object, key), *suffix = strrchr(key, '_');
        bool is_size = number >= 0 && number < 0x1p63;
        if (!value || (left_out && strcmp(key, left_out) == 0))
            continue;
        if (json_object_is_type(value, json_type_boolean))
            text_join(&words, ", ", "%s%s", json_object_get_boolean(value) ? "" : "not ", key);
        else if (strcmp(key, "bytes") == 0 && is_size)
            text_join(&words, ", ", "size %s", format_bytes((uint64_t)number).text);
        else if (suffix && strcmp(suffix, "_bytes") == 0 && is_size)
            text_join(&words, ", ", "%.*s %s", (int)(suffix - key), key,
                      format_bytes((uint64_t)number).text);
        else if (json_object_is_type(value, json_type_double))
            text_join(&words, ", ", "%s %s", key, format_figure(number).text);
        else
            text_join(&words, ", ", "%s %s", key, text ? text : json_line(value));
    }
    return words;
}

char *say_findings(const struct node_verdict *node, const char *part)
{
    size_t counts[GRADE_FAIL + 1] = {0};
    struct names failed = {0};
    for (size_t i = 0; i < node->finding_count; i++) {
        const struct finding *finding = &node->findings[i];
        if (part && strcmp(text_or(finding->part, ""), part) != 0)
            continue;
        counts[finding->grade]++;
        if (!part && finding->grade == GRADE_FAIL)
            names_add(&failed, finding->part);
    }
    char *words = NULL;
    if (counts[GRADE_FAIL])
        text_join(&words, ", ", "%zu failure%s", counts[GRADE_FAIL], plural(counts[GRADE_FAIL]));
    char *where = say_parts(&failed);
    if (where)
        text_join(&words, " ", "(%s)", where);
    if (counts[GRADE_INCOMPLETE])
        text_join(&words, ", ", "%zu gap%s%s", counts[GRADE_INCOMPLETE],
                  plural(counts[GRADE_INCOMPLETE]), part ? "" : " in the evidence");
    if (counts[GRADE_WARN])
        text_join(&words, ", ", "%zu warning%s", counts[GRADE_WARN], plural(counts[GRADE_WARN]));
    free(where);
    free(failed.items);
    return words;
}

char *say_readings(const struct series *series)
{
    struct range values = {0};
    for (size_t i = 0; i < series->count; i++)
        range_add(&values, series->figures[i]->metric->value);
    const char *unit = series->figures[0]->metric->unit;
    if (values.count == 0)
        return say_value(NAN, NULL);
    if (strcmp(format_figure(values.low).text, format_figure(values.high).text) == 0)
        return say_value(values.low, unit);
    return xformat("%s-%s %s", format_figure(values.low).text, format_figure(values.high).text,
                   text_or(unit, ""));
}

/* "FAIL on gpu3", "WARN on 14 links", or NULL where all is well. */
static char *say_misses(const struct series *series, enum grade worst)
{
    struct names parts = {0};
    size_t count = 0;
    for (size_t i = 0; i < series->count; i++)
        if (series->figures[i]->grade >= GRADE_WARN) {
            names_add(&parts, series->figures[i]->metric->part);
            count++;
        }
    char *where = series->matrix ? xformat("%zu link%s", count, plural(count)) : say_parts(&parts);
    char *text = count ? xformat("%s on %s", grade_name(worst), text_or(where, "the node")) : NULL;
    free(where);
    free(parts.items);
    return text;
}

char *say_standing(const struct series *series)
{
    const struct figure *worst = series_worst(series, NULL, NULL);
    struct range share = {0};
    for (size_t i = 0; i < series->count; i++)
        range_add(&share, 100 * figure_share_of_peak(series->figures[i]));
    char *words = NULL;
    char *misses = say_misses(series, worst->grade), *shares = say_range(share, 0, "%");
    char *limit = say_limit(worst);
    text_join(&words, "; ", "%s", text_or(misses, ""));
    if (shares && worst->metric->peak > 0)
        text_join(&words, "; ", "%s of peak %s", shares, format_figure(worst->metric->peak).text);
    if (worst->healthy) {
        struct range healthy = {worst->healthy->low, worst->healthy->high, 2};
        char *figures = say_range(healthy, healthy.low < 100, "");
        text_join(&words, "; ", "healthy %s", figures);
        free(figures);
    }
    if (limit)
        text_join(&words, "; ", "limit %s", limit);
    else if (worst->grade == GRADE_INFO)
        text_join(&words, "; ", "no limit");
    free(misses);
    free(shares);
    free(limit);
    return words;
}

char *say_fleet_metric(const struct fleet_metric *metric)
{
    char *traits = NULL;
    char *method = say_members(metric->method, NULL);
    text_join(&traits, ", ", "%s", text_or(metric->model, ""));
    text_join(&traits, ", ", "%s", text_or(method, ""));
    text_join(&traits, ", ", "%s", text_or(metric->group, ""));
    char *text = traits ? xformat("%s/%s (%s)", metric->bench, metric->name, traits)
                        : xformat("%s/%s", metric->bench, metric->name);
    free(traits);
    free(method);
    return text;
}

char *say_troubled(const struct node_verdict *node, const struct section *section)
{
    struct names parts = {0};
    for (size_t i = 0; section->grade >= GRADE_WARN && i < node->finding_count; i++) {
        const struct finding *finding = &node->findings[i];
        if (finding->grade == section->grade &&
            strcmp(text_or(finding->bench, ""), section->bench) == 0)
            names_add(&parts, finding->part);
    }
    char *text = say_parts(&parts);
    free(parts.items);
    return text;
}

char *say_gpus(const struct run *run)
{
    struct names models = {0};
    for (size_t i = 0; run && i < run->part_count; i++)
        if (same_text(run->parts[i].kind, "gpu"))
            names_add(&models, text_or(run->parts[i].model, "unknown GPU"));
    char *words = NULL;
    for (size_t m = 0; run && m < models.count; m++) {
        size_t count = 0;
        for (size_t i = 0; i < run->part_count; i++)
            count += same_text(run->parts[i].kind, "gpu") &&
                     strcmp(text_or(run->parts[i].model, "unknown GPU"), models.items[m]) == 0;
        text_join(&words, ", ", "%zu x %s", count, models.items[m]);
    }
    free(models.items);
    return words;
}

char *say_not_judged(const struct node_verdict *node)
{
    struct names judged[2] = {0}, lacking[2] = {0}; /* off the host's CPUs, and on them */
    for (size_t i = 0; i < node->figure_count; i++) {
        const struct figure *figure = &node->figures[i];
        bool on_host = !strncmp(text_or(figure->metric->part, ""), "numa", strlen("numa"));
        if (figure->speed_judged || figure->speed_not_judged)
            names_add(&(figure->speed_judged ? judged : lacking)[on_host], figure->metric->bench);
    }
    char *words = NULL;
    for (size_t on_host = 0; on_host < COUNT(lacking); on_host++)
        for (size_t i = 0; i < lacking[on_host].count; i++) {
            const char *bench = lacking[on_host].items[i];
            bool on_both = on_host && (names_have(judged, bench) || names_have(lacking, bench));
            if (!names_have(&judged[on_host], bench))
                text_join(&words, ", ", "%s%s", bench, on_both ? " on the host" : "");
        }
    for (size_t i = 0; i < COUNT(lacking); i++) {
        free(judged[i].items);
        free(lacking[i].items);
    }
    return words;
}
