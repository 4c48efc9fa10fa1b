/* Where each part was, and what was swapped. */
#include <string.h>

#include "base/alloc.h"
#include "trend/state.h"

static const struct trend_sighting *sighting_at(const struct trend_state *t,
                                                struct trend_visit visit)
{
    return &t->runs[visit.run].sightings[visit.sighting];
}

static void add_swap(struct trend_state *t, const struct trend_run *run,
                     const struct trend_sighting *seen, size_t before)
{
    const struct trend_part *in = &t->parts[seen->part];
    struct trend_swap *swap = APPEND(t->out->swaps, t->out->swap_count);
    *swap = (struct trend_swap){run->time,     t->nodes[run->node].name,
                                seen->name,    &t->parts[before].identity,
                                &in->identity, NULL};
    if (in->visit_count)
        swap->came_from = fleet_table_intern_owned(
            t->table, xformat("%s %s", t->nodes[part_last_run(t, seen->part)->node].name,
                              sighting_at(t, in->visits[in->visit_count - 1])->name));
}

/* Every run lists all GPUs and ports, but only the disks that it tested. */
static bool has_left(const struct trend_state *t, size_t at, const struct map *holders,
                     const struct map *newest)
{
    const struct trend_part *part = &t->parts[at];
    struct trend_visit last = part->visits[part->visit_count - 1];
    const char *node = t->nodes[t->runs[last.run].node].name, *kind = part->identity.kind;
    size_t holder = map_get(holders, KEY(node, sighting_at(t, last)->slot));
    return (part->identified && holder != at) || ((!strcmp(kind, "gpu") || !strcmp(kind, "nic")) &&
                                                  map_get(newest, KEY(node, kind)) != last.run);
}

void places_follow(struct trend_state *t)
{
    struct map holders = {0}; /* node, slot: the last part there that said which it is */
    struct map newest = {0};  /* node, kind: the last run that had such parts */
    for (size_t i = 0; i < t->run_count; i++) {
        struct trend_run *run = &t->runs[t->order[i]];
        const char *node = t->nodes[run->node].name;
        for (size_t k = 0; k < run->sighting_count; k++) {
            struct trend_sighting *seen = &run->sightings[k];
            size_t before = map_get(&holders, KEY(node, seen->slot));
            if (!seen->anonymous)
                map_set(&holders, KEY(node, seen->slot), seen->part);
            if (before != MAP_NONE && !seen->anonymous && before != seen->part)
                add_swap(t, run, seen, before);
            else if (before != MAP_NONE && part_last_run(t, before)->node == run->node &&
                     !run_sighting(run, before))
                seen->part = (uint32_t)before;
            struct trend_part *part = &t->parts[seen->part];
            *APPEND(part->visits, part->visit_count) =
                (struct trend_visit){(uint32_t)t->order[i], (uint32_t)k};
            part->identity.name = seen->name;
            part->identity.pci = seen->pci;
            map_set(&newest, KEY(node, part->identity.kind), t->order[i]);
        }
    }
    for (size_t i = 0; i < t->part_count; i++)
        t->parts[i].removed = t->parts[i].visit_count && has_left(t, i, &holders, &newest);
    map_free(&holders);
    map_free(&newest);
}

static bool answers_to(const struct trend_state *t, size_t at, const char *wanted)
{
    const struct trend_part *part = &t->parts[at];
    const char *node = t->nodes[part_last_run(t, at)->node].name;
    if (!strncmp(wanted, node, strlen(node)) && wanted[strlen(node)] == ':')
        wanted += strlen(node) + 1;
    const char *const names[] = {part->identity.serial, part->identity.uuid, part->identity.name,
                                 part->identity.pci};
    for (size_t i = 0; i < (part->removed ? 2 : COUNT(names)); i++)
        if (names[i] && !strcasecmp(names[i], wanted))
            return true;
    return false;
}

enum status places_find_wanted(struct trend_state *t, struct err *e)
{
    const char *wanted = t->request->part;
    size_t matches = 0;
    for (size_t i = t->part_count; wanted && i-- > 0;)
        if (t->parts[i].visit_count && answers_to(t, i, wanted)) {
            t->wanted = i;
            matches++;
        }
    if (wanted && !matches)
        return err_set(e, ST_INPUT,
                       "there is no part '%s' in these runs; one that was taken out goes by its "
                       "serial number or UUID",
                       wanted);
    if (matches > 1)
        return err_set(e, ST_INPUT,
                       "%zu parts answer to '%s'; give a serial number, or a name like '%s:%s'",
                       matches, wanted, t->nodes[part_last_run(t, t->wanted)->node].name,
                       t->parts[t->wanted].identity.name);
    return ST_OK;
}

static void list_stays(struct trend_state *t)
{
    const struct trend_part *part = &t->parts[t->wanted];
    struct trend *out = t->out;
    for (size_t i = 0; i < part->visit_count; i++) {
        const struct trend_run *run = &t->runs[part->visits[i].run];
        const char *node = t->nodes[run->node].name, *name = sighting_at(t, part->visits[i])->name;
        struct trend_stay *stay = i ? &out->stays[out->stay_count - 1] : NULL;
        if (!stay || stay->node != node || stay->part != name)
            *(stay = APPEND(out->stays, out->stay_count)) =
                (struct trend_stay){.node = node, .part = name, .from = run->time};
        stay->until = run->time;
        stay->runs++;
    }
}

static int newest_first(const void *left, const void *right)
{
    const struct trend_swap *a = left, *b = right;
    return a->time != b->time ? (a->time < b->time) - (a->time > b->time)
                              : strverscmp(a->part, b->part);
}

static void report_swap(struct trend_state *t, const struct trend_swap *swap)
{
    char *message =
        xformat("by %s, %s had taken the place of %s as %s", trend_date(swap->time).text,
                trend_label(swap->in), trend_label(swap->out), swap->part);
    if (swap->came_from)
        text_append(&message, "; it came from %s", swap->came_from);
    fleet_node_find(t->table, fleet_table_member(t->table, swap->node),
                    (struct finding){.grade = GRADE_INFO,
                                     .check = "history/swap",
                                     .part = NODE_PART,
                                     .message = message,
                                     .cause = "a part was replaced or moved",
                                     .action = "none",
                                     .repeat = "assay info"});
    free(message);
}

void places_report(struct trend_state *t)
{
    struct trend *out = t->out;
    if (t->wanted != MAP_NONE) {
        out->swap_count = 0;
        list_stays(t);
    }
    if (out->swap_count)
        qsort(out->swaps, out->swap_count, sizeof *out->swaps, newest_first);
    for (size_t i = 0; i < out->swap_count; i++)
        report_swap(t, &out->swaps[i]);
}
