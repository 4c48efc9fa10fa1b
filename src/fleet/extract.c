/* What is kept of a judged node, or of one of SuperBench's rows. */
#include <ctype.h>
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "catalog/benchmarks.h"
#include "catalog/gpus.h"
#include "fleet/state.h"
#include "judge/expect.h"
#include "judge/jobs.h"

struct guess {
    const char *text; /* a row's key, or the PCI id of a figure's part */
    const char *driver;
    struct map_key_field params;
    uint32_t slot;
};

/* A figure, with what surrounds it. */
struct observation {
    const struct metric *metric;
    const struct run *run; /* NULL for a row */
    const char *model, *pci_id, *driver;
    enum superbench_kind kind;
};

static bool is_among(const char *text, const char *const *words)
{
    while (*words && strcmp(*words, text) != 0)
        words++;
    return *words != NULL;
}

/* Temperatures at idle and lifetime counts differ for harmless reasons. Their own limits judge
 * them.
 */
static bool is_compared(const struct observation *seen)
{
    const struct metric *m = seen->metric;
    return m->better != BETTER_NEITHER && !m->unjudged &&
           catalog_benchmark(m->bench)->figures != FIGURES_STATE &&
           !(seen->run && strcmp(m->unit, "count") == 0 && m->better == BETTER_LOWER);
}

/* Where the version starts in "cuBLASLt 13.1.0"; NULL if there is none. */
static const char *version_in(const char *library)
{
    const char *space = library ? strrchr(library, ' ') : NULL;
    return space && isdigit((unsigned char)space[1]) ? space + 1 : NULL;
}

json_object *fleet_method_of(const struct metric *m)
{
    static const char *const incidental[] = {"seed", "before", "after", "counts", NULL};
    json_object *params = m->params;
    if (!params)
        return NULL;
    json_object *method = json_object_new_object();
    const char *library = json_get_text(params, "library"), *version = version_in(library);
    json_object_object_foreach (params, key, value) {
        if (version && strcmp(key, "library") == 0)
            json_set_format(method, key, "%.*s", (int)(version - 1 - library), library);
        else if (!is_among(key, incidental) &&
                 !same_text(key, catalog_benchmark(m->bench)->version))
            json_set(method, key, json_object_get(value));
    }
    return method;
}

static uint32_t find_metric_key(struct fleet_table *table, const struct observation *seen)
{
    const struct metric *m = seen->metric;
    struct err ignored = {0}; /* The judge has refused a bad catalog by now. */
    const struct gpu_model *model = seen->pci_id ? catalog_gpu(seen->pci_id, &ignored) : NULL;
    struct metric_key metric_key = {
        .bench = fleet_table_intern(table, m->bench),
        .name = fleet_table_intern(table, m->name),
        .unit = fleet_table_intern(table, m->unit),
        .model = *seen->model ? fleet_table_intern(table, seen->model) : NULL,
        .catalog = model ? fleet_table_intern(table, model->name) : NULL,
        .method = fleet_method_of(m),
        .better = m->better,
        .compared = is_compared(seen),
        .from_rows = !seen->run,
        .of_job = seen->run && jobs_lead_of(seen->run),
        .kind = seen->kind,
    };
    metric_key.method_key = key_of_json(metric_key.method);
    char *traits =
        xformat("%d %d %d %.*s %s", metric_key.better, metric_key.compared, metric_key.from_rows,
                (int)strcspn(m->part, "0123456789"), m->part, m->unit);
    size_t at = map_get_or_set(&table->metric_key_index,
                               KEY(metric_key.bench, metric_key.name, metric_key.model,
                                   metric_key.catalog, metric_key.method_key.text, traits),
                               table->metric_key_count);
    free(traits);
    if (at == table->metric_key_count)
        *APPEND(table->metric_keys, table->metric_key_count) = metric_key;
    else
        json_object_put(metric_key.method);
    return (uint32_t)at;
}

static char *repeat_of(const struct observation *seen)
{
    const struct metric *m = seen->metric;
    if (seen->run)
        return finding_repeat(
            (struct finding_draft){.judged = &(struct judged_run){.run = seen->run, .suite = ""},
                                   .bench = m->bench,
                                   .name = m->name,
                                   .part = m->part,
                                   .peer = m->peer});
    return xstrdup("sb run");
}

static uint32_t find_location(struct fleet_table *table, const struct observation *seen)
{
    const struct metric *m = seen->metric;
    /* A bridge's address, or another node's name, is not the same from node to node. */
    const char *peer = seen->run && run_find_part(seen->run, m->peer) ? m->peer : NULL;
    struct map_key_field size = key_of_json(json_get(m->params, "bytes"));
    size_t at =
        map_get_or_set(&table->location_index, KEY(m->bench, m->name, m->part, peer, size.text),
                       table->location_count);
    if (at == table->location_count)
        *APPEND(table->locations, table->location_count) = (struct metric_location){
            .bench = fleet_table_intern(table, m->bench),
            .name = fleet_table_intern(table, m->name),
            .part = fleet_table_intern(table, m->part),
            .repeat = fleet_table_intern_owned(table, repeat_of(seen)),
            .optional = true,
        };
    table->locations[at].optional &=
        (seen->run && jobs_lead_of(seen->run)) ||
        benchmark_matches(catalog_benchmark(m->bench)->optional, m->name);
    return (uint32_t)at;
}

static uint32_t find_slot(struct fleet_table *table, const struct observation *seen)
{
    const struct metric *m = seen->metric;
    const char *library = json_get_text(m->params, "library"), *version = version_in(library);
    uint32_t metric_key = find_metric_key(table, seen);
    size_t at =
        map_get_or_set(&table->slot_index,
                       KEY(key_of_number(metric_key).text, m->part, m->peer, library, seen->driver),
                       table->slot_count);
    if (at < table->slot_count)
        return (uint32_t)at;
    char *stack = xstrdup("");
    if (seen->driver)
        text_append(&stack, "driver %s", seen->driver);
    if (version)
        text_append(&stack, "%s%s", *stack ? ", " : "", library);
    const char *name = json_get_text(table->metric_keys[metric_key].method, "library");
    *APPEND(table->slots, table->slot_count) = (struct fleet_column){
        .metric_key = metric_key,
        .location = find_location(table, seen),
        .part = fleet_table_intern(table, m->part),
        .peer = fleet_table_intern(table, m->peer),
        .position = fleet_table_intern_owned(table, m->peer ? xformat("%s to %s", m->part, m->peer)
                                                            : xstrdup(m->part)),
        .stack = fleet_table_intern_owned(table, stack),
        .library = version ? fleet_table_intern(table, name) : NULL,
        .library_version = fleet_table_intern(table, version),
    };
    return (uint32_t)at;
}

static bool guess_fits(const struct fleet_table *table, const struct guess *guess,
                       const struct observation *seen)
{
    const struct fleet_column *slot = &table->slots[guess->slot];
    const struct metric_key *metric_key = &table->metric_keys[slot->metric_key];
    const struct metric *m = seen->metric;
    return !strcmp(metric_key->name, m->name) && !strcmp(slot->part, m->part) &&
           !strcmp(metric_key->bench, m->bench) && same_text(slot->peer, m->peer) &&
           !strcmp(metric_key->unit, m->unit) && metric_key->better == m->better &&
           metric_key->compared == is_compared(seen) && same_text(guess->text, seen->pci_id) &&
           !strcmp(metric_key->model ? metric_key->model : "", seen->model) &&
           same_text(guess->driver, seen->driver);
}

static uint32_t slot_of_figure(struct fleet_table *table, size_t position,
                               const struct observation *seen)
{
    struct map_key_field params = key_of_json(seen->metric->params);
    bool known = position < table->figure_guess_count;
    struct guess *guess = known ? &table->figure_guesses[position]
                                : APPEND(table->figure_guesses, table->figure_guess_count);
    if (!known || strcmp(guess->params.text, params.text) != 0 || !guess_fits(table, guess, seen))
        *guess =
            (struct guess){fleet_table_intern(table, seen->pci_id),
                           fleet_table_intern(table, seen->driver), params, find_slot(table, seen)};
    return guess->slot;
}

/* Makes room for `more` readings, which replace those that the node has in the same slots. */
static void open_readings(struct fleet_table *table, struct fleet_node *host, size_t more,
                          bool from_rows)
{
    size_t kept = 0, room = host->reading_count + more;
    host->readings = xrealloc(host->readings, room, sizeof *host->readings);
    if (table->with_noise)
        host->noises = xrealloc(host->noises, room, sizeof *host->noises);
    table->stamp++;
    for (size_t i = 0; i < host->reading_count; i++) {
        struct fleet_reading reading = host->readings[i];
        if (!from_rows && !metric_key_of(table, reading)->from_rows)
            continue;
        table->slots[reading.slot].stamp = table->stamp;
        table->slots[reading.slot].at = kept;
        if (host->noises)
            host->noises[kept] = host->noises[i];
        host->readings[kept++] = reading;
    }
    host->reading_count = kept;
}

static void put_reading(struct fleet_table *table, struct fleet_node *host, uint32_t at,
                        double value, json_object *stats)
{
    struct fleet_column *slot = &table->slots[at];
    if (slot->stamp != table->stamp) {
        slot->stamp = table->stamp;
        slot->at = host->reading_count++;
    }
    host->readings[slot->at] = (struct fleet_reading){at, fabs(value) < 1e30 ? (float)value : NAN};
    if (!host->noises)
        return;
    struct metric_stats read = record_to_stats(stats);
    double spread = read.spread, samples = read.samples;
    bool known = spread >= 0 && spread < 1e30 && samples >= 2 && samples < 1e30;
    host->noises[slot->at] =
        known ? (struct fleet_noise){(float)spread, (float)samples} : (struct fleet_noise){0};
}

/* A rate of zero is merely slow. A time of zero would pass for the best of all. */
static double believable_value(const struct metric *m)
{
    enum flaw flaw = metric_flaw(m);
    return flaw == FLAW_NONE || (flaw == FLAW_NOT_A_SPEED && m->better == BETTER_HIGHER) ? m->value
                                                                                         : NAN;
}

static void keep_likely_cause(struct fleet_table *table, struct fleet_node *host, uint32_t slot,
                              const struct figure *figure)
{
    struct judged_run judged = {.run = figure->run};
    struct explanation why =
        explain_figure(&(struct judge_state){.inventory = &judged},
                       &(struct entry){.judged = &judged, .counted = figure->metric});
    if (why.found)
        *APPEND(host->likely_causes, host->likely_cause_count) =
            (struct likely_cause){slot, fleet_table_intern(table, why.cause), why.action};
}

static bool is_imported(const struct run *run)
{
    return same_text(json_get_text(run->header, "suite"), "import");
}

/* A log does not say when it ran, so it takes the place of no worse reading. */
static bool has_worse(const struct fleet_table *table, const struct fleet_node *host, uint32_t at,
                      const struct metric *m)
{
    const struct fleet_column *slot = &table->slots[at];
    if (slot->stamp != table->stamp)
        return false;
    double known = host->readings[slot->at].value;
    return m->better == BETTER_LOWER ? known > m->value : known < m->value;
}

static void keep_figures(struct fleet_table *table, struct fleet_node *host,
                         const struct node_verdict *verdict)
{
    open_readings(table, host, verdict->figure_count, false);
    for (size_t i = 0, kept = 0; i < verdict->figure_count; i++) {
        const struct figure *figure = &verdict->figures[i];
        /* These are of pairs and groups, and `assay cluster` has compared them as such. */
        if (same_text(json_get_text(figure->run->header, "suite"), CLUSTER_SUITE))
            continue;
        const struct metric *m = figure->metric;
        const struct part *part = run_find_part(&host->run, m->part);
        struct observation seen = {
            .metric = m,
            .run = figure->run,
            .model = part && part->model ? part->model : host->model,
            .pci_id = part ? part->pci_id : NULL,
            .driver = json_get_text(json_get(figure->run->header, "versions"), "driver"),
        };
        uint32_t slot = slot_of_figure(table, kept++, &seen);
        if (!is_imported(figure->run) || !has_worse(table, host, slot, m))
            put_reading(table, host, slot, believable_value(m), m->stats);
        if (m->context && is_compared(&seen))
            keep_likely_cause(table, host, slot, figure);
    }
}

/* Of a port's record only its name and role, which belong to the table; NULL for other parts. */
static json_object *port_record(struct fleet_table *table, json_object *part)
{
    const char *device = json_get_text(part, "device");
    if (!device)
        return NULL;
    table->ports = table->ports ? table->ports : json_object_new_object();
    const char *role = json_get_text(part, "role");
    char *key = xformat("%s:%g %s", device, json_get_number(part, "port"), text_or(role, ""));
    json_object *record = json_ensure_object(table->ports, key);
    json_set_text(record, "device", device);
    json_set_text(record, "role", role);
    json_set_number(record, "port", json_get_number(part, "port"));
    free(key);
    return record;
}

static void keep_parts(struct fleet_table *table, struct fleet_node *host, const struct run *run)
{
    for (size_t i = 0; i < run->part_count; i++) {
        if (run_find_part(&host->run, run->parts[i].name))
            continue;
        struct part *part = APPEND(host->run.parts, host->run.part_count);
        *part = run->parts[i];
        part->json = port_record(table, part->json);
        part->state = (struct part_state){0};
        const char **texts[] = {&part->name,   &part->kind,     &part->model,
                                &part->pci,    &part->pci_id,   &part->uuid,
                                &part->serial, &part->firmware, &part->backend};
        for (size_t t = 0; t < COUNT(texts); t++)
            *texts[t] = fleet_table_intern(table, *texts[t]);
        if (strcmp(part->kind, "gpu") != 0)
            continue;
        host->equipment.amounts[RESOURCE_GPUS]++;
        if (part->model && !*host->model)
            host->model = part->model;
    }
}

static json_object *time_only(json_object *record)
{
    json_object *copy = record ? json_object_new_object() : NULL;
    if (copy)
        json_set_number(copy, "time", json_get_number(record, "time"));
    return copy;
}

/* The least that a rail's PCIe link carries; 0 if that is unknown, or has a finding already. A
 * virtual machine's bridges often claim the first generations, and slow nothing. */
static double slowest_bus(const struct node_verdict *verdict)
{
    double least = NAN;
    for (const struct figure *f = verdict->figures;
         f && f < verdict->figures + verdict->figure_count; f++) {
        const struct metric *m = f->metric;
        const struct part *port =
            strncmp(m->name, "port.pcie.", 10) ? NULL : run_find_part(f->run, m->part);
        if (!port || !part_has_role(port, "rail"))
            continue;
        if (f->grade > GRADE_WARN)
            return 0;
        if (!strcmp(m->name, "port.pcie.generation") && fmax(m->value, m->nominal) >= 3)
            least = fmin(least, json_get_number(m->context, "carries_gbps"));
    }
    return fmax(least, 0);
}

/* A rate that the node's limits state is not also held to other nodes'. */
static void keep_links(struct fleet_table *table, struct equipment *equipment,
                       const struct node_verdict *verdict, const struct run *run)
{
    json_object *limits = table->request->limits;
    struct expect expect = expect_parse(
        json_get(limits ? limits : json_get(run->header, "limits"), "expect"), &(struct err){0});
    char *addresses = NULL;
    for (const struct part *port = run->parts; port < run->parts + run->part_count; port++) {
        if (!part_has_role(port, "rail") ||
            !same_text(json_get_text(port->json, "state"), "ACTIVE"))
            continue;
        equipment->rails++;
        text_join(&addresses, ",", "%s", text_or(port->pci, ""));
        double gbps = json_get_number(port->json, "rate_gbps");
        if (!(gbps > equipment->amounts[RESOURCE_RAIL_RATE]))
            continue;
        equipment->amounts[RESOURCE_RAIL_RATE] = gbps;
        equipment->adapters[RESOURCE_RAIL_RATE] = fleet_table_intern_owned(
            table, xformat("%s %s %s", text_or(port->pci_id, ""),
                           text_or(json_get_text(port->json, "board"), ""),
                           text_or(json_get_text(port->json, "link_layer"), "")));
    }
    equipment->rail_addresses = fleet_table_intern_owned(table, addresses);
    equipment->rails_expected = expect.rails > 0;
    equipment->known[RESOURCE_RAIL_RATE] = !(expect.rail_gbps > 0);
    double bus = slowest_bus(verdict);
    equipment->amounts[RESOURCE_RAIL_BUS] = bus;
    equipment->adapters[RESOURCE_RAIL_BUS] =
        bus > 0 ? equipment->adapters[RESOURCE_RAIL_RATE] : NULL;
    equipment->known[RESOURCE_RAIL_BUS] =
        bus < (expect.rail_gbps > 0 ? expect.rail_gbps : equipment->amounts[RESOURCE_RAIL_RATE]);
    for (const struct figure *f = verdict->figures;
         f && f < verdict->figures + verdict->figure_count; f++) {
        if (strcmp(f->metric->name, "interface_rate") != 0 || !(f->metric->value > 0))
            continue;
        equipment->amounts[RESOURCE_INTERFACE_RATE] = f->metric->value;
        equipment->known[RESOURCE_INTERFACE_RATE] = isnan(f->min);
        equipment->adapters[RESOURCE_INTERFACE_RATE] =
            fleet_table_intern(table, json_get_text(f->metric->params, "adapter"));
    }
}

/* Only a run of ours on the node itself lists all that it has. */
static void keep_equipment(struct fleet_table *table, struct equipment *equipment,
                           const struct node_verdict *verdict)
{
    const struct node *node = verdict->node;
    const struct run *newest = NULL;
    for (const struct run *run = node->runs; run < node->runs + node->run_count; run++)
        if (run->part_count && !is_imported(run) &&
            !(newest &&
              json_get_number(run->header, "time") < json_get_number(newest->header, "time")))
            newest = run;
    keep_links(table, equipment, verdict, newest ? newest : verdict->newest);
    if (!newest)
        return;
    for (size_t i = 0; i < newest->part_count; i++) {
        const struct part *port = &newest->parts[i];
        const char *state = json_get_text(port->json, "state");
        if (strcmp(port->kind, "nic") != 0)
            continue;
        bool has_role = json_get(port->json, "role") != NULL;
        bool active = state ? !strcmp(state, "ACTIVE") : !has_role;
        equipment->without_roles |= !has_role;
        if (part_has_role(port, "management"))
            equipment->management += active;
        else
            equipment->amounts[RESOURCE_PORTS] += active;
    }
    json_object *host = json_get(newest->header, "host");
    equipment->amounts[RESOURCE_CORES] = fmax(json_get_number(host, "cores"), 0);
    equipment->amounts[RESOURCE_MEMORY] = fmax(json_get_number(host, "memory_bytes"), 0);
    /* A run on some of the devices may not have been shown the others. */
    bool narrowed = json_get(json_get(newest->header, "partial"), "devices") != NULL;
    for (enum fleet_resource r = 0; r <= RESOURCE_MEMORY; r++)
        equipment->known[r] = r <= RESOURCE_PORTS ? !narrowed : equipment->amounts[r] > 0;
}

/* The newest word on a part counts, but another tool's log knows less of it than our runs do. */
static void keep_inventory(struct fleet_table *table, struct fleet_node *host,
                           const struct node_verdict *verdict)
{
    const struct node *node = verdict->node;
    host->model = fleet_table_intern(table, "");
    host->equipment = (struct equipment){0};
    keep_equipment(table, &host->equipment, verdict);
    for (int imported = 0; imported < 2; imported++) {
        if (is_imported(verdict->newest) == imported)
            keep_parts(table, host, verdict->newest);
        for (size_t i = node->run_count; i-- > 0;)
            if (is_imported(&node->runs[i]) == imported)
                keep_parts(table, host, &node->runs[i]);
    }
    const char *cpu = json_get_text(json_get(verdict->newest->header, "host"), "cpu");
    if (!*host->model && cpu)
        host->model = fleet_table_intern(table, cpu);
}

void fleet_node_take_verdict(struct fleet_table *table, const struct node_verdict *verdict)
{
    struct fleet_node *host = fleet_table_member(table, verdict->node->name);
    fleet_node_forget_run(host);
    host->run.id = fleet_table_intern(table, verdict->newest->id);
    host->run.header = time_only(verdict->newest->header);
    host->run.end = time_only(verdict->newest->end);
    keep_inventory(table, host, verdict);
    host->verdict.grade = verdict->grade;
    host->verdict.partial = verdict->partial;
    host->verdict.host_only = verdict->host_only;
    for (size_t i = 0; i < verdict->section_count; i++)
        *APPEND(host->verdict.sections, host->verdict.section_count) = (struct section){
            fleet_table_intern(table, verdict->sections[i].bench), verdict->sections[i].grade};
    for (size_t i = 0; i < verdict->finding_count; i++)
        fleet_node_find(table, host, verdict->findings[i]);
    keep_figures(table, host, verdict);
    fleet_node_take_versions(table, host, verdict);
}

static uint32_t slot_of_key(struct fleet_table *table, const char *text)
{
    size_t at = map_get(&table->slot_index, KEY("", text));
    if (at != MAP_NONE)
        return (uint32_t)at;
    struct superbench_key key;
    superbench_describe(text, &key);
    struct metric metric = {.bench = key.bench,
                            .name = key.name,
                            .part = key.part,
                            .unit = key.unit,
                            .better = key.better};
    at = find_slot(table, &(struct observation){.metric = &metric, .model = "", .kind = key.kind});
    table->slots[at].key = fleet_table_intern(table, text);
    table->slots[at].is_time =
        key.better == BETTER_LOWER && metric_is_speed(&metric) && !key.zero_is_unused;
    map_set(&table->slot_index, KEY("", text), at);
    return (uint32_t)at;
}

enum status fleet_table_take_row(void *context, const struct superbench_row *row, struct err *e)
{
    (void)e;
    struct fleet_table *table = context;
    struct fleet_node *host = fleet_table_member(table, row->node);
    open_readings(table, host, row->count, true);
    for (size_t i = 0; i < row->count; i++) {
        const struct superbench_cell *cell = &row->cells[i];
        struct guess *guess = i < table->row_guess_count
                                  ? &table->row_guesses[i]
                                  : APPEND(table->row_guesses, table->row_guess_count);
        if (!same_text(guess->text, cell->key))
            *guess = (struct guess){.text = fleet_table_intern(table, cell->key),
                                    .slot = slot_of_key(table, cell->key)};
        bool impossible = table->slots[guess->slot].is_time && cell->value <= 0;
        put_reading(table, host, guess->slot, impossible ? NAN : cell->value, NULL);
    }
    return ST_OK;
}
