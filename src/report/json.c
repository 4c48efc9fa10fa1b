/* The verdict as one JSON document, and the records as JSON Lines. */
#include <math.h>
#include <string.h>

#include "report/formats.h"
#include "report/series.h"
#include "report/text.h"

/* Scripts may index these without asking, so they are there even when empty. */
static void set_always(json_object *object, const char *key, const char *text)
{
    json_set(object, key, json_object_new_string(text_or(text, "")));
}

static void set_identity(json_object *object, const struct part *part)
{
    if (!part)
        return;
    json_set_text(object, "model", part->model);
    json_set_text(object, "pci", part->pci);
    json_set_text(object, "uuid", part->uuid);
    json_set_text(object, "serial", part->serial);
    json_set_text(object, "device", json_get_text(part->json, "device"));
}

static json_object *finding_json(const struct finding *finding)
{
    json_object *object = json_object_new_object();
    set_always(object, "status", grade_name(finding->grade));
    set_always(object, "check", finding->check);
    set_always(object, "part", finding->part);
    json_set_text(object, "peer", finding->peer);
    set_identity(object, finding->identity);
    set_always(object, "message", finding->message);
    set_always(object, "cause", finding->cause);
    set_always(object, "action", finding->action);
    set_always(object, "repeat", finding->repeat);
    if (finding->shortfall > 0)
        json_set_number(object, "shortfall", finding->shortfall);
    return object;
}

static json_object *figure_json(const struct figure *figure)
{
    const struct metric *metric = figure->metric;
    json_object *object = json_object_new_object();
    set_always(object, "status", grade_name(figure->grade));
    set_always(object, "bench", metric->bench);
    set_always(object, "name", metric->name);
    set_always(object, "part", metric->part);
    json_set_text(object, "peer", metric->peer);
    json_object_object_add(object, "value", json_number(metric->value));
    set_always(object, "unit", metric->unit);
    json_set_text(object, "reason", metric->reason);
    json_set_number(object, "other_reading", figure->other ? figure->other->value : NAN);
    json_set_number(object, "peak", metric->peak > 0 ? metric->peak : NAN);
    json_set_number(object, "nominal", metric->nominal > 0 ? metric->nominal : NAN);
    json_set_number(object, "min", figure->min);
    json_set_number(object, "max", figure->max);
    json_set_text(object, "source", figure->source);
    json_set_text(object, "no_floor", figure->no_floor);
    if (figure->healthy) {
        json_object *healthy = json_ensure_object(object, "healthy");
        json_set_number(healthy, "low", figure->healthy->low);
        json_set_number(healthy, "high", figure->healthy->high);
        json_set_text(healthy, "source", figure->healthy->source);
    }
    json_set_text(object, "note", metric->note);
    json_set_text(object, "unjudged", metric->unjudged);
    json_set(object, "params", json_object_get(metric->params));
    json_set(object, "context", json_object_get(metric->context));
    return object;
}

json_object *node_json(const struct node_verdict *node)
{
    json_object *object = json_object_new_object();
    set_always(object, "node", node->node->name);
    set_always(object, "verdict", grade_name(node->grade));
    json_set_bool(object, "partial", node->partial);
    json_set_bool(object, "host_only", node->host_only);
    json_set_text(object, "run", node->newest ? node->newest->id : NULL);

    json_object *list = json_ensure_array(object, "findings");
    for (size_t i = 0; i < node->finding_count; i++)
        json_object_array_add(list, finding_json(&node->findings[i]));

    list = json_ensure_object(object, "benchmarks");
    for (size_t i = 0; i < node->section_count; i++)
        set_always(list, node->sections[i].bench, grade_name(node->sections[i].grade));

    list = json_ensure_array(object, "parts");
    for (size_t i = 0; node->newest && i < node->newest->part_count; i++) {
        const struct part *part = &node->newest->parts[i];
        json_object *entry = json_object_new_object();
        set_always(entry, "part", part->name);
        set_always(entry, "kind", part->kind);
        set_identity(entry, part);
        json_object_array_add(list, entry);
    }

    list = json_ensure_array(object, "figures");
    for (size_t i = 0; i < node->figure_count; i++)
        json_object_array_add(list, figure_json(&node->figures[i]));
    return object;
}

void json_put_head(FILE *out, const struct document_totals *totals)
{
    fprintf(out,
            "{\n  \"verdict\": \"%s\",\n  \"partial\": %s,\n  \"host_only\": %s,\n  \"nodes\": [",
            grade_name(totals->grade), totals->partial ? "true" : "false",
            totals->host_only ? "true" : "false");
}

/* A node is two levels deep in the document, so it is laid out inside two arrays. */
void json_put_node(FILE *out, const struct node_verdict *node)
{
    json_object *outer = json_object_new_array(), *inner = json_object_new_array();
    json_object_array_add(inner, node_json(node));
    json_object_array_add(outer, inner);
    int layout = JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;
    const char *text = json_object_to_json_string_ext(outer, layout) + strlen("[\n  [");
    text_write_json_part(out, text, strlen(text) - strlen("\n  ]\n]"));
    json_object_put(outer);
}

void json_put_record(FILE *out, json_object *record)
{
    text_write_json(out, json_line(record));
}
