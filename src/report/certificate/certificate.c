/* Gathers nodes as their verdicts come, and makes the certificate of several. */
#include "report/certificate/certificate.h"

#include <string.h>

#include "base/alloc.h"
#include "base/map.h"
#include "base/units.h"
#include "report/certificate/parts.h"

enum { MOST_FIGURES = 36, FEWEST_FIGURES = 4, LONGEST_NOTE = 250 };

/* A headline figure over some parts. Its texts belong to the certificate. */
struct reading {
    const char *label, *unit;
    struct range values, min, max;
    enum grade grade;
    bool glance;
    size_t nodes;
};

struct member {
    struct document_row row;
    struct scope scope;
    struct range period;
    char *chassis, *serials;
    struct names suites, drivers;
    struct section *sections;
    struct reading *readings;
    size_t section_count, reading_count;
};

struct certificate {
    const struct certificate_basis *basis;
    struct document_form form;
    bool alone;
    struct document whole; /* of a node that is alone */
    struct member *members;
    struct names pairs; /* what each cluster run covered */
    char **texts;
    size_t member_count, text_count;
    struct map by_name, by_text;
};

struct certificate *certificate_new(const struct certificate_basis *basis,
                                    struct document_form form, bool alone)
{
    struct certificate *c = xcalloc(1, sizeof *c);
    *c = (struct certificate){.basis = basis, .form = form, .alone = alone};
    return c;
}

static void member_clear(struct member *member)
{
    document_row_free(&member->row);
    scope_free(&member->scope);
    void *owned[] = {member->chassis,       member->serials,  member->suites.items,
                     member->drivers.items, member->sections, member->readings};
    for (size_t i = 0; i < COUNT(owned); i++)
        free(owned[i]);
    *member = (struct member){0};
}

void certificate_free(struct certificate *c)
{
    if (!c)
        return;
    for (size_t i = 0; i < c->member_count; i++)
        member_clear(&c->members[i]);
    for (size_t i = 0; i < c->text_count; i++)
        free(c->texts[i]);
    free(c->members);
    free(c->pairs.items);
    free(c->texts);
    map_free(&c->by_name);
    map_free(&c->by_text);
    document_free(&c->whole);
    free(c);
}

static const char *intern(struct certificate *c, const char *text)
{
    size_t at = map_get_or_set(&c->by_text, KEY(text), c->text_count);
    if (at == c->text_count)
        *APPEND(c->texts, c->text_count) = xstrdup(text);
    return c->texts[at];
}

static void keep_names(struct certificate *c, struct names *names)
{
    for (size_t i = 0; i < names->count; i++)
        names->items[i] = intern(c, names->items[i]);
}

static void keep_readings(struct certificate *c, struct member *member,
                          const struct node_verdict *node, const char *bench)
{
    struct series_list rows = certificate_rows(node, bench);
    for (size_t r = 0; r < rows.count; r++) {
        const struct series *row = &rows.items[r];
        struct reading *reading = APPEND(member->readings, member->reading_count);
        reading->label = intern(c, row->label);
        reading->unit = intern(c, text_or(row->figures[0]->metric->unit, ""));
        reading->glance = !r || benchmark_matches(catalog_benchmark(bench)->glance, row->name);
        for (size_t i = 0; i < row->count; i++) {
            range_add(&reading->values, row->figures[i]->metric->value);
            range_add(&reading->min, row->figures[i]->min);
            range_add(&reading->max, row->figures[i]->max);
            reading->grade = MAX(reading->grade, row->figures[i]->grade);
        }
    }
    series_list_free(&rows);
}

static void keep_identities(struct member *member, const struct node_verdict *node)
{
    const struct run *inventory = certificate_inventory(node);
    const struct part *chassis = node_find_part(node, NODE_PART);
    member->chassis = chassis && chassis->serial ? xstrdup(chassis->serial) : NULL;
    for (size_t i = 0; inventory && i < inventory->part_count; i++) {
        const struct part *part = &inventory->parts[i];
        if (same_text(part->kind, "gpu"))
            text_join(&member->serials, ", ", "%s",
                      text_or(part->serial, text_or(part->uuid, "not known")));
    }
    free(member->row.gpus);
    member->row.gpus = say_gpus(inventory);
}

void certificate_add(struct certificate *c, const struct node_verdict *node)
{
    size_t at = map_get_or_set(&c->by_name, KEY(node->node->name), c->member_count);
    struct member *member =
        at < c->member_count ? &c->members[at] : APPEND(c->members, c->member_count);
    member_clear(member);
    member->row = document_row_of(node);
    if (c->alone) {
        document_free(&c->whole);
        c->whole = certificate_compose_node(node, c->basis, c->form);
        return;
    }
    member->scope = scope_of(node, c->basis->judging);
    member->period = certificate_period(node->node);
    keep_identities(member, node);
    certificate_gather(&member->suites, node->node, "suite", NULL);
    certificate_gather(&member->drivers, node->node, "versions", "driver");
    for (size_t i = 0; i < node->node->run_count; i++) {
        char *pairs = certificate_say_pairs(&node->node->runs[i]);
        if (pairs)
            names_add(&c->pairs, intern(c, pairs));
        free(pairs);
    }
    keep_names(c, &member->suites);
    keep_names(c, &member->drivers);
    for (size_t i = 0; i < node->section_count; i++) {
        *APPEND(member->sections, member->section_count) =
            (struct section){intern(c, node->sections[i].bench), node->sections[i].grade};
        keep_readings(c, member, node, node->sections[i].bench);
    }
    /* So that the summary is never better than the verdict. */
    if (member->row.worst && !node->findings[0].bench)
        *APPEND(member->sections, member->section_count) =
            (struct section){intern(c, member->row.worst), node->findings[0].grade};
}

static struct document_totals totals_of(const struct certificate *c)
{
    struct document_totals totals = {.grade = GRADE_INCOMPLETE};
    for (size_t i = 0; i < c->member_count; i++)
        document_count(&totals, c->members[i].row.grade, false, false);
    return totals;
}

enum grade certificate_grade(const struct certificate *c)
{
    return totals_of(c).grade;
}

/* What any node's scope says, the cluster's says too. */
static char *say_of_members(const struct certificate *c, enum scope_kind kind)
{
    const struct member *first = NULL;
    size_t count = 0;
    bool alike = true;
    for (const struct member *m = c->members; m < c->members + c->member_count; m++) {
        if (!m->scope.texts[kind])
            continue;
        first = first ? first : m;
        alike &= !strcmp(first->scope.texts[kind], m->scope.texts[kind]);
        count++;
    }
    if (!first)
        return NULL;
    if (alike && count == c->member_count)
        return xformat("on all nodes: %s", first->scope.texts[kind]);
    if (count == 1)
        return xformat("on %s: %s", first->row.node, first->scope.texts[kind]);
    /* The longest is most likely to take in the others. */
    for (const struct member *m = first; m < c->members + c->member_count; m++)
        if (m->scope.texts[kind] && strlen(m->scope.texts[kind]) > strlen(first->scope.texts[kind]))
            first = m;
    return xformat("on %zu nodes%s, such as %s: %s", count, alike ? "" : ", not all alike",
                   first->row.node, first->scope.texts[kind]);
}

static void add_opening(struct document *document, const struct certificate *c)
{
    struct scope scope = {0};
    for (enum scope_kind kind = 0; kind < SCOPE_KINDS; kind++)
        scope.texts[kind] = say_of_members(c, kind);
    struct document_totals totals = totals_of(c);
    char *qualifiers = scope_say_qualifiers(&scope);
    compose_totals(document, &totals, qualifiers);
    scope_compose(document, &scope);
    free(qualifiers);
    scope_free(&scope);
}

static void add_facts(struct document *document, const struct certificate *c)
{
    struct names gpus = {0}, suites = {0}, drivers = {0}, limits = {0};
    struct range period = {0};
    for (const struct member *m = c->members; m < c->members + c->member_count; m++) {
        names_add(&gpus, text_or(m->row.gpus, "none known"));
        names_add(&limits, m->scope.limits);
        for (size_t i = 0; i < m->suites.count; i++)
            names_add(&suites, m->suites.items[i]);
        for (size_t i = 0; i < m->drivers.count; i++)
            names_add(&drivers, m->drivers.items[i]);
        for (size_t end = 0; m->period.count && end < 2; end++)
            range_add(&period, end ? m->period.high : m->period.low);
    }
    char *tested = certificate_say_all(&suites), *when = certificate_say_period(period);
    char *named = certificate_say_all(&limits);
    text_join(&tested, ", ", "%s", when);
    document_add(document, BLOCK_HEADING, "The cluster");
    struct block *fields = document_add(document, BLOCK_FIELDS, NULL);
    certificate_field(fields, "GPUs of a node", certificate_say_all(&gpus));
    certificate_field(fields, "Tested", tested);
    char *pairs = NULL;
    for (size_t i = 0; i < c->pairs.count; i++)
        text_join(&pairs, "; ", "%s", c->pairs.items[i]);
    certificate_field(fields, "Pairs tested", pairs);
    certificate_add_basis(fields, c->basis, named);
    certificate_field(fields, "Driver", certificate_say_all(&drivers));
    void *owned[] = {when, named, gpus.items, suites.items, drivers.items, limits.items};
    for (size_t i = 0; i < COUNT(owned); i++)
        free(owned[i]);
}

/* Each benchmark under its worst grade, with the nodes that gave it. */
static void add_summary(struct document *document, const struct certificate *c)
{
    struct tally {
        struct section worst;
        size_t nodes;
        const char *first;
    } *tallies = NULL;
    size_t count = 0;
    struct map index = {0};
    for (const struct member *m = c->members; m < c->members + c->member_count; m++)
        for (size_t i = 0; i < m->section_count; i++) {
            size_t at = map_get_or_set(&index, KEY(m->sections[i].bench), count);
            struct tally *tally = at < count ? &tallies[at] : APPEND(tallies, count);
            if (!tally->nodes || m->sections[i].grade > tally->worst.grade)
                *tally = (struct tally){m->sections[i], 0, m->row.node};
            tally->nodes += m->sections[i].grade == tally->worst.grade;
        }
    char *by_grade[GRADE_FAIL + 1] = {0};
    for (size_t i = 0; i < count; i++) {
        char **text = &by_grade[tallies[i].worst.grade];
        text_join(text, ", ", "%s", tallies[i].worst.bench);
        if (tallies[i].nodes == 1)
            text_append(text, " (%s)", tallies[i].first);
        else if (tallies[i].nodes < c->member_count)
            text_append(text, " (%zu nodes)", tallies[i].nodes);
    }
    certificate_compose_summary(document, by_grade);
    free(tallies);
    map_free(&index);
}

static void range_join(struct range *range, struct range more)
{
    if (more.count) {
        range_add(range, more.low);
        range_add(range, more.high);
    }
}

static void add_reading(struct block *table, const struct reading *reading)
{
    block_cell(table, CELL_TEXT, reading->label);
    block_cellf(table, CELL_TEXT, "%zu", reading->nodes);
    block_take(table, say_value(reading->values.count ? reading->values.low : NAN, NULL));
    block_take(table, say_value(reading->values.count ? reading->values.high : NAN, NULL));
    block_cell(table, CELL_TEXT, reading->unit);
    block_take(table, say_limits(reading->min, reading->max));
    block_grade(table, reading->grade);
}

/* One for each label, over all nodes. */
static struct reading *join_readings(const struct certificate *c, size_t *joined)
{
    struct reading *all = NULL;
    size_t count = 0;
    struct map index = {0};
    for (const struct member *m = c->members; m < c->members + c->member_count; m++)
        for (size_t i = 0; i < m->reading_count; i++) {
            const struct reading *one = &m->readings[i];
            size_t at = map_get_or_set(&index, KEY(one->label, one->unit), count);
            struct reading *sum = at < count ? &all[at] : APPEND(all, count);
            if (!sum->nodes)
                *sum = *one;
            range_join(&sum->values, one->values);
            range_join(&sum->min, one->min);
            range_join(&sum->max, one->max);
            sum->grade = MAX(sum->grade, one->grade);
            sum->nodes++;
        }
    map_free(&index);
    *joined = count;
    return all;
}

static int weight_of(const struct reading *reading)
{
    return (int)(2 * MAX(reading->grade, GRADE_PASS)) + reading->glance;
}

/* Where room is short, those that missed a limit are kept, and then those for a glance,
 * which each benchmark's first is too. */
static void add_figures(struct document *document, const struct reading *all, size_t count,
                        size_t most)
{
    if (count > most)
        document_addf(document, BLOCK_HEADING, "Headline figures, over all parts: %zu of %zu", most,
                      count);
    else
        document_add(document, BLOCK_HEADING,
                     count ? "Headline figures, over all parts" : "Headline figures: none");
    struct block *table = document_table(
        document, NULL,
        TITLES("Metric", ">Nodes", ">Lowest", ">Highest", "Unit", ">Limit", "Grade"));
    bool *shown = xcalloc(count, sizeof *shown);
    for (int weight = 2 * GRADE_FAIL + 1; weight >= 0; weight--)
        for (size_t i = 0; i < count && most; i++)
            if (weight_of(&all[i]) == weight) {
                shown[i] = true;
                most--;
            }
    for (size_t i = 0; i < count; i++)
        if (shown[i])
            add_reading(table, &all[i]);
    free(shown);
}

static void add_members(struct document *document, const struct certificate *c)
{
    struct block *table =
        document_table(document, "Nodes, worst first",
                       TITLES("Node", "Verdict", "Remarks", "Chassis", "GPUs' serials, in order"));
    for (const struct member *m = c->members; m < c->members + c->member_count; m++) {
        char *qualifiers = scope_say_qualifiers(&m->scope), *findings = NULL;
        block_cell(table, CELL_TEXT, m->row.node);
        block_grade(table, m->row.grade);
        text_join(&findings, "; ", "%s", text_or(m->row.findings, ""));
        if (m->row.worst)
            text_join(&findings, ", ", "worst %s", m->row.worst);
        text_join(&findings, "; ", "%s", text_or(qualifiers, ""));
        block_take(table, certificate_cut(findings, LONGEST_NOTE));
        block_cell(table, CELL_TEXT, m->chassis);
        block_cell(table, CELL_TEXT, m->serials);
        free(qualifiers);
    }
}

static int worst_first(const void *a, const void *b)
{
    const struct document_row *one = &((const struct member *)a)->row;
    const struct document_row *other = &((const struct member *)b)->row;
    if (one->grade != other->grade)
        return one->grade > other->grade ? -1 : 1;
    return strverscmp(one->node, other->node);
}

static struct document first_page(const struct certificate *c, const struct reading *readings,
                                  size_t count, size_t most)
{
    struct document document = certificate_begin(c->basis, c->form);
    add_opening(&document, c);
    add_summary(&document, c);
    add_facts(&document, c);
    add_figures(&document, readings, count, most);
    certificate_compose_sign_off(&document, c->basis);
    return document;
}

struct document certificate_take_document(struct certificate *c)
{
    struct document document = c->whole;
    c->whole = (struct document){0};
    if (c->alone)
        return document;
    qsort(c->members, c->member_count, sizeof *c->members, worst_first);
    size_t count, most = MOST_FIGURES;
    struct reading *readings = join_readings(c, &count);
    do {
        document_free(&document);
        document = first_page(c, readings, count, most);
    } while (!certificate_fits(&document, 1) && most-- > FEWEST_FIGURES);
    free(readings);
    add_members(&document, c);
    return document;
}
