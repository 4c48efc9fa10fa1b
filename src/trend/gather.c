/* What is kept of a run that was judged by itself: its parts, eight bytes a figure, its failures.
 */
#include <ctype.h>
#include <string.h>

#include "base/alloc.h"
#include "catalog/benchmarks.h"
#include "catalog/xids.h"
#include "trend/state.h"

#define NOT_FOLLOWED (MAP_NONE - 1)

struct gathering {
    struct trend_state *t;
    struct trend_run *kept;
    const struct run *run;
};

static const char *intern(const struct gathering *g, const char *text)
{
    return fleet_table_intern(g->t->table, text);
}

/* What tells apart the parts that share an identity: an adapter's ports, a GPU's partitions. */
static char *kind_of(const struct run *run, const struct part *part)
{
    int port = json_object_get_int(json_get(part->json, "port")), nth = 0;
    for (const struct part *other = run->parts;
         other != part && other < run->parts + run->part_count; other++)
        nth += !strcmp(other->kind, part->kind) &&
               json_object_get_int(json_get(other->json, "port")) == port &&
               (part_identity(part) ? same_text(part_identity(other), part_identity(part))
                                    : part->pci && same_text(other->pci, part->pci));
    return xformat("%s %d %d", part->kind, port, nth);
}

/* By its UUID, or else by a serial number that no part with another UUID has. */
static size_t find_identified(struct trend_state *t, const struct part *part, const char *kind)
{
    char *uuid = part_uuid(part) ? xstrdup(part->uuid) : NULL;
    for (char *letter = uuid; letter && *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    const char *serial = part_serial(part);
    size_t at = uuid ? map_get(&t->part_index, KEY("uuid", kind, uuid)) : MAP_NONE;
    size_t alike = serial ? map_get(&t->part_index, KEY("serial", kind, serial)) : MAP_NONE;
    if (at == MAP_NONE && alike != MAP_NONE && !(uuid && part_uuid(&t->parts[alike].identity)))
        at = alike;
    at = at == MAP_NONE ? t->part_count : at;
    if (uuid)
        map_set(&t->part_index, KEY("uuid", kind, uuid), at);
    if (serial && alike == MAP_NONE)
        map_set(&t->part_index, KEY("serial", kind, serial), at);
    free(uuid);
    return at;
}

/* Only root can read a host's serial number, so a host goes by its name. */
static void gather_part(const struct gathering *g, const struct part *part)
{
    struct trend_state *t = g->t;
    char *kind = kind_of(g->run, part);
    const char *slot =
        fleet_table_intern_owned(t->table, xformat("%s %s", kind, text_or(part->pci, part->name)));
    bool identified = part_identity(part) && !part_is_node(part->name);
    size_t at =
        identified ? find_identified(t, part, kind)
                   : map_get_or_set(&t->part_index, KEY("slot", t->nodes[g->kept->node].name, slot),
                                    t->part_count);
    free(kind);
    if (at == t->part_count)
        APPEND(t->parts, t->part_count)->identified = identified;
    struct part *known = &t->parts[at].identity;
    const char *now[] = {part->name,   part->kind,      part->model,      part->pci,
                         part->pci_id, part_uuid(part), part_serial(part)};
    const char **then[] = {&known->name,   &known->kind, &known->model, &known->pci,
                           &known->pci_id, &known->uuid, &known->serial};
    for (size_t i = 0; i < COUNT(now); i++)
        if (now[i] && !*then[i])
            *then[i] = intern(g, now[i]);
    g->kept->sightings[g->kept->sighting_count++] = (struct trend_sighting){
        intern(g, part->name), intern(g, part->pci), slot, (uint32_t)at, .anonymous = !identified};
}

static size_t sighting_of(const struct gathering *g, const char *name)
{
    const struct part *part = run_find_part(g->run, text_or(name, NODE_PART));
    if (part)
        return (size_t)(part - g->run->parts);
    return part_is_node(name) ? g->kept->sighting_count - 1 : MAP_NONE;
}

static size_t add_metric(const struct gathering *g, const struct metric *m, const char *model)
{
    struct trend_state *t = g->t;
    const char *check = fleet_table_intern_owned(t->table, xformat("%s/%s", m->bench, m->name));
    const struct wear_counter *counter = catalog_counter(check);
    if (!counter && (!metric_is_speed(m) || catalog_benchmark(m->bench)->figures != FIGURES_SPEED))
        return NOT_FOLLOWED;
    json_object *method = counter ? NULL : fleet_method_of(m);
    size_t at = map_get_or_set(
        &t->metric_index, KEY(check, m->unit, counter ? NULL : model, key_of_json(method).text),
        t->metric_count);
    json_object_put(method);
    if (at == t->metric_count)
        *APPEND(t->metrics, t->metric_count) =
            (struct trend_metric){.check = check,
                                  .bench = intern(g, m->bench),
                                  .name = intern(g, m->name),
                                  .unit = intern(g, m->unit),
                                  .model = intern(g, model),
                                  .counter = counter,
                                  .better = m->better,
                                  .bytes = json_get_number(m->params, "bytes")};
    return at;
}

/* A figure of the whole node is like those of nodes with the same GPUs. */
static const char *model_of(const struct run *run, const char *name)
{
    const struct part *part = part_is_node(name) ? run_find_part(run, "gpu0") : NULL;
    part = part ? part : run_find_part(run, name);
    return part ? part->model : NULL;
}

static size_t find_metric(const struct gathering *g, const struct metric *m)
{
    const char *model = model_of(g->run, m->part);
    struct map_key_field params = key_of_json(m->params);
    struct map_key key = KEY(m->bench, m->name, m->unit, model, params.text);
    size_t at = map_get(&g->t->known_metrics, key);
    if (at == MAP_NONE)
        map_set(&g->t->known_metrics, key, at = add_metric(g, m, model));
    return at;
}

static bool speaks_for_the_part(const struct metric *m)
{
    return m->value > 1e-30 && metric_flaw(m) == FLAW_NONE && !m->unjudged &&
           !(json_get_number(m->context, "other_processes") > 0);
}

static void gather_figure(const struct gathering *g, const struct figure *figure)
{
    struct trend_state *t = g->t;
    const struct metric *m = figure->metric;
    size_t seen = sighting_of(g, m->part), other = m->peer ? sighting_of(g, m->peer) : MAP_NONE;
    if (seen == MAP_NONE || !(m->value >= 0 && m->value < 1e30))
        return;
    g->kept->sightings[seen].well |= catalog_benchmark(m->bench)->explains;
    size_t metric = find_metric(g, m), part = g->kept->sightings[seen].part;
    if (metric == NOT_FOLLOWED || !(t->metrics[metric].counter || speaks_for_the_part(m)))
        return;
    size_t peer = other == MAP_NONE ? MAP_NONE : g->kept->sightings[other].part;
    size_t at = map_get_or_set(&t->series_index,
                               KEY(key_of_number(metric).text, key_of_number(part).text,
                                   key_of_number(peer).text, peer == MAP_NONE ? m->peer : NULL),
                               t->series_count);
    if (at == t->series_count) {
        *APPEND(t->series, t->series_count) = (struct trend_series){
            .metric = metric, .part = part, .peer = peer, .limit_time = -INFINITY};
        *APPEND(t->metrics[metric].series, t->metrics[metric].series_count) = at;
    }
    *APPEND(g->kept->readings, g->kept->reading_count) =
        (struct trend_reading){(uint32_t)at, (float)m->value};
    struct trend_series *series = &t->series[at];
    if (t->metrics[metric].counter || g->kept->time < series->limit_time)
        return;
    series->limit_time = g->kept->time;
    series->limit = m->better == BETTER_LOWER ? figure->max : figure->min;
    struct judged_run judged = {.run = g->run, .suite = ""};
    struct explanation why = explain_figure(&(struct judge_state){.inventory = &judged},
                                            &(struct entry){.judged = &judged, .counted = m});
    series->cause = why.found ? intern(g, why.cause) : NULL;
    series->action = why.found ? why.action : NULL;
    struct finding_draft draft = {
        .judged = &judged, .bench = m->bench, .name = m->name, .part = m->part, .peer = m->peer};
    series->repeat = fleet_table_intern_owned(t->table, finding_repeat(draft));
}

static void add_fault(const struct gathering *g, const char *part, struct trend_fault fault)
{
    fault.sighting = sighting_of(g, part);
    fault.check = intern(g, fault.check);
    fault.message = intern(g, fault.message);
    if (fault.sighting != MAP_NONE)
        *APPEND(g->kept->faults, g->kept->fault_count) = fault;
}

/* Wrong data is the part's own only where no link and no other part had a hand in it. */
static const struct wear_fault *kind_of_finding(const struct run *run, const struct finding *found)
{
    const struct wear_fault *kind = catalog_fault(found->check);
    for (size_t i = 0; !kind && i < run->event_count; i++) {
        const struct event *event = &run->events[i];
        if (same_text(event->bench, found->check) && same_text(event->part, found->part) &&
            !event->peer && catalog_benchmark(event->bench)->subject == SUBJECT_GPU &&
            !catalog_benchmark(event->bench)->own_stack)
            kind = catalog_fault(event->kind);
    }
    return kind;
}

static void gather_faults(const struct gathering *g, const struct node_verdict *alone)
{
    for (size_t i = 0; i < g->run->event_count; i++) {
        const struct event *event = &g->run->events[i];
        if (!catalog_grades_kind(event->kind) || !json_get_bool(event->detail, "reset"))
            continue;
        json_object *code = json_get(event->detail, "code");
        code = code ? code : json_get(event->detail, "name");
        char *check = xformat("%s/%s", event->kind, text_or(json_object_get_string(code), ""));
        add_fault(g, event->part,
                  (struct trend_fault){.check = check,
                                       .message = json_get_text(event->detail, "text"),
                                       .kind = catalog_fault(check),
                                       .logged = true,
                                       .reset = true});
        free(check);
    }
    for (size_t i = 0; i < alone->finding_count; i++) {
        const struct finding *found = &alone->findings[i];
        size_t seen = sighting_of(g, found->part);
        if (seen != MAP_NONE && found->grade >= GRADE_INCOMPLETE)
            g->kept->sightings[seen].well = false;
        if (found->grade == GRADE_FAIL)
            add_fault(g, found->part,
                      (struct trend_fault){.check = found->check,
                                           .message = found->message,
                                           .kind = kind_of_finding(g->run, found),
                                           .logged = catalog_grades_check(found->check)});
    }
}

/* Takes ownership of the set. */
static const char *digest_of(const struct gathering *g, json_object *set)
{
    const char *digest = intern(g, key_of_json(set).text);
    json_object_put(set);
    return digest;
}

static void set_add(json_object *set, char *owned_text)
{
    json_set_bool(set, owned_text, true);
    free(owned_text);
}

/* The addresses at which a GPU answers. That one was lost and came back shows only in their order.
 */
static const char *digest_inventory(const struct gathering *g)
{
    json_object *set = json_object_new_object();
    for (const struct part *part = g->run->parts; part < g->run->parts + g->run->part_count; part++)
        if (part_is_gpu(part->name) && !part->state.missing)
            json_set_bool(set, text_or(part->pci, part->name), true);
    return digest_of(g, set);
}

/* What the run tested, and with what result. Warnings are left out: any later reading ends one. */
static const char *digest_outcome(const struct gathering *g, const struct node_verdict *alone)
{
    const struct run *run = g->run;
    static const char *const members[] = {"suite",  "plan",   "partial",
                                          "limits", "expect", "host_only"};
    json_object *set = json_object_new_object();
    for (size_t i = 0; i < COUNT(members); i++)
        set_add(set, xformat("%zu %s", i, key_of_json(json_get(run->header, members[i])).text));
    for (size_t i = 0; i < run->part_count; i++)
        set_add(set,
                xformat("%s %s", run->parts[i].name, text_or(part_identity(&run->parts[i]), "")));
    for (const struct outcome *o = run->outcomes; o && o < run->outcomes + run->outcome_count; o++)
        set_add(set, xformat("%s %s %d", o->bench, text_or(o->part, ""), o->status));
    for (size_t i = 0; i < alone->finding_count; i++) {
        const struct finding *f = &alone->findings[i];
        if (f->grade >= GRADE_INCOMPLETE || !strcmp(f->check, "clock"))
            set_add(set, xformat("%d %s %s %s %s", f->grade, f->check, f->part,
                                 text_or(f->peer, ""), text_or(f->repeat, "")));
    }
    return digest_of(g, set);
}

/* The software under which peers are compared. */
static const char *stack_of(const struct gathering *g)
{
    json_object *set = json_object_new_object();
    json_set_text(set, "driver", json_get_text(json_get(g->run->header, "versions"), "driver"));
    json_set_text(set, "assay", json_get_text(g->run->header, "version"));
    json_set_text(set, "kernel", json_get_text(json_get(g->run->header, "host"), "kernel"));
    for (size_t i = 0; i < g->run->part_count; i++)
        if (g->run->parts[i].firmware)
            json_set_bool(set, g->run->parts[i].firmware, true);
    for (size_t i = 0; i < g->run->metric_count; i++) {
        const char *library = json_get_text(g->run->metrics[i].params, "library");
        if (library)
            json_set_bool(set, library, true);
    }
    return digest_of(g, set);
}

void run_gather(struct trend_state *t, struct trend_run *kept, const struct node_verdict *alone)
{
    const struct run *run = alone->node->runs;
    const struct gathering g = {t, kept, run};
    free(kept->sightings);
    free(kept->readings);
    free(kept->faults);
    json_object *boot = json_get(run->header, "boot");
    *kept = (struct trend_run){
        .node = kept->node,
        .id = kept->id,
        .boot = intern(&g, json_get_text(boot, "id")),
        .stack = stack_of(&g),
        .time = json_get_number(run->header, "time"),
        .uptime_s = json_get_number(boot, "uptime_s"),
        .inventory = run->part_count ? digest_inventory(&g) : NULL,
        .outcome = digest_outcome(&g, alone),
    };
    kept->dated = kept->time >= 0 && kept->time < 1e11 &&
                  !same_text(json_get_text(run->header, "suite"), "import");
    if (!kept->dated || !run->part_count)
        return;
    kept->sightings = xcalloc(run->part_count + 1, sizeof *kept->sightings);
    for (size_t i = 0; i < run->part_count; i++)
        gather_part(&g, &run->parts[i]);
    if (!run_find_part(run, NODE_PART))
        gather_part(&g, &(struct part){.name = NODE_PART, .kind = NODE_PART});
    for (size_t i = 0; i < alone->figure_count; i++)
        gather_figure(&g, &alone->figures[i]);
    gather_faults(&g, alone);
    if (kept->reading_count)
        kept->readings = xrealloc(kept->readings, kept->reading_count, sizeof *kept->readings);
}
