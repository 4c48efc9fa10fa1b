/* Nodes sorted by what they are built from: into kinds, and those that fall short of their kind. */
#include <string.h>

#include "base/alloc.h"
#include "fleet/compare.h"
#include "fleet/learn.h"
#include "judge/rails.h"

/* Kernels reserve different amounts of memory. One module of 48 is more than this. */
#define MEMORY_SHARE 0.015
#define MEMORY_BYTES 0x1p30

#define FEWEST_FOR_A_DESIGN 3 /* nodes with their adapters in the same places */

static const struct wording {
    const char *one, *many, *kind; /* `kind` is that of its parts, if it has any */
    const char *cause, *action;
} wordings[] = {
    [RESOURCE_GPUS] = {"GPU", "GPUs", "gpu",
                       "missing from the PCI bus: dead, unseated, unpowered or not passed through",
                       "power-cycle the node; if it stays away, reseat the GPU, then replace it"},
    [RESOURCE_PORTS] = {"active RDMA port", "active RDMA ports", "nic",
                        "an adapter is dead, unseated or without its driver, or a link is down",
                        "check the driver and the cable; then reseat the adapter, and replace it"},
    [RESOURCE_CORES] =
        {"core", "cores", NULL, "a processor is offline or of another model, or SMT is off",
         "compare lscpu and the BIOS settings with a peer's, and read the BMC's log"},
    [RESOURCE_MEMORY] = {"of memory", "of memory", NULL,
                         "memory modules are absent, or were mapped out at boot",
                         "read the BMC's event log, then reseat or replace the modules"},
    [RESOURCE_RAIL_BUS] =
        {"Gb/s of PCIe for a rail", "Gb/s of PCIe for a rail", NULL,
         "an adapter's slot is set to fewer lanes or an older generation, or its link trained low",
         "compare the slots and BIOS settings with a peer's; if it was built so, state what it "
         "carries as `expect: {rail_gbps: N}`"},
    [RESOURCE_RAIL_RATE] =
        {"Gb/s on each rail", "Gb/s on each rail", NULL,
         "its links all trained at a lower rate: the cables' type, or a port's or switch's setting",
         "compare its cables and port settings with a peer's; if it was built so, state its rate "
         "as `expect: {rail_gbps: N}`"},
    [RESOURCE_INTERFACE_RATE] =
        {"Gb/s on its TCP interface", "Gb/s on its TCP interface", NULL,
         "its link trained at a lower rate, or a member of its bond is down",
         "compare ethtool's output with a peer's; if it was built so, give `interface_rate` a "
         "`min` in the limits"},
};

/* Nodes with the same amount of one resource. */
struct class
{
    struct cohort nodes;
    double amount;
    struct class *home; /* the kind that they belong to */
    bool in_doubt;      /* they are so many that they may be a kind themselves */
};

static int by_amount(const void *left, const void *right, void *resource)
{
    const struct fleet_node *a = *(struct fleet_node *const *)left,
                            *b = *(struct fleet_node *const *)right;
    double one = a->equipment.amounts[*(enum fleet_resource *)resource];
    double other = b->equipment.amounts[*(enum fleet_resource *)resource];
    return one != other ? (one < other) - (one > other) : strverscmp(a->node.name, b->node.name);
}

static bool is_less(enum fleet_resource resource, double amount, double other)
{
    double slack = resource == RESOURCE_MEMORY ? fmax(MEMORY_SHARE * amount, MEMORY_BYTES) : 0;
    return other - amount > slack;
}

/* The largest amount first. The classes borrow from `all`, which is reordered. */
static size_t classes_of(struct cohort all, enum fleet_resource resource, struct class **out)
{
    size_t count = 0;
    qsort_r(all.hosts, all.count, sizeof *all.hosts, by_amount, &resource);
    for (size_t i = 0; i < all.count; i++) {
        double amount = all.hosts[i]->equipment.amounts[resource];
        if (!count || is_less(resource, amount, (*out)[count - 1].amount))
            *APPEND(*out, count) = (struct class){{&all.hosts[i], 0}, amount, NULL, false};
        (*out)[count - 1].nodes.count++;
    }
    return count;
}

/* Whether anyone would build nodes with that much beside nodes with `usual`. */
static bool is_plausible(enum fleet_resource resource, double amount, double usual)
{
    if (resource == RESOURCE_GPUS)
        return amount > 0 && fmod(usual, amount) == 0;
    return amount > 0 && (resource != RESOURCE_PORTS || usual - amount > 1);
}

/* A kind is most of the nodes, or a fifth of them and enough to compare. Other nodes belong to the
 * next larger kind, else to the next smaller, else all together. */
static void find_homes(struct class *classes, size_t count, size_t nodes,
                       enum fleet_resource resource)
{
    struct class *home = NULL, *largest = NULL;
    for (struct class *c = classes; c < classes + count; c++) {
        bool most = 2 * c->nodes.count > nodes;
        bool many = c->nodes.count >= FLEET_LEAST_NODES && 5 * c->nodes.count >= nodes;
        if ((most || many) && (!home || is_plausible(resource, c->amount, home->amount)))
            home = c;
        largest = largest ? largest : home;
        c->home = home;
    }
    for (struct class *c = classes; c < classes + count && !c->home; c++)
        c->home = largest ? largest : &classes[count - 1];
}

/* One setting of a switch or of the firmware slows many nodes alike. So with the same adapters, no
 * number of nodes is a kind beside several that get more from them. */
static void doubt_lesser_kinds(struct class *classes, size_t count, size_t nodes)
{
    size_t ahead = 0;
    for (struct class *c = classes; c < classes + count; ahead += c++->nodes.count) {
        c->in_doubt =
            c->home->amount <= c->amount && (ahead >= FLEET_LEAST_NODES || 5 * ahead >= nodes);
        c->home = c->in_doubt ? classes : c->home;
    }
}

static char *say_amount(enum fleet_resource resource, double amount)
{
    if (resource == RESOURCE_MEMORY)
        return xformat("%.0f GiB %s", amount / 0x1p30, wordings[resource].many);
    return xformat("%.0f %s", amount,
                   amount == 1 ? wordings[resource].one : wordings[resource].many);
}

/* Names the addresses at which a peer has such a part and this node has none, if they are just
 * those that it lacks. Its own parts are numbered without a gap, so their names would mislead. */
static void add_addresses(char **text, const struct fleet_node *host, const struct fleet_node *peer,
                          const char *kind, double lacking)
{
    char *list = NULL;
    for (const struct part *p = peer->run.parts; p && p < peer->run.parts + peer->run.part_count;
         p++) {
        bool absent = p->pci && same_text(p->kind, kind);
        for (size_t i = 0; i < host->run.part_count; i++)
            absent &= host->run.parts[i].pci != p->pci;
        if (absent)
            text_join(&list, ", ", "%s", p->pci);
        lacking -= absent;
    }
    if (list && lacking == 0)
        text_append(text, "; it has none at %s, where %s has", list, peer->node.name);
    free(list);
}

static bool has_failed_inventory(const struct fleet_node *host)
{
    for (size_t i = 0; i < host->verdict.finding_count; i++)
        if (host->verdict.findings[i].grade == GRADE_FAIL &&
            !strcmp(host->verdict.findings[i].check, "inventory"))
            return true;
    return false;
}

static void report_shortage(struct fleet_table *table, struct fleet_node *host,
                            const struct class *own, enum fleet_resource resource)
{
    const struct wording *wording = &wordings[resource];
    const struct class *home = own->home;
    const struct equipment *its = &host->equipment, *peers = &home->nodes.hosts[0]->equipment;
    bool of_rails = resource == RESOURCE_PORTS && its->rails &&
                    home->amount - own->amount == peers->rails - its->rails;
    if (of_rails && its->rails_expected)
        return;
    char *has = say_amount(resource, host->equipment.amounts[resource]);
    char *usual = say_amount(resource, home->amount);
    struct finding finding = {
        .grade = GRADE_FAIL,
        .check = "inventory",
        .part = NODE_PART,
        .message = xformat("it has %s, where %zu like %s %s", has, home->nodes.count,
                           home->nodes.count == 1 ? "node has" : "nodes have", usual),
        .cause = (char *)wording->cause,
        .action = (char *)wording->action,
        .repeat = resource == RESOURCE_GPUS
                      ? xformat("assay check --expect-gpus %.0f", home->amount)
                      : xstrdup("assay info"),
    };
    add_addresses(&finding.message, host, home->nodes.hosts[0], wording->kind,
                  home->amount - own->amount);
    if (own->amount == 0) {
        finding.grade = GRADE_INCOMPLETE;
        finding.cause = "not visible: their driver is not loaded, no link is up, or they were not "
                        "given to this container";
        finding.action = "put that right, and run Assay where all the node's devices can be seen";
    } else if (of_rails &&
               its->adapters[RESOURCE_RAIL_RATE] != peers->adapters[RESOURCE_RAIL_RATE]) {
        finding.grade = GRADE_INCOMPLETE;
        finding.cause = "its adapters are of another model, so it may be another kind of node";
        finding.action = "state how many it should have, as `expect: {rails: N}`";
    } else if (own->nodes.count >=
               (is_plausible(resource, own->amount, home->amount) ? 2 : FLEET_LEAST_NODES)) {
        finding.grade = GRADE_INCOMPLETE;
        text_append(&finding.message, "; %zu nodes are like this one", own->nodes.count);
        finding.cause = "either these are another kind of node, or they share a fault";
        if (resource <= RESOURCE_MEMORY)
            finding.action = "if they were built so, judge them by themselves; else repair them";
    } else if (own->in_doubt) {
        finding.grade = GRADE_INCOMPLETE;
    }
    fleet_node_find(table, host, finding);
    free(finding.message);
    free(finding.repeat);
    free(usual);
    free(has);
}

static void note_kinds(struct fleet *fleet, const struct class *classes, size_t count,
                       enum fleet_resource resource)
{
    char *list = NULL;
    size_t kinds = 0;
    for (const struct class *c = classes; c < classes + count; c++) {
        if (c->home != c || c->amount == 0)
            continue;
        char *amount = say_amount(resource, c->amount);
        text_append(&list, "%s%zu with %s", kinds++ ? ", " : "", c->nodes.count, amount);
        free(amount);
    }
    if (kinds > 1)
        *APPEND(fleet->notes, fleet->note_count) =
            xformat("Taken to be different kinds of node: %s.", list);
    free(list);
}

struct sorting {
    struct fleet_table *table;
    struct fleet *fleet;
    struct cohort *cohorts;
    size_t count;
};

/* Also divides the cohort, where the resource is parts that have figures of their own. */
static void sort_cohort(struct sorting *s, size_t at, enum fleet_resource resource)
{
    struct cohort all = s->cohorts[at];
    if (!all.hosts)
        return;
    struct class *classes = NULL;
    size_t count = classes_of(all, resource, &classes);
    find_homes(classes, count, all.count, resource);
    if (resource > RESOURCE_MEMORY)
        doubt_lesser_kinds(classes, count, all.count);
    note_kinds(s->fleet, classes, count, resource);
    for (const struct class *c = classes; c < classes + count; c++)
        for (size_t i = 0; c->amount < c->home->amount && i < c->nodes.count; i++) {
            struct fleet_node *host = c->nodes.hosts[i];
            if (!host->equipment.known[resource])
                continue;
            if (resource != RESOURCE_GPUS || !has_failed_inventory(host))
                report_shortage(s->table, host, c, resource);
            host->equipment.lacks_parts |= wordings[resource].kind != NULL;
        }
    if (wordings[resource].kind) {
        s->cohorts[at] = (struct cohort){0};
        for (size_t i = 0, into = at; i < count; i++) {
            if (i && classes[i].home != classes[i - 1].home) {
                into = s->count;
                (void)APPEND(s->cohorts, s->count);
            }
            for (size_t k = 0; k < classes[i].nodes.count; k++)
                *APPEND(s->cohorts[into].hosts, s->cohorts[into].count) = classes[i].nodes.hosts[k];
        }
        free(all.hosts);
    }
    free(classes);
}

/* A port's rate is held to the nodes of the cohort that have as many of the same adapter. */
static void compare_rates(const struct sorting *all, struct cohort cohort,
                          enum fleet_resource resource)
{
    struct sorting s = {.table = all->table, .fleet = all->fleet};
    struct map adapters = {0};
    for (size_t m = 0; m < cohort.count; m++) {
        const struct equipment *its = &cohort.hosts[m]->equipment;
        if (!its->adapters[resource])
            continue;
        size_t at = map_get_or_set(
            &adapters, KEY(its->adapters[resource], key_of_number((size_t)its->rails).text),
            s.count);
        struct cohort *like = at < s.count ? &s.cohorts[at] : APPEND(s.cohorts, s.count);
        *APPEND(like->hosts, like->count) = cohort.hosts[m];
    }
    for (size_t i = 0; i < s.count; i++) {
        sort_cohort(&s, i, resource);
        free(s.cohorts[i].hosts);
    }
    map_free(&adapters);
    free(s.cohorts);
}

static void drop_finding(struct node_verdict *node, const char *check)
{
    size_t kept = 0;
    enum grade grade = GRADE_PASS;
    for (size_t i = 0; i < node->finding_count; i++)
        if (strcmp(node->findings[i].check, check) != 0) {
            grade = MAX(grade, node->findings[i].grade);
            node->findings[kept++] = node->findings[i];
        }
    for (size_t i = 0; i < node->section_count; i++)
        grade = MAX(grade, node->sections[i].grade);
    node->grade = kept < node->finding_count ? grade : node->grade;
    node->finding_count = kept;
}

/* The most rails yet seen on a node with this one's GPUs and adapter. */
static size_t most_rails(struct map *seen, const struct fleet_node *host)
{
    const struct equipment *its = &host->equipment;
    struct map_key_field gpus = key_of_number((size_t)its->amounts[RESOURCE_GPUS]);
    struct map_key key = KEY(host->model, gpus.text, its->adapters[RESOURCE_RAIL_RATE]);
    size_t most = map_get_or_set(seen, key, 0);
    most = MAX(most, (size_t)its->rails);
    map_set(seen, key, most);
    return most;
}

/* Most nodes of a kind do not lose the same adapters, unless some node shows what they had. */
static void settle_uneven_rails(struct cohort cohort, struct map *rails)
{
    struct map alike = {0};
    for (int counted = 0; counted < 2; counted++)
        for (size_t m = 0; m < cohort.count; m++) {
            const char *addresses = cohort.hosts[m]->equipment.rail_addresses;
            size_t count = map_get_or_set(&alike, KEY(addresses), 0);
            if (!counted)
                map_set(&alike, KEY(addresses), count + 1);
            else if (count >= FEWEST_FOR_A_DESIGN && 2 * count > cohort.count &&
                     most_rails(rails, cohort.hosts[m]) == (size_t)cohort.hosts[m]->equipment.rails)
                drop_finding(&cohort.hosts[m]->verdict, RAILS_UNEVEN);
        }
    map_free(&alike);
}

/* Results from before ports had roles count the management ports, so beside those all do. */
static void count_ports_alike(struct cohort cohort)
{
    bool any = false;
    for (size_t m = 0; m < cohort.count; m++)
        any |= cohort.hosts[m]->equipment.without_roles;
    for (size_t m = 0; any && m < cohort.count; m++) {
        struct equipment *its = &cohort.hosts[m]->equipment;
        its->amounts[RESOURCE_PORTS] += its->management;
        its->management = 0;
    }
}

size_t kinds_find(struct fleet_table *table, struct fleet *fleet, struct cohort **out)
{
    struct sorting s = {.table = table, .fleet = fleet};
    struct map models = {0}, rails = {0};
    for (size_t m = 0; m < table->fleet_node_count; m++) {
        struct fleet_node *host = table->hosts[m];
        size_t at = map_get_or_set(&models, KEY(host->model), s.count);
        struct cohort *cohort = at < s.count ? &s.cohorts[at] : APPEND(s.cohorts, s.count);
        *APPEND(cohort->hosts, cohort->count) = host;
        host->equipment.lacks_parts = has_failed_inventory(host);
        most_rails(&rails, host);
    }
    map_free(&models);
    for (size_t i = 0; i < s.count; i++)
        count_ports_alike(s.cohorts[i]);
    for (enum fleet_resource resource = 0; resource <= RESOURCE_MEMORY; resource++)
        for (size_t i = 0, count = s.count; i < count; i++)
            sort_cohort(&s, i, resource);
    for (size_t i = 0; i < s.count; i++) {
        for (enum fleet_resource resource = RESOURCE_RAIL_RATE; resource < RESOURCE_COUNT;
             resource++)
            compare_rates(&s, s.cohorts[i], resource);
        settle_uneven_rails(s.cohorts[i], &rails);
    }
    map_free(&rails);
    *out = s.cohorts;
    return s.count;
}

static void report_loss(struct fleet_table *table, struct fleet_node *host,
                        const struct equipment *then, enum fleet_resource resource)
{
    double now = host->equipment.amounts[resource];
    if (!host->equipment.known[resource] || !is_less(resource, now, then->amounts[resource]))
        return;
    char *has = say_amount(resource, now), *had = say_amount(resource, then->amounts[resource]);
    struct finding finding = {
        .grade = GRADE_FAIL,
        .check = resource == RESOURCE_CORES ? "inventory/cores" : "inventory/host_memory",
        .part = NODE_PART,
        .message = xformat("it has %s, and had %s before", has, had),
        .cause = (char *)wordings[resource].cause,
        .action = (char *)wordings[resource].action,
        .repeat = "assay info",
    };
    fleet_node_find(table, host, finding);
    free(finding.message);
    free(had);
    free(has);
}

void kinds_find_losses(const struct fleet_table *before, struct fleet_table *after)
{
    bool one_each = before->fleet_node_count == 1 && after->fleet_node_count == 1;
    for (size_t m = 0; m < after->fleet_node_count; m++) {
        struct fleet_node *host = after->hosts[m];
        size_t at = one_each ? 0 : map_get(&before->fleet_node_index, KEY(host->node.name));
        for (enum fleet_resource r = RESOURCE_CORES; at != MAP_NONE && r <= RESOURCE_MEMORY; r++)
            report_loss(after, host, &before->hosts[at]->equipment, r);
    }
}
