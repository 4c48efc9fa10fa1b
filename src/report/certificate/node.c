/* The certificate of one node. */
#include <string.h>

#include "base/alloc.h"
#include "base/map.h"
#include "base/units.h"
#include "report/certificate/parts.h"
#include "report/formats.h"

enum { MOST_LINES = 160, MOST_PAGES = 2 }; /* of Markdown, and in print */
enum { MOST_ROWS = 16, FEWEST_ROWS = 2, MOST_FINDINGS = 6 };
enum { SHORT_EVIDENCE = 100, LONGEST_EVIDENCE = 160, LONGEST_ACTION = 120 };

const struct run *certificate_inventory(const struct node_verdict *node)
{
    const struct run *best = NULL;
    double newest = 0;
    for (size_t i = 0; i < node->node->run_count; i++) {
        const struct run *run = &node->node->runs[i];
        bool ours = !same_text(json_get_text(run->header, "suite"), "import");
        double time = ours ? fmax(json_get_number(run->header, "time"), 1) : 0;
        if (run->part_count && time >= newest) {
            best = run;
            newest = time;
        }
    }
    return best;
}

static char *say_host(const struct node_verdict *node, const struct run *inventory)
{
    json_object *host = inventory ? json_get(inventory->header, "host") : NULL;
    const struct part *chassis = node_find_part(node, NODE_PART);
    double cores = json_get_number(host, "cores"), bytes = json_get_number(host, "memory_bytes");
    char *words = xstrdup(node->node->name);
    if (chassis && chassis->model)
        text_append(&words, ", %s", chassis->model);
    text_append(&words, ", serial %s", text_or(chassis ? chassis->serial : NULL, "not known"));
    if (json_get_bool(host, "virtual"))
        text_append(&words, ", a virtual machine");
    text_join(&words, "; ", "%s", text_or(json_get_text(host, "cpu"), ""));
    if (cores > 0)
        text_append(&words, ", %.0f CPUs", cores);
    if (bytes > 0 && bytes < 0x1p63)
        text_append(&words, ", %s", format_bytes((uint64_t)bytes).text);
    return words;
}

static char *say_software(const struct node *node)
{
    static const char *const items[][3] = {{"driver", "versions", "driver"},
                                           {"CUDA", "versions", "cuda"},
                                           {"kernel", "host", "kernel"},
                                           {"Assay", "version", NULL}};
    char *words = NULL;
    for (size_t i = 0; i < COUNT(items); i++) {
        struct names versions = {0};
        certificate_gather(&versions, node, items[i][1], items[i][2]);
        char *all = certificate_say_all(&versions);
        if (all)
            text_join(&words, "; ", "%s %s", items[i][0], all);
        free(all);
        free(versions.items);
    }
    return words;
}

static char *say_runs(const struct node *node)
{
    struct names suites = {0};
    certificate_gather(&suites, node, "suite", NULL);
    char *words = certificate_say_all(&suites);
    char *period = certificate_say_period(certificate_period(node));
    text_join(&words, ", ", "%s", period);
    if (node->run_count > 1)
        text_append(&words, ", in %zu runs", node->run_count);
    free(period);
    free(suites.items);
    return words;
}

static char *say_pairs(const struct node *node)
{
    char *words = NULL;
    for (size_t i = 0; i < node->run_count; i++) {
        char *pairs = certificate_say_pairs(&node->runs[i]);
        text_join(&words, "; ", "%s", text_or(pairs, ""));
        free(pairs);
    }
    return words;
}

/* The worst finding of those that are told together. */
struct told {
    const struct finding *worst;
    struct names parts;
    size_t count;
};

static void add_told(struct block *table, const struct node_verdict *node, const struct told *told)
{
    const struct finding *worst = told->worst;
    block_grade(table, worst->grade);
    block_take(table, told->parts.count > 1
                          ? certificate_cut(say_parts(&told->parts), LONGEST_ACTION)
                          : part_label(node_find_part(node, worst->part), worst->part));
    char *evidence = xformat("%s: %s", worst->check, worst->message);
    /* What a long message has in brackets is the source of a limit, and what follows are notes. */
    char *aside = text_width(evidence) > SHORT_EVIDENCE ? strstr(evidence, " (") : NULL;
    if (aside && worst->shortfall > 0)
        *aside = '\0';
    evidence = certificate_cut(evidence, LONGEST_EVIDENCE);
    if (told->count > 1)
        text_append(&evidence, " (and %zu more)", told->count - 1);
    block_take(table, evidence);
    block_take(table, certificate_cut(xstrdup(text_or(worst->action, "")), LONGEST_ACTION));
}

/* A row for each part that failed, and for each lesser check. No part goes unnamed. */
static void add_findings(struct document *document, const struct node_verdict *node)
{
    struct told *rows = NULL;
    size_t count = 0;
    struct map index = {0};
    for (size_t i = 0; i < node->finding_count; i++) {
        const struct finding *finding = &node->findings[i];
        bool by_part = finding->grade == GRADE_FAIL;
        size_t at = map_get_or_set(
            &index, KEY(grade_name(finding->grade), by_part ? finding->part : finding->action),
            count);
        struct told *told = at < count ? &rows[at] : APPEND(rows, count);
        told->worst = told->worst ? told->worst : finding;
        told->count++;
        names_add(&told->parts, finding->part);
    }
    struct block *table = document_table(document, count ? "Findings" : "Findings: none",
                                         TITLES("Result", "Part", "Evidence", "Action"));
    size_t shown = count > MOST_FINDINGS ? MOST_FINDINGS - 1 : count;
    struct told rest = {0};
    for (size_t i = 0; i < count; i++) {
        if (i < shown)
            add_told(table, node, &rows[i]);
        for (size_t p = 0; i >= shown && p < rows[i].parts.count; p++)
            names_add(&rest.parts, rows[i].parts.items[p]);
        rest.count += i < shown ? 0 : rows[i].count;
        free(rows[i].parts.items);
    }
    if (rest.count) {
        block_grade(table, rows[shown].worst->grade);
        block_take(table, certificate_cut(say_parts(&rest.parts), LONGEST_ACTION));
        block_cellf(table, CELL_TEXT, "%zu more findings, none worse", rest.count);
        block_cell(table, CELL_TEXT, "see the whole report");
    }
    free(rest.parts.items);
    free(rows);
    map_free(&index);
}

static void add_summary(struct document *document, const struct node_verdict *node)
{
    char *by_grade[GRADE_FAIL + 1] = {0};
    for (size_t i = 0; i < node->section_count; i++) {
        const struct section *section = &node->sections[i];
        char *where = say_troubled(node, section);
        text_join(&by_grade[section->grade], ", ", "%s", section->bench);
        if (where)
            text_append(&by_grade[section->grade], " (%s)", where);
        free(where);
    }
    /* So that the summary is never better than the verdict. */
    struct names others[GRADE_FAIL + 1] = {0};
    for (size_t i = 0; i < node->finding_count; i++) {
        const struct finding *finding = &node->findings[i];
        if (finding->bench || finding->grade < GRADE_WARN ||
            names_have(&others[finding->grade], finding->check))
            continue;
        names_add(&others[finding->grade], finding->check);
        text_join(&by_grade[finding->grade], ", ", "%s", finding->check);
    }
    for (size_t i = 0; i < COUNT(others); i++)
        free(others[i].items);
    certificate_compose_summary(document, by_grade);
}

static void add_gpus(struct document *document, const struct node_verdict *node,
                     const struct run *inventory)
{
    struct block *table = NULL;
    for (size_t i = 0; inventory && i < inventory->part_count; i++) {
        const struct part *gpu = &inventory->parts[i];
        if (!same_text(gpu->kind, "gpu"))
            continue;
        if (!table)
            table = document_table(
                document, "GPU information",
                TITLES("GPU", "Result", "Model", "Serial", "PCI address", "Firmware", ">?Memory"));
        double bytes = json_get_number(gpu->json, "memory_bytes");
        enum grade grade = part_grade(node, gpu->name);
        block_cell(table, CELL_TEXT, gpu->name);
        block_cell(table, CELL_GRADE, grade == GRADE_INFO ? "not judged" : grade_name(grade))
            ->grade = grade;
        block_cell(table, CELL_TEXT, gpu->model);
        block_cell(table, CELL_TEXT, text_or(gpu->serial, text_or(gpu->uuid, "not known")));
        block_cell(table, CELL_TEXT, gpu->pci);
        block_cell(table, CELL_TEXT, gpu->firmware);
        block_cell(table, CELL_TEXT,
                   bytes > 0 && bytes < 0x1p63 ? format_bytes((uint64_t)bytes).text : NULL);
    }
    if (!table)
        document_add(document, BLOCK_HEADING, "GPU information: none");
}

/* "nic0 (mlx5_0) a088:c203:09f1:0000, ...". Never cut, since it has their identities. */
static void add_parts(struct block *fields, const char *name, const struct run *inventory,
                      bool adapters)
{
    char *words = NULL;
    const char *model = NULL;
    for (size_t i = 0; inventory && i < inventory->part_count; i++) {
        const struct part *part = &inventory->parts[i];
        if (same_text(part->kind, "nic") != adapters || same_text(part->kind, "gpu") ||
            same_text(part->kind, "numa") || part_is_node(part->name))
            continue;
        bool another = part->model && !same_text(model, part->model);
        char *label = part_label(part, part->name);
        text_join(&words, another ? "; " : ", ", "%s%s%s", another ? part->model : "",
                  another ? ": " : "", label);
        text_join(&words, " ", "%s", text_or(part->serial, text_or(part->uuid, "")));
        model = part->model;
        free(label);
    }
    block_field(fields, name, CELL_TEXT, words);
    free(words);
}

static struct document compose(const struct node_verdict *node, const struct scope *scope,
                               const struct certificate_basis *basis, struct document_form form,
                               size_t most_rows)
{
    const struct run *inventory = certificate_inventory(node);
    struct document document = certificate_begin(basis, form);
    char *qualifiers = scope_say_qualifiers(scope), *findings = say_findings(node, NULL);
    compose_verdict(&document, node->grade, qualifiers, node->node->name, findings);
    free(qualifiers);
    free(findings);
    scope_compose(&document, scope);

    add_findings(&document, node);
    add_summary(&document, node);
    document_add(&document, BLOCK_HEADING, "The node");
    struct block *fields = document_add(&document, BLOCK_FIELDS, NULL);
    certificate_field(fields, "Host", say_host(node, inventory));
    certificate_field(fields, "Tested", say_runs(node->node));
    certificate_field(fields, "Pairs tested", say_pairs(node->node));
    certificate_add_basis(fields, basis, scope->limits);
    certificate_field(fields, "Software", say_software(node->node));
    add_parts(fields, "Adapters", inventory, true);
    add_parts(fields, "Other parts", inventory, false);
    add_gpus(&document, node, inventory);
    certificate_compose_sections(&document, node, most_rows);
    certificate_compose_sign_off(&document, basis);
    return document;
}

static size_t markdown_lines(const struct document *document)
{
    char *text = NULL;
    size_t size = 0, lines = 0;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        abort(); /* as xcalloc would */
    markdown_write(out, document);
    fclose(out);
    for (size_t i = 0; i < size; i++)
        lines += text[i] == '\n';
    free(text);
    return lines;
}

/* Every format has the same rows: those that both Markdown and paper have room for. */
struct document certificate_compose_node(const struct node_verdict *node,
                                         const struct certificate_basis *basis,
                                         struct document_form form)
{
    struct scope scope = scope_of(node, basis->judging);
    size_t rows = MOST_ROWS;
    for (; rows > FEWEST_ROWS; rows--) {
        struct document trial = compose(node, &scope, basis, (struct document_form){0}, rows);
        bool fits = markdown_lines(&trial) <= MOST_LINES && certificate_fits(&trial, MOST_PAGES);
        document_free(&trial);
        if (fits)
            break;
    }
    struct document document = compose(node, &scope, basis, form, rows);
    scope_free(&scope);
    return document;
}
