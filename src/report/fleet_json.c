/* A fleet, and a comparison, as JSON. Lists are written an item at a time: a tree of ten thousand
 * nodes would take more memory than all their figures. */
#include <math.h>

#include "base/alloc.h"
#include "report/fleet.h"
#include "report/formats.h"

/* Takes ownership of the item. */
static void put_item(FILE *out, json_object *item, bool last)
{
    char *text = xformat("  %s%s", json_line(item), last ? "" : ",");
    text_write_json(out, text);
    free(text);
    json_object_put(item);
}

static void put_notes(FILE *out, char *const *notes, size_t count)
{
    fputs("], \"notes\": [\n", out);
    for (size_t i = 0; i < count; i++)
        put_item(out, json_object_new_string(notes[i]), i + 1 == count);
    fputs("]}\n", out);
}

/* Figures were kept as floats, whose later digits mean nothing. */
static void set_figure(json_object *object, const char *key, double value)
{
    char text[32];
    snprintf(text, sizeof text, "%.7g", value);
    json_set_number(object, key, strtod(text, NULL));
}

static json_object *place_json(const char *node, const char *part, const char *peer)
{
    json_object *object = json_object_new_object();
    json_set_text(object, "node", node);
    json_set_text(object, "part", part);
    json_set_text(object, "peer", peer);
    return object;
}

static json_object *finding_brief_json(const char *node, const struct finding *finding)
{
    json_object *object = place_json(node, finding->part, finding->peer);
    json_set_text(object, "status", grade_name(finding->grade));
    json_set_text(object, "check", finding->check);
    json_set_text(object, "message", finding->message);
    json_set_text(object, "uuid", finding->identity ? finding->identity->uuid : NULL);
    json_set_text(object, "serial", finding->identity ? finding->identity->serial : NULL);
    return object;
}

static json_object *metric_json(const struct fleet_metric *metric)
{
    json_object *object = json_object_new_object();
    json_set_text(object, "bench", metric->bench);
    json_set_text(object, "name", metric->name);
    json_set_text(object, "unit", metric->unit);
    json_set_text(object, "better", metric->better == BETTER_LOWER ? "lower" : "higher");
    json_set_text(object, "model", metric->model);
    json_set(object, "method", json_object_get(metric->method));
    json_set_text(object, "group", metric->group);
    json_set_integer(object, "figures", (int64_t)metric->count);
    json_set_integer(object, "nodes", (int64_t)metric->nodes);
    set_figure(object, "median", metric->median);
    set_figure(object, "min", metric->min);
    set_figure(object, "max", metric->max);
    set_figure(object, "spread", metric->spread);
    set_figure(object, "tolerance", metric->tolerance);
    set_figure(object, "limit", metric->limit);
    json_set_bool(object, "heavy_tails", metric->heavy_tails);
    json_set_text(object, "unjudged", metric->unjudged);
    json_object *list = json_ensure_array(object, "outliers");
    for (size_t i = 0; i < metric->outlier_count; i++) {
        const struct fleet_outlier *outlier = &metric->outliers[i];
        json_object *item = place_json(outlier->node, outlier->part, outlier->peer);
        set_figure(item, "value", outlier->value);
        json_object_array_add(list, item);
    }
    return object;
}

static json_object *drift_json(const struct fleet_drift *drift)
{
    json_object *object = json_object_new_object();
    json_set_text(object, "what", drift->what);
    for (size_t v = 0; v < drift->version_count; v++) {
        const struct fleet_version *version = &drift->versions[v];
        json_object *item = json_object_new_object();
        json_set_text(item, "version", version->version);
        json_object *nodes = json_ensure_array(item, "nodes");
        for (size_t i = 0; i < version->node_count; i++)
            json_object_array_add(nodes, json_object_new_string(version->nodes[i]));
        json_object_array_add(json_ensure_array(object, "versions"), item);
    }
    return object;
}

void fleet_json(FILE *out, const void *subject)
{
    const struct fleet *fleet = subject;
    const struct verdict *verdict = &fleet->verdict;
    bool partial = false, host_only = verdict->node_count > 0;
    for (size_t i = 0; i < verdict->node_count; i++) {
        partial |= verdict->nodes[i].partial;
        host_only &= verdict->nodes[i].host_only;
    }
    fprintf(out, "{\"verdict\": \"%s\", \"partial\": %s, \"host_only\": %s, \"comparisons\": %zu, ",
            grade_name(verdict->grade), partial ? "true" : "false", host_only ? "true" : "false",
            fleet->comparisons);
    if (fleet->cluster) {
        fputs("\"cluster\":\n", out);
        put_item(out, json_object_get(fleet->cluster), false);
    }
    if (fleet->hosts) {
        fputs("\"hosts\":\n", out);
        put_item(out, json_object_get(fleet->hosts), false);
    }
    fputs("\"nodes\": [\n", out);
    for (size_t i = 0; i < verdict->node_count; i++) {
        json_object *node = node_json(&verdict->nodes[i]);
        json_object_object_del(node, "figures");
        put_item(out, node, i + 1 == verdict->node_count);
    }
    fputs("], \"parts\": [\n", out);
    for (size_t i = 0; i < fleet->part_count; i++)
        put_item(out, finding_brief_json(fleet->parts[i].node->node->name, fleet->parts[i].worst),
                 i + 1 == fleet->part_count);
    fputs("], \"metrics\": [\n", out);
    for (size_t i = 0; i < fleet->metric_count; i++)
        put_item(out, metric_json(&fleet->metrics[i]), i + 1 == fleet->metric_count);
    fputs("], \"drift\": [\n", out);
    for (size_t i = 0; i < fleet->drift_count; i++)
        put_item(out, drift_json(&fleet->drifts[i]), i + 1 == fleet->drift_count);
    put_notes(out, fleet->notes, fleet->note_count);
}

static json_object *change_json(const struct fleet_change *change)
{
    json_object *object = place_json(change->node, change->part, change->peer);
    json_set_format(object, "check", "%s/%s", change->bench, change->name);
    json_set_text(object, "status", change->loss > 0 ? "worse" : "better");
    json_set(object, "method", json_object_get(change->method));
    json_set_text(object, "unit", change->unit);
    set_figure(object, "before", change->before);
    set_figure(object, "after", change->after);
    set_figure(object, "loss", change->loss);
    set_figure(object, "noise", change->noise);
    return object;
}

static json_object *unmatched_json(const struct fleet_unmatched *unmatched)
{
    json_object *object = place_json(unmatched->node, unmatched->part, NULL);
    json_set_text(object, "side", unmatched->before ? "before" : "after");
    json_set_format(object, "check", "%s/%s", unmatched->bench, unmatched->first_name);
    json_set_integer(object, "figures", (int64_t)unmatched->count);
    json_set_text(object, "reason", unmatched->why);
    return object;
}

void comparison_json(FILE *out, const void *subject)
{
    const struct fleet_comparison *c = subject;
    fprintf(out, "{\"verdict\": \"%s\", \"pairs\": %zu, \"regressions\": %zu, \"changes\": [\n",
            grade_name(c->grade), c->pairs, c->regressions);
    for (size_t i = 0; i < c->change_count; i++)
        put_item(out, change_json(&c->changes[i]), i + 1 == c->change_count);
    fputs("], \"new_findings\": [\n", out);
    for (size_t i = 0; i < c->finding_count; i++)
        put_item(out, finding_brief_json(c->findings[i].node, c->findings[i].finding),
                 i + 1 == c->finding_count);
    fputs("], \"one_side\": [\n", out);
    for (size_t i = 0; i < c->unmatched_count; i++)
        put_item(out, unmatched_json(&c->unmatched[i]), i + 1 == c->unmatched_count);
    put_notes(out, c->notes, c->note_count);
}
