#include "judge/rails.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"

/* Of fewer rails, and more than there are GPUs, one that differs may be a spare. */
#define FEWEST_TO_COMPARE 4

struct rail_advice {
    const char *cause, *action;
};

static const struct rail_advice no_manager = {
    "no subnet manager: the cable is up, but nothing has configured the port",
    "start the subnet manager (opensm, UFM or the switch's own), and test again"};
static const struct rail_advice bad_link = {
    "a loose or bad cable or transceiver, or a switch port that is off",
    "clean and reseat the cable at both ends, check the switch's port, then replace the cable"};
static const struct rail_advice switched_off = {
    "the port or its interface is switched off",
    "bring it up, as with 'ip link set DEVICE up' or 'ibportstate'"};
static const struct rail_advice uncabled = {
    "no rail has a link: the node is not cabled, or its switches are off",
    "none if it is to work alone; otherwise cable it, and state `expect: {rails: N}`"};
static const struct rail_advice lost_link = {
    "the link was up and went down: a switch is off, or a cable is bad or was pulled",
    "check the switch and the cable; if the port is out of use, leave it out of ASSAY_RAILS"};
static const struct rail_advice partly_cabled = {
    "half of the rails or more have no link: a switch is off, or they were never cabled",
    "check their cables and switches, or state with `expect: {rails: N}` how many there should be"};
static const struct rail_advice lost_adapter = {
    "a lost adapter: dead, unseated, or its firmware did not start",
    "read the kernel log for it; power-cycle the node, then reseat or replace the adapter"};
static const struct rail_advice no_driver = {
    "most adapters have no RDMA device: their driver is not loaded, or RDMA is switched off",
    "load the adapters' RDMA driver, such as mlx5_ib, or set ASSAY_RAILS=none"};

static bool is_active(const struct part *port)
{
    return same_text(json_get_text(port->json, "state"), "ACTIVE");
}

static bool is_linked(const struct part *port)
{
    const char *state = json_get_text(port->json, "state");
    return state && strcmp(state, "DOWN") != 0;
}

static bool is_rail(const struct part *part)
{
    return part && part_has_role(part, "rail");
}

struct rail_counts {
    int all, present, linked, active, gpus;
};

static struct rail_counts count_rails(const struct run *run)
{
    struct rail_counts count = {0};
    for (const struct part *part = run->parts; part < run->parts + run->part_count; part++) {
        count.gpus += same_text(part->kind, "gpu");
        if (!is_rail(part) || !(part->state.missing || json_get(part->json, "state")))
            continue;
        count.all++;
        count.present += !part->state.missing;
        count.linked += is_linked(part);
        count.active += is_active(part);
    }
    return count;
}

static enum grade grade_among(int well, int all, int gpus)
{
    bool may_be_spare = all < FEWEST_TO_COMPARE && all > gpus;
    return 2 * well > all ? GRADE_FAIL : well && !may_be_spare ? GRADE_INCOMPLETE : GRADE_WARN;
}

/* What it means that a rail is not active. */
static enum grade grade_inactive(const struct part *rail, json_object *context,
                                 struct rail_counts count, int expected,
                                 const struct rail_advice **advice)
{
    enum grade grade = grade_among(count.linked, count.all, count.gpus);
    bool is_off = json_get_bool(context, "switched_off");
    if (is_linked(rail)) {
        *advice = &no_manager;
        return expected && count.active >= expected ? GRADE_WARN : GRADE_INCOMPLETE;
    }
    if (rail->state.missing) {
        grade = MAX(grade_among(count.present, count.all, count.gpus), GRADE_INCOMPLETE);
        *advice = grade == GRADE_FAIL ? &lost_adapter : &no_driver;
    } else if (grade != GRADE_FAIL && !is_off && json_get_bool(context, "had_link")) {
        grade = GRADE_INCOMPLETE;
        *advice = &lost_link;
    } else {
        *advice = is_off                      ? &switched_off
                  : !count.linked             ? &uncabled
                  : grade == GRADE_INCOMPLETE ? &partly_cabled
                                              : &bad_link;
    }
    if (!expected)
        return grade;
    return count.linked >= expected ? GRADE_WARN : *advice == &no_driver ? grade : GRADE_FAIL;
}

static bool is_alike(const struct entry *a, const struct entry *b)
{
    return a->judged == b->judged && !strcmp(a->first->name, b->first->name) &&
           is_rail(b->identity);
}

static enum grade grade_reading(const struct judge_state *t, const struct entry *entry)
{
    int well = 0, all = 0;
    for (const struct entry *other = t->entries; other < t->entries + t->entry_count; other++) {
        if (!is_alike(entry, other))
            continue;
        all++;
        well += other->assessment.flaw == FLAW_NONE;
    }
    int gpus = count_rails(entry->judged->run).gpus, expected = entry->judged->rules->expect.rails;
    /* Where the rails are even only without it, a slower port may be for storage. */
    if (json_get(entry->identity->json, "full_set") && !strcmp(entry->first->name, "port.rate") &&
        well && gpus % well == 0 && expected <= well)
        return expected ? GRADE_WARN : GRADE_INCOMPLETE;
    return grade_among(well, all, gpus);
}

/* Where the other rails cannot tell whether a slow or narrow one is at fault, the order can. */
static enum grade grade_by_order(const struct entry *entry, enum grade grade)
{
    double ordered = entry->judged->rules->expect.rail_gbps;
    bool is_rate = !strcmp(entry->counted->name, "port.rate");
    double gbps = is_rate ? expect_rail_gbps(entry->identity->json)
                          : json_get_number(entry->counted->context, "carries_gbps");
    if (grade == GRADE_FAIL || !(ordered > 0) || isnan(gbps))
        return grade;
    return gbps >= ordered ? GRADE_WARN : is_rate ? grade : GRADE_FAIL;
}

/* Several steps of a run may read a port, and the first speaks for all. */
static bool was_read_before(const struct judge_state *t, const struct entry *entry)
{
    for (const struct entry *other = t->entries; other < entry; other++)
        if (is_alike(entry, other) && other->identity == entry->identity &&
            other->assessment.flaw == FLAW_MISS)
            return true;
    return false;
}

static void regrade(const struct judge_state *t, struct entry *entry)
{
    struct assessment *a = &entry->assessment;
    const struct metric *m = entry->counted;
    if (!strcmp(m->name, "port.active")) {
        const struct rail_advice *advice;
        a->grade = grade_inactive(entry->identity, m->context, count_rails(entry->judged->run),
                                  entry->judged->rules->expect.rails, &advice);
        a->cause = advice->cause;
        a->action = advice->action;
    } else if (!strcmp(m->name, "port.open")) {
        a->grade = GRADE_INCOMPLETE;
    } else if (!strcmp(m->name, "port.rate") || !strncmp(m->name, "port.pcie.", 10)) {
        a->grade = grade_by_order(entry, grade_reading(t, entry));
    } else {
        return; /* a rise of errors is of its own step's span of time */
    }
    entry->reported |= was_read_before(t, entry);
}

void rails_regrade(struct judge_state *t)
{
    for (struct entry *entry = t->entries; entry && entry < t->entries + t->entry_count; entry++) {
        const struct assessment *a = &entry->assessment;
        if (a->flaw != FLAW_MISS || !is_rail(entry->identity) || a->rule->layer ||
            a->grade != GRADE_WARN || strncmp(entry->first->name, "port.", 5) != 0)
            continue;
        regrade(t, entry);
    }
}

/* Before ports had roles, a GPU named its nearest, and the ports on such a board are its like. */
static bool counts_as_rail(const struct run *run, const struct part *port)
{
    if (!same_text(port->kind, "nic") || json_get(port->json, "role"))
        return is_rail(port);
    for (const struct part *gpu = run->parts; gpu < run->parts + run->part_count; gpu++) {
        const char *name = json_get_text(gpu->json, "nic");
        const struct part *nearest = name ? run_find_part(run, name) : NULL;
        if (nearest &&
            same_text(json_get_text(nearest->json, "board"), json_get_text(port->json, "board")))
            return true;
    }
    return false;
}

static bool has_finding(const struct judge_state *t, const struct part *port, enum grade grade)
{
    for (size_t i = 0; i < t->out->finding_count; i++)
        if (t->out->findings[i].grade >= grade && !strcmp(t->out->findings[i].part, port->name))
            return true;
    return false;
}

static struct finding_draft expectation(const char *check, enum grade grade, const char *part,
                                        const struct rail_advice *advice)
{
    return (struct finding_draft){.grade = grade,
                                  .check = check,
                                  .part = part,
                                  .cause = advice->cause,
                                  .action = advice->action,
                                  .repeat = "assay check"};
}

static const struct rail_advice not_seen = {
    "not visible: these results show no rail whose link can be read",
    "run Assay on the node itself, where its adapters can be seen; 'assay info' shows their roles"};
static const struct rail_advice other_node = {"this is not the kind of node that was expected",
                                              "check that the expectation was meant for this node"};

static void judge_number(struct judge_state *t, const struct part *const *rails, int count)
{
    static const struct rail_advice too_few = {
        "a lost adapter, or NCCL_IB_HCA or ASSAY_RAILS leaves a port out",
        "see in 'assay info' which GPU has no rail; power-cycle the node, then reseat its adapter"};
    int expected = t->rules->expect.rails, active = 0, given = 0;
    for (int i = 0; i < count; i++) {
        active += is_active(rails[i]);
        given += is_active(rails[i]) && !rails[i]->state.hidden;
    }
    if (count < expected)
        finding_add(t,
                    expectation("inventory/rails", count ? GRADE_FAIL : GRADE_INCOMPLETE, NULL,
                                count ? &too_few : &not_seen),
                    "%d rails expected, %d found", expected, count);
    else if (given > expected)
        finding_add(t, expectation("inventory/rails", GRADE_WARN, NULL, &other_node),
                    "%d rails expected, %d found", expected, given);
    struct rail_counts counts = count_rails(t->inventory->run);
    for (int i = 0; i < count && active < expected; i++) {
        const struct part *rail = rails[i];
        const char *state = rail->state.missing ? "missing" : json_get_text(rail->json, "state");
        const struct rail_advice *advice = &not_seen;
        enum grade grade =
            state ? grade_inactive(rail, NULL, counts, expected, &advice) : GRADE_INCOMPLETE;
        if (!is_active(rail) && !has_finding(t, rail, grade))
            finding_add(t, expectation("inventory/rails", grade, rail->name, advice),
                        "%d rails expected, %d active: this one is %s", expected, active,
                        text_or(state, "out of sight"));
    }
}

static void judge_kind(struct judge_state *t, const struct part *rail)
{
    static const struct rail_advice slow = {
        "the link trained on fewer lanes or at a lower speed, or the adapter is a slower one",
        "check the cable's type and the switch port's speed; reseat the cable, then replace it"};
    static const struct rail_advice other_layer = {
        "the port is set to another link layer, or the adapter is of another kind",
        "set its link type, as with mlxconfig, or check that the limits were meant for this node"};
    const struct expect *expect = &t->rules->expect;
    const char *layer = json_get_text(rail->json, "link_layer");
    double gbps = expect_rail_gbps(rail->json);
    if (gbps < expect->rail_gbps && !has_finding(t, rail, GRADE_FAIL))
        finding_add(t, expectation("inventory/rail_gbps", GRADE_FAIL, rail->name, &slow),
                    "rail rate: expected %g Gb/s, found %g", expect->rail_gbps, gbps);
    if (layer && expect->link_layer && strcasecmp(layer, expect->link_layer) != 0)
        finding_add(t, expectation("inventory/link_layer", GRADE_FAIL, rail->name, &other_layer),
                    "link layer: expected %s, found %s", expect->link_layer, layer);
}

static void judge_expected(struct judge_state *t)
{
    const struct expect *expect = &t->rules->expect;
    const struct run *run = t->inventory->run;
    const struct part **rails = NULL;
    size_t count = 0;
    bool any_active = false;
    for (const struct part *part = run->parts; part < run->parts + run->part_count; part++) {
        if (!counts_as_rail(run, part))
            continue;
        *APPEND(rails, count) = part;
        any_active |= is_active(part);
        judge_kind(t, part);
    }
    if (expect->rails)
        judge_number(t, rails, (int)count);
    else if (!any_active && (expect->rail_gbps > 0 || expect->link_layer))
        finding_add(t, expectation("inventory/rails", GRADE_INCOMPLETE, NULL, &not_seen),
                    "rails are expected, and none is active");
    free(rails);
}

static bool rails_were_read(const struct judge_state *t)
{
    for (size_t i = 0; i < t->entry_count; i++)
        if (!strcmp(t->entries[i].first->name, "port.active") && is_rail(t->entries[i].identity))
            return true;
    return false;
}

static void judge_gaps(struct judge_state *t)
{
    const struct run *run = t->inventory->run;
    int rails = 0, full_set = 0;
    for (const struct part *part = run->parts; part < run->parts + run->part_count; part++) {
        rails += is_rail(part);
        full_set = MAX(full_set, json_object_get_int(json_get(part->json, "full_set")));
    }
    /* Where most have no link, that is the finding. */
    if (!full_set || t->rules->expect.rails || 2 * count_rails(run).linked <= rails ||
        !rails_were_read(t))
        return;
    char *action = xformat("if it was built so, state `expect: {rails: %d}`; otherwise state %d, "
                           "power-cycle the node, and reseat the adapters that stay away",
                           rails, full_set);
    struct rail_advice advice = {
        "adapters have left the PCI bus, or it was built so: the node alone cannot tell", action};
    finding_add(t, expectation(RAILS_UNEVEN, GRADE_INCOMPLETE, NULL, &advice),
                "its %d rails are uneven among its GPUs, where %d would be even", rails, full_set);
    free(action);
}

static void note_stuck_counters(struct judge_state *t)
{
    for (const struct entry *entry = t->entries; entry && entry < t->entries + t->entry_count;
         entry++) {
        const struct metric *m = entry->counted;
        if (entry->earlier || strcmp(m->name, "port.stuck_counters") != 0 || !(m->value > 0) ||
            entry->assessment.flaw != FLAW_NONE)
            continue;
        struct finding_draft draft = entry_draft(entry);
        draft.grade = GRADE_INFO;
        draft.cause =
            "it counts no further, so its rate is a least value and new errors do not show";
        draft.action =
            "clear the port's counters with 'perfquery -R', and see whether they rise again";
        finding_add(t, draft, "a counter is stuck at its maximum: %s", text_or(m->note, "unnamed"));
    }
}

void rails_judge(struct judge_state *t)
{
    judge_expected(t);
    judge_gaps(t);
    note_stuck_counters(t);
}
