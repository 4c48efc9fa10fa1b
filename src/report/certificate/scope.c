#include <string.h>

#include "base/alloc.h"
#include "base/units.h"
#include "base/yaml.h"
#include "report/certificate/parts.h"

enum { LONGEST_TEXT = 330 };

#define OWN_DATA "ASSAY_DATA_DIR was set, which replaces shipped data"

/* One with a qualifier is named on the verdict's line too. */
static const struct {
    const char *title, *qualifier;
} kinds[SCOPE_KINDS] = {
    [SCOPE_INCOMPLETE] = {"Missing evidence", NULL},
    [SCOPE_PARTIAL] = {"Partial", "partial"},
    [SCOPE_SHORTENED] = {"Shortened", "shortened"},
    [SCOPE_HOST_ONLY] = {"Host only", "host only"},
    [SCOPE_IMPORTED] = {"Imported", "imported"},
    [SCOPE_LOOSENED] = {"Limits loosened", "limits loosened"},
    [SCOPE_JUDGED_AGAIN] = {"Judged again", "judged again"},
    [SCOPE_NOT_JUDGED] = {"Speed not judged", "speed not judged"},
    [SCOPE_NOT_TESTED] = {"Not tested", NULL},
};

static bool run_is(const struct run *run, const char *suite)
{
    return same_text(json_get_text(run->header, "suite"), suite);
}

static bool has_run(const struct node_verdict *node, const char *suite)
{
    for (size_t i = 0; i < node->node->run_count; i++)
        if (run_is(&node->node->runs[i], suite))
            return true;
    return false;
}

/* Takes ownership of `words`, which may be NULL. */
static void say_once(char **text, const char *separator, char *words)
{
    const char *found = *text && words ? strstr(*text, words) : NULL;
    const char *after = found ? found + strlen(words) : NULL;
    bool said = found && (found == *text || found[-1] == ' ') && (!*after || *after == *separator);
    if (words && !said)
        text_join(text, separator, "%s", words);
    free(words);
}

static char *say_gaps(const struct node_verdict *node)
{
    char *text = NULL;
    for (size_t i = 0; i < node->finding_count; i++)
        if (node->findings[i].grade == GRADE_INCOMPLETE)
            say_once(&text, ", ", xstrdup(node->findings[i].check));
    return text;
}

static char *say_partial(const struct node_verdict *node)
{
    char *text = NULL;
    for (size_t i = 0; node->partial && i < node->node->run_count; i++)
        say_once(&text, "; ", say_members(json_get(node->node->runs[i].header, "partial"), NULL));
    return text || !node->partial ? text : xstrdup("only some of the readings were taken");
}

bool scope_passes_over(const struct node_verdict *node, const struct figure *figure)
{
    return !node->host_only && !strncmp(text_or(figure->metric->part, ""), "numa", 4) &&
           catalog_benchmark(figure->metric->bench)->subject < SUBJECT_HOST;
}

static bool was_tested(const struct node_verdict *node, const char *bench)
{
    for (size_t i = 0; i < node->section_count; i++)
        if (!strcmp(node->sections[i].bench, bench) && node->sections[i].grade == GRADE_FAIL)
            return true;
    for (size_t i = 0; i < node->figure_count; i++)
        if (!strcmp(node->figures[i].metric->bench, bench) &&
            !isnan(node->figures[i].metric->value) && !scope_passes_over(node, &node->figures[i]))
            return true;
    return false;
}

/* By the figures that count, so a short repeat that took a long run's place shows. */
static void say_if_short(char **text, const struct node_verdict *node,
                         const struct benchmark_info *info)
{
    struct range length = {0};
    for (size_t i = 0; i < node->figure_count; i++) {
        const struct figure *figure = &node->figures[i];
        if (!strcmp(figure->metric->bench, info->name) && !run_is(figure->run, CLUSTER_SUITE))
            range_add(&length, json_get_number(figure->metric->params, info->length));
    }
    if (!length.count || length.low >= info->full_length)
        return;
    if (!strcmp(info->length, "seconds"))
        text_join(text, "; ", "%s ran %s of %s", info->name, format_seconds(length.low).text,
                  format_seconds(info->full_length).text);
    else
        text_join(text, "; ", "%s ran %.0f of %.0f %s", info->name, length.low, info->full_length,
                  info->length);
}

static const char *why_not_measured(const struct node_verdict *node, const char *bench)
{
    for (size_t r = node->node->run_count; r-- > 0;) {
        const struct run *run = &node->node->runs[r];
        for (size_t i = 0; i < run->outcome_count; i++)
            if (!strcmp(run->outcomes[i].bench, bench) && run->outcomes[i].status != OUTCOME_OK)
                return outcome_status_name(run->outcomes[i].status);
        json_array_foreach (entry, json_get(run->header, "not_planned"))
            if (same_text(json_get_text(entry, "bench"), bench) && !json_get(entry, "case"))
                return json_get_text(entry, "reason");
    }
    return NULL;
}

/* A site's own suite, or an older one, may bear the name and have less in it. */
static size_t count_left_out(const struct node_verdict *node)
{
    size_t count = 0;
    for (const struct benchmark_info *info = catalog_benchmarks(NULL); info->name; info++) {
        bool planned = false;
        for (size_t i = 0; i < node->section_count; i++)
            planned |= !strcmp(node->sections[i].bench, info->name);
        count += info->in_acceptance && !planned && !why_not_measured(node, info->name);
    }
    return count;
}

static char *say_shortened(const struct node_verdict *node)
{
    char *text = NULL;
    if (!has_run(node, ACCEPTANCE_SUITE))
        text_append(&text, "no run of the acceptance suite, " ACCEPTANCE_SUITE);
    else if (!node->partial && !node->host_only && count_left_out(node))
        text_append(&text, "it lacks %zu of the tests of this version's " ACCEPTANCE_SUITE,
                    count_left_out(node));
    for (const struct benchmark_info *info = catalog_benchmarks(NULL); info->name; info++)
        if (info->full_length > 0)
            say_if_short(&text, node, info);
    return text;
}

static char *say_imported(const struct node_verdict *node)
{
    struct names tools = {0};
    for (size_t i = 0; i < node->node->run_count; i++)
        if (run_is(&node->node->runs[i], "import"))
            names_add(&tools, text_or(json_get_text(node->node->runs[i].header, "tool"), "a tool"));
    char *all = certificate_say_all(&tools);
    char *text = all ? xformat("it rests on the output of %s", all) : NULL;
    free(all);
    free(tools.items);
    return text;
}

/* Release 0.1.0 stored no name, but a site's lines say where they stood. */
static char *name_of_limits(json_object *limits)
{
    if (json_get_text(limits, "name"))
        return xstrdup(json_get_text(limits, "name"));
    char *files = NULL;
    json_array_foreach (rule, json_get(limits, "limits")) {
        const char *at = json_get(rule, "layer") ? text_or(json_get_text(rule, "at"), "") : "";
        if (*at)
            say_once(&files, ", ", xformat("%.*s", (int)strcspn(at, ":"), at));
    }
    bool asks_more = json_get(limits, "expect") || json_get(limits, "require");
    return files ? files : xstrdup(asks_more ? "an unnamed set, stored with the run" : "default");
}

/* What loosens without a finding: other data, and a line that only waives a reading. */
static void say_waived(char **text, json_object *limits)
{
    if (json_get_bool(limits, "own_data"))
        say_once(text, "; ", xstrdup(OWN_DATA));
    json_array_foreach (rule, json_get(limits, "limits")) {
        const char *required = scalar_text(json_get(rule, "required"));
        bool on = true;
        if (json_get(rule, "layer") && required && parse_switch(required, &on) && !on &&
            !json_get(rule, "min") && !json_get(rule, "max") && !json_get(rule, "siblings"))
            say_once(
                text, "; ",
                xformat("%s need not be readable", text_or(json_get_text(rule, "metric"), "")));
    }
}

static void describe_limits(struct scope *scope, const struct node_verdict *node,
                            const struct judge_request *judging)
{
    char *stored = NULL, **loosened = &scope->texts[SCOPE_LOOSENED];
    char **again = &scope->texts[SCOPE_JUDGED_AGAIN];
    for (size_t i = 0; i < node->finding_count; i++)
        if (same_text(node->findings[i].check, "limits"))
            text_join(loosened, "; ", "%s", node->findings[i].message);
    if (*text_or(getenv("ASSAY_DATA_DIR"), ""))
        say_once(loosened, "; ", xstrdup(OWN_DATA));
    say_waived(loosened, judging->limits);

    bool differ = false;
    double expected = 0;
    for (size_t i = 0; i < node->node->run_count; i++) {
        const struct run *run = &node->node->runs[i];
        json_object *limits = json_get(run->header, "limits");
        expected = fmax(expected, json_get_number(json_get(run->header, "expect"), "gpus"));
        /* A cluster waives all demands for its single steps, and makes them itself. */
        if (!limits || (run_is(run, "bench") && has_run(node, CLUSTER_SUITE)))
            continue;
        say_once(&stored, ", ", name_of_limits(limits));
        if (judging->limits)
            differ |= !json_object_equal(limits, judging->limits);
        else
            say_waived(loosened, limits);
    }
    scope->limits =
        judging->limits ? name_of_limits(judging->limits) : xstrdup(text_or(stored, "default"));
    /* The default limits hold under any others, so to add to them hides nothing. */
    if (differ && !same_text(stored, "default"))
        text_append(again, "by the limits %s, in place of those stored with the run (%s)",
                    scope->limits, stored);
    if (judging->expect_gpus && judging->expect_gpus < expected)
        text_join(again, "; ", "expecting %d GPUs, where the run expected %.0f",
                  judging->expect_gpus, expected);
    free(stored);
}

/* Those with one reason share it: "peer-link, collective (only one GPU); disk". */
static char *say_not_tested(const struct node_verdict *node)
{
    json_object *by_reason = json_object_new_object();
    for (const struct benchmark_info *info = catalog_benchmarks(NULL); info->name; info++)
        if (info->in_acceptance && !was_tested(node, info->name))
            json_object_array_add(
                json_ensure_array(by_reason, text_or(why_not_measured(node, info->name), "")),
                json_object_new_string(info->name));
    char *text = NULL;
    json_object_object_foreach (by_reason, reason, benches) {
        for (size_t i = 0; i < json_length(benches); i++)
            text_join(&text, i ? ", " : "; ", "%s", json_object_get_string(json_at(benches, i)));
        if (*reason)
            text_append(&text, " (%s)", reason);
    }
    json_object_put(by_reason);
    for (size_t r = 0; r < node->node->run_count; r++)
        json_array_foreach (entry, json_get(node->node->runs[r].header, "not_planned"))
            if (json_get_text(entry, "case"))
                say_once(&text, "; ",
                         xformat("%s/%s", text_or(json_get_text(entry, "bench"), "?"),
                                 json_get_text(entry, "case")));
    bool across = false;
    for (size_t i = 0; i < node->figure_count && !across; i++)
        across = run_is(node->figures[i].run, CLUSTER_SUITE) ||
                 json_get_number(node->figures[i].metric->params, "nodes") > 1;
    if (!across)
        text_join(&text, "; ", "the network between nodes (%s)",
                  has_run(node, CLUSTER_SUITE) ? "no figures" : "no cluster run");
    return text;
}

struct scope scope_of(const struct node_verdict *node, const struct judge_request *judging)
{
    struct scope scope = {
        .texts = {
            [SCOPE_INCOMPLETE] = say_gaps(node),
            [SCOPE_PARTIAL] = say_partial(node),
            [SCOPE_SHORTENED] = say_shortened(node),
            [SCOPE_HOST_ONLY] = node->host_only ? xstrdup("no GPU was tested") : NULL,
            [SCOPE_IMPORTED] = say_imported(node),
            [SCOPE_NOT_JUDGED] = say_not_judged(node),
            [SCOPE_NOT_TESTED] = say_not_tested(node),
        }};
    describe_limits(&scope, node, judging);
    return scope;
}

void scope_free(struct scope *scope)
{
    for (enum scope_kind kind = 0; kind < SCOPE_KINDS; kind++)
        free(scope->texts[kind]);
    free(scope->limits);
}

char *scope_say_qualifiers(const struct scope *scope)
{
    char *words = NULL;
    for (enum scope_kind kind = 0; kind < SCOPE_KINDS; kind++)
        if (scope->texts[kind] && kinds[kind].qualifier)
            text_join(&words, ", ", "%s", kinds[kind].qualifier);
    return words;
}

void scope_compose(struct document *document, const struct scope *scope)
{
    struct block *fields = document_add(document, BLOCK_FIELDS, NULL);
    fields->grade = GRADE_WARN;
    for (enum scope_kind kind = 0; kind < SCOPE_KINDS; kind++)
        if (scope->texts[kind])
            certificate_field(fields, kinds[kind].title,
                              certificate_cut(xstrdup(scope->texts[kind]), LONGEST_TEXT));
}
