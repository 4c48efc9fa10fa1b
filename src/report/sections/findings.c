/* What is wrong: failures, missing evidence and warnings, in the judge's order. */
#include <string.h>

#include "base/alloc.h"
#include "base/map.h"
#include "report/compose/compose.h"

enum { BRIEF_ENTRIES = 6, BRIEF_EVIDENCE = 3 };

static const struct {
    enum grade grade;
    const char *heading;
} kinds[] = {
    {GRADE_FAIL, "Failures, worst first"},
    {GRADE_INCOMPLETE, "Missing evidence"},
    {GRADE_WARN, "Warnings"},
    {GRADE_INFO, "For the record"},
};

/* Findings that are told together, worst first. */
struct entry {
    const struct finding **findings;
    size_t count;
};

/* One bad part misses many limits for one cause, so a brief or drawn report tells those as one
 * failure. Lesser findings tend to be one check on every part, and are joined that way. */
static char *entry_key(const struct document *document, const struct finding *finding,
                       size_t position)
{
    const char *action = text_or(finding->action, "");
    if (finding->grade != GRADE_FAIL && document->depth == DEPTH_BRIEF)
        return xformat("%.*s\n%s", (int)strcspn(text_or(finding->check, ""), "/"),
                       text_or(finding->check, ""), action);
    if (finding->grade != GRADE_FAIL)
        return xformat("%s\n%s\n%s", document->drawn ? "" : text_or(finding->check, ""),
                       text_or(finding->cause, ""), action);
    if (document->depth == DEPTH_BRIEF || document->drawn)
        return xformat("%s\n%s", text_or(finding->part, ""), action);
    return xformat("%zu", position);
}

static void add_identity(struct block *fields, const struct finding *finding)
{
    const struct part *part = finding->identity;
    char *words = NULL;
    if (part && part->pci)
        text_join(&words, ", ", "PCI %s", part->pci);
    if (part && part->serial)
        text_join(&words, ", ", "serial %s", part->serial);
    if (part && part->uuid)
        text_join(&words, ", ", "%s", part->uuid);
    block_field(fields, "Part", CELL_TEXT, words);
    free(words);
}

static bool same_evidence(const struct finding *a, const struct finding *b)
{
    return strcmp(text_or(a->message, ""), text_or(b->message, "")) == 0 &&
           strcmp(text_or(a->check, ""), text_or(b->check, "")) == 0 && !a->peer && !b->peer;
}

/* Neighbours that say the same of several parts share a line. Returns how many it took. */
static size_t add_evidence_line(struct block *fields, const struct entry *entry, size_t first,
                                bool name_part, bool name_check)
{
    const struct finding *finding = entry->findings[first];
    const char *message = text_or(finding->message, "");
    struct names parts = {0};
    size_t taken = 0;
    do
        names_add(&parts, entry->findings[first + taken++]->part);
    while (first + taken < entry->count && same_evidence(finding, entry->findings[first + taken]));

    char *line = NULL;
    char *where = say_parts(&parts);
    if (name_part && where && taken < entry->count)
        text_join(&line, " ", "%s", where);
    if (name_check && !strstr(message, text_or(finding->check, "")))
        text_join(&line, " ", "%s", finding->check);
    if (finding->peer && !strstr(message, finding->peer))
        text_join(&line, " ", "to %s", finding->peer);
    text_join(&line, ": ", "%s", message);
    block_field(fields, "Evidence", CELL_TEXT, line);
    free(line);
    free(where);
    free(parts.items);
    return taken;
}

/* Each distinct cause, or each distinct command. */
static void add_distinct(struct block *fields, const struct entry *entry, bool commands)
{
    struct names told = {0};
    for (size_t i = 0; i < entry->count; i++) {
        const char *text = commands ? entry->findings[i]->repeat : entry->findings[i]->cause;
        if (!text || names_have(&told, text))
            continue;
        names_add(&told, text);
        block_field(fields, commands ? "Repeat" : "Cause", commands ? CELL_COMMAND : CELL_TEXT,
                    text);
    }
    free(told.items);
}

static void add_entry(struct document *document, const struct entry *entry, size_t number)
{
    const struct finding *worst = entry->findings[0];
    struct names parts = {0}, checks = {0};
    for (size_t i = 0; i < entry->count; i++) {
        names_add(&parts, entry->findings[i]->part);
        names_add(&checks, entry->findings[i]->check);
    }
    char *title = NULL;
    char *where =
        parts.count == 1 ? part_label(worst->identity, parts.items[0]) : say_parts(&parts);
    text_join(&title, " ", "%s %zu:", grade_name(worst->grade), number);
    text_join(&title, " ", "%s", text_or(worst->check, ""));
    if (checks.count > 1)
        text_join(&title, " ", "and %zu more", checks.count - 1);
    if (where && *where)
        text_join(&title, " ", "on %s", where);
    struct block *fields = document_add(document, BLOCK_FIELDS, title);
    fields->grade = worst->grade;

    if (document->drawn) {
        block_field(fields, "Action", CELL_TEXT, worst->action);
        add_distinct(fields, entry, false);
    }
    if (parts.count == 1 && (document->depth == DEPTH_FULL || worst->grade == GRADE_FAIL))
        add_identity(fields, worst);
    size_t most = worst->grade == GRADE_FAIL ? BRIEF_EVIDENCE : 1, told = 0;
    for (size_t lines = 0; told < entry->count && (document->depth == DEPTH_FULL || lines < most);
         lines++)
        told += add_evidence_line(fields, entry, told, parts.count > 1, checks.count > 1);
    if (told < entry->count) {
        block_cell(fields, CELL_TEXT, "Evidence");
        block_cellf(fields, CELL_TEXT, "and %zu more", entry->count - told);
    }
    if (!document->drawn) {
        if (document->depth == DEPTH_FULL ||
            !strstr(text_or(worst->message, ""), text_or(worst->cause, "")))
            block_field(fields, "Cause", CELL_TEXT, worst->cause);
        block_field(fields, "Action", CELL_TEXT, worst->action);
    }
    if (document->drawn && parts.count == 1)
        add_distinct(fields, entry, true);
    else
        block_field(fields, "Repeat", CELL_COMMAND, worst->repeat);
    free(title);
    free(where);
    free(parts.items);
    free(checks.items);
}

/* A brief report runs out of room, but never leaves a part with a finding unnamed. */
static void add_remainder(struct document *document, const struct entry *entries, size_t count)
{
    struct names parts = {0};
    size_t findings = 0;
    for (size_t i = 0; i < count; i++)
        for (size_t f = 0; f < entries[i].count; f++, findings++)
            names_add(&parts, entries[i].findings[f]->part);
    char *where = say_parts(&parts);
    document_addf(document, BLOCK_PARAGRAPH, "%zu more%s%s: see the Markdown report.", findings,
                  where ? ", on " : "", text_or(where, ""));
    free(where);
    free(parts.items);
}

static void add_kind(struct document *document, const struct node_verdict *node, enum grade grade,
                     const char *heading)
{
    struct entry *entries = NULL;
    size_t count = 0;
    struct map index = {0};
    for (size_t i = 0; i < node->finding_count; i++) {
        const struct finding *finding = &node->findings[i];
        if (finding->grade != grade)
            continue;
        char *key = entry_key(document, finding, i);
        size_t number = map_get_or_set(&index, KEY(key), count);
        free(key);
        struct entry *entry = number < count ? &entries[number] : APPEND(entries, count);
        *APPEND(entry->findings, entry->count) = finding;
    }
    if (count > 0 && heading)
        document_add(document, BLOCK_HEADING, heading);
    size_t shown = document->depth == DEPTH_BRIEF ? MIN(count, (size_t)BRIEF_ENTRIES) : count;
    for (size_t i = 0; i < shown; i++)
        add_entry(document, &entries[i], i + 1);
    if (shown < count)
        add_remainder(document, entries + shown, count - shown);
    for (size_t i = 0; i < count; i++)
        free(entries[i].findings);
    free(entries);
    map_free(&index);
}

void compose_findings(struct document *document, const struct node_verdict *node)
{
    if (document->drawn && node->finding_count > 0 && node->findings[0].grade >= GRADE_WARN)
        document_add(document, BLOCK_HEADING, "What to do");
    for (size_t i = 0; i < COUNT(kinds); i++) {
        bool headed = !document->drawn || kinds[i].grade < GRADE_WARN;
        add_kind(document, node, kinds[i].grade, headed ? kinds[i].heading : NULL);
    }
}

const struct report_section sections_findings[] = {{20, IN_ALL, .node = compose_findings}, {0}};
