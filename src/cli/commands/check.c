#include <string.h>

#include "base/alloc.h"
#include "catalog/xids.h"
#include "cli/cli.h"
#include "cli/run_options.h"
#include "record/kept.h"
#include "report/report.h"
#include "report/text.h"

enum { STYLE_ASSAY, STYLE_SLURM, STYLE_NAGIOS, STYLE_KUBERNETES };
static const char *const style_names[] = {"assay", "slurm", "nagios", "kubernetes", NULL};

/* The codes collide: Nagios's "critical" is "unknown" to Kubernetes, and its "warning" would make
 * a Slurm prolog drain the node. */
static const struct style {
    int warn, incomplete, fail, misuse;
    size_t bytes; /* of the line that the consumer keeps */
} styles[] = {
    [STYLE_ASSAY] = {EXIT_PASS, EXIT_INCOMPLETE, EXIT_FAIL, EXIT_USAGE, 0},
    [STYLE_SLURM] = {0, 1, 1, 2, 200},
    [STYLE_NAGIOS] = {1, 3, 2, 3, 400},
    [STYLE_KUBERNETES] = {0, 2, 1, 2, 80},
};

struct options {
    double since_s;
    int style, format;
    const char *textfile, *keep;
    uint64_t keep_bytes;
    bool strict;
    struct run_options run;
};

static const struct opt option_table[] = {
    {.name = "since",
     .type = OPT_SECONDS,
     .offset = offsetof(struct options, since_s),
     .fallback = "2h",
     .min = 1,
     .help = "How far back to look for Xids that only warn; a fatal one stands until a reset"},
    {.name = "exit-style",
     .type = OPT_CHOICE,
     .offset = offsetof(struct options, style),
     .fallback = "assay",
     .choices = style_names,
     .help = "Whose exit codes to use; the others print one line in place of the table"},
    {.name = "format",
     .type = OPT_CHOICE,
     .offset = offsetof(struct options, format),
     .fallback = "table",
     .choices = report_formats,
     .help = "The form of the report that is printed"},
    {.name = "textfile",
     .type = OPT_TEXT,
     .offset = offsetof(struct options, textfile),
     .value_name = "FILE",
     .help = "Also write Prometheus metrics here, for node_exporter to collect"},
    {.name = "keep",
     .type = OPT_TEXT,
     .offset = offsetof(struct options, keep),
     .value_name = "DIR",
     .help =
         "Also store the check in DIR/NODE/, for 'assay history'; older ones there are thinned"},
    {.name = "keep-size",
     .type = OPT_BYTES,
     .offset = offsetof(struct options, keep_bytes),
     .fallback = "64M",
     .min = 1 << 20,
     .help = "The most that a node's kept checks may take"},
    {0},
};

static int status_for(const struct style *style, enum grade grade)
{
    if (grade == GRADE_FAIL)
        return style->fail;
    if (grade == GRADE_INCOMPLETE)
        return style->incomplete;
    return grade == GRADE_WARN ? style->warn : 0;
}

static size_t count_findings(const struct node_verdict *node, enum grade least, enum grade most)
{
    size_t count = 0;
    for (size_t i = 0; i < node->finding_count; i++)
        count += node->findings[i].grade >= least && node->findings[i].grade <= most;
    return count;
}

static size_t count_checked(const struct run *run)
{
    size_t count = 0;
    for (size_t i = 0; i < run->outcome_count; i++)
        count +=
            run->outcomes[i].status == OUTCOME_OK && strcmp(run->outcomes[i].bench, "health") == 0;
    return count;
}

/* A fault in the kernel log leads, since the log may wrap and leave the line as its only record. */
static const struct finding *leading_finding(const struct node_verdict *node)
{
    for (size_t i = 0; i < node->finding_count && node->findings[i].grade == GRADE_FAIL; i++)
        if (catalog_grades_check(node->findings[i].check))
            return &node->findings[i];
    return node->findings;
}

/* The worst finding, or that there is none. The caller frees it. */
static char *summarise(const struct node_verdict *node)
{
    size_t findings = count_findings(node, GRADE_WARN, GRADE_FAIL);
    char *line = NULL;
    if (findings) {
        const struct finding *worst = leading_finding(node);
        text_join(&line, "", "%s %s: %s", text_or(worst->part, "node"), worst->check,
                  worst->message);
    } else {
        size_t gpus = count_checked(node->newest);
        text_join(&line, "", "%zu GPU%s checked", gpus, gpus == 1 ? "" : "s");
        for (size_t i = 0; i < node->finding_count; i++)
            if (!strcmp(node->findings[i].check, "inventory/unknown_model"))
                text_join(&line, "; ", "%s", node->findings[i].message);
    }
    char *printable = text_printable(line);
    free(line);
    return printable;
}

static void print_line(int style, const struct node_verdict *node)
{
    static const char *const nagios_words[] = {"OK", "WARNING", "CRITICAL", "UNKNOWN"};
    size_t findings = count_findings(node, GRADE_WARN, GRADE_FAIL);
    char head[48], tail[32] = "";
    if (style == STYLE_NAGIOS)
        snprintf(head, sizeof(head), "GPU %s - ",
                 nagios_words[status_for(&styles[style], node->grade)]);
    else
        snprintf(head, sizeof(head), "assay %s%s: ", grade_name(node->grade),
                 node->partial ? " (partial)" : "");
    if (findings > 1)
        snprintf(tail, sizeof(tail), " (+%zu more)", findings - 1);

    char *summary = summarise(node);
    size_t length = MIN(strlen(summary), styles[style].bytes - strlen(head) - strlen(tail));
    while (length && (summary[length] & 0xc0) == 0x80)
        length--;
    /* To Nagios a bar starts the performance data. */
    for (char *bar = summary; (bar = strchr(bar, '|'));)
        *bar = '/';
    printf("%s%.*s%s", head, (int)length, summary, tail);
    free(summary);
    if (style == STYLE_NAGIOS)
        printf(" | gpus=%zu failures=%zu;;0 warnings=%zu;0", count_checked(node->newest),
               count_findings(node, GRADE_FAIL, GRADE_FAIL),
               count_findings(node, GRADE_WARN, GRADE_WARN));
    putchar('\n');
}

/* A check says something new if the boot, the parts or the findings have changed. Beside a
 * failure, warnings that come and go are no news. */
static void keep(const struct options *options, const struct run_result *result, struct err *e)
{
    const struct node_verdict *node = &result->verdict.nodes[0];
    json_object *state = json_object_new_object();
    json_set_text(state, "boot", json_get_text(json_get(node->newest->header, "boot"), "id"));
    for (size_t i = 0; i < node->newest->part_count; i++) {
        const struct part *part = &node->newest->parts[i];
        json_set_text(state, part->name, text_or(part->uuid, part->kind));
    }
    for (const struct finding *f = node->findings; f && f < node->findings + node->finding_count;
         f++)
        if (node->grade != GRADE_FAIL || f->grade == GRADE_FAIL)
            json_set_text(json_ensure_object(json_ensure_object(state, "findings"), f->check),
                          f->part, grade_name(f->grade));
    struct kept_check check = {result->results.records, state, node->grade == GRADE_FAIL};
    kept_store(options->keep, options->keep_bytes, &check, e);
    json_object_put(state);
}

static int present(const struct options *options, const struct run_result *result)
{
    struct err e = {0};
    enum grade grade = result->verdict.grade;
    if (options->style != STYLE_ASSAY && options->format == 0)
        print_line(options->style, &result->verdict.nodes[0]);
    else
        report_write(stdout, report_formats[options->format], &result->results, &result->verdict,
                     &e);
    if (options->textfile && !result->signal)
        report_write_file(options->textfile, "prometheus", &result->results, &result->verdict, &e);
    if (options->keep && !result->signal)
        keep(options, result, &e);
    if (err_failed(&e))
        cli_fail(&e);
    if (result->signal)
        return run_exit_status(result, options->strict);
    /* The same in every style: to Nagios, 1 is still a warning. */
    if (grade_enforced(grade, options->strict) != grade)
        return EXIT_FAIL;
    /* A full disk is no reason to drain a node whose GPUs are good. */
    if (err_failed(&e) && grade < GRADE_INCOMPLETE && options->style != STYLE_SLURM)
        grade = GRADE_INCOMPLETE;
    return status_for(&styles[options->style], grade);
}

static int check(const struct options *options, struct run_request request)
{
    struct step steps[] = {
        {.bench = bench_find("health"), .options = json_object_new_object()},
        {.bench = bench_find("telemetry"), .options = json_object_new_object()},
    };
    json_set_text(steps[0].options, "passive", "true");
    json_set_text(steps[1].options, "seconds", "0");
    json_set_format(steps[1].options, "since", "%.0fs", options->since_s);
    request.suite = "check";
    request.steps = steps;
    request.step_count = COUNT(steps);
    request.passive = request.quiet = request.no_retest = true;

    struct run_result result;
    struct err e = {0};
    const struct style *style = &styles[options->style];
    int status;
    if (run_execute(&request, &result, &e) == ST_OK)
        status = present(options, &result);
    else
        status = cli_fail(&e) == EXIT_USAGE ? style->misuse : style->incomplete;
    run_result_free(&result);
    for (size_t i = 0; i < COUNT(steps); i++)
        json_object_put(steps[i].options);
    return status;
}

static int check_main(int argc, char **argv)
{
    struct options options = {0};
    struct operands operands;
    int status;
    if (!cli_parse(&command_check, &options, argc, argv, &operands, &status))
        return status == EXIT_USAGE ? styles[options.style].misuse : status;
    if (operands.count) {
        fprintf(stderr, "assay check: expected an option, not '%s'\n", operands.words[0]);
        return styles[options.style].misuse;
    }
    /* Slurm kills its health check after 60 s, and three steps may each have to time out. */
    if (options.run.request.timeout_s == 0)
        options.run.request.timeout_s = 12;
    return check(&options, options.run.request);
}

const struct command command_check = {
    .name = "check",
    .usage = "[options]",
    .summary = "Check health without touching the GPUs: safe beside jobs, and for schedulers",
    .order = 21,
    .options = (const struct opt_group[]){{option_table, 0},
                                          {run_node_options, offsetof(struct options, run)},
                                          {cli_strict_option, offsetof(struct options, strict)},
                                          {0}},
    .main = check_main,
};
