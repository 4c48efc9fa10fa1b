/* The reports are made from redacted records, so they can hold nothing that those do not. */
#include "rma/rma.h"

#include <ctype.h>
#include <fcntl.h>
#include <ftw.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/process.h"
#include "base/spool.h"
#include "base/system.h"
#include "import/import.h"
#include "report/text.h"
#include "report/trend.h"
#include "rma/bug_report.h"

#define TAR_TIMEOUT_S 600

/* The first two hold the part's siblings too, and stay out of the archive. */
enum { ALL_RUNS, DECIDING_RUNS, RECORDS, KERNEL_LINES, FILES };

/* What the summary takes from the newest record that has it. */
enum { INFOROM, FIRMWARE, BOARD, CHASSIS_MODEL, CHASSIS_SERIAL, DRIVER, FACTS };

struct archive {
    const struct rma_request *request;
    const struct trend_stay *stay; /* the part's last */
    char *scratch, *name, *folder; /* folder is scratch/name */
    struct redact redact;
    char *paths[FILES];
    FILE *files[FILES];
    struct map lines, run_times;
    size_t line_count;
    struct fact {
        char *text;
        size_t time;
    } facts[FACTS];
    enum grade grade;
    struct err script; /* why the vendor's report is absent, or not whole */
};

static void note_fact(struct archive *a, int which, const char *text, size_t time)
{
    if (!text || time < a->facts[which].time)
        return;
    free(a->facts[which].text);
    a->facts[which] = (struct fact){xstrdup(text), time};
}

static void note_part(struct archive *a, json_object *part, bool is_host, size_t time)
{
    if (is_host) {
        note_fact(a, CHASSIS_MODEL, json_get_text(part, "model"), time);
        note_fact(a, CHASSIS_SERIAL, json_get_text(part, "serial"), time);
    } else {
        note_fact(a, INFOROM, json_get_text(part, "inforom"), time);
        note_fact(a, FIRMWARE, json_get_text(part, "firmware"), time);
        note_fact(a, BOARD, json_get_text(part, "board"), time);
    }
}

static void note_facts(struct archive *a, json_object *record, const char *type, const char *part)
{
    const char *run = json_get_text(record, "run");
    double start = json_get_number(record, "time");
    if (!strcmp(type, "run"))
        map_set(&a->run_times, KEY(run), start > 0 && start < 1e11 ? (size_t)start : 0);
    size_t time = map_get_or_set(&a->run_times, KEY(run), 0);
    note_fact(a, DRIVER, json_get_text(json_get(record, "versions"), "driver"), time);
    if (!strcmp(type, "part"))
        note_part(a, record, part_is_node(part), time);
}

/* Every run lists the lines since boot again. */
static void note_kernel_line(struct archive *a, json_object *event)
{
    json_object *detail = json_get(event, "detail");
    const char *line = json_get_text(detail, "text");
    double time = json_get_number(event, "time"), uptime_s = json_get_number(detail, "uptime_s");
    struct map_key_field when =
        key_of_json(isnan(uptime_s) ? json_get(event, "time") : json_get(detail, "uptime_s"));
    if (line && map_get_or_set(&a->lines, KEY(line, when.text), a->line_count) == a->line_count) {
        a->line_count++;
        text_print_line(a->files[KERNEL_LINES], "%s %s",
                        time > 0 ? clock_timestamp(time).text : "(no time)", line);
    }
}

/* The kernel gives an address without its function, and a log's events name no part. */
static bool is_of_the_part(const struct archive *a, json_object *record, const char *name)
{
    const char *part = json_get_text(record, "part"), *own = a->request->trend->part->pci;
    const char *pci = json_get_text(json_get(record, "detail"), "pci");
    return same_text(part, name) || same_text(json_get_text(record, "peer"), name) ||
           (part_is_node(part) && pci && *pci && own && !strncasecmp(own, pci, strlen(pci)));
}

static enum status take_record(void *context, json_object *record, struct err *e)
{
    (void)e;
    struct archive *a = context;
    const char *type = json_get_text(record, "type"), *node = json_get_text(record, "node");
    const char *run = json_get_text(record, "run"), *part = json_get_text(record, "part");
    struct trend_bearing bearing = {0};
    if (type && results_know_type(type) && node && run)
        bearing = trend_bearing_of(a->request->trend, node, run);
    if (bearing.part) {
        json_object *copy = redact_record(&a->redact, record);
        bool here = !strcmp(node, a->stay->node);
        bool own = !strcmp(type, "run") || !strcmp(type, "end") ||
                   is_of_the_part(a, record, bearing.part) ||
                   (here && !strcmp(type, "part") && part_is_node(part));
        /* Of a node that it has left, even the kind of machine stays out. */
        if (!here)
            json_object_object_del(copy, "host");
        const bool wanted[] = {true, bearing.decides, own};
        for (size_t i = 0; i < COUNT(wanted); i++)
            if (wanted[i])
                text_write_json(a->files[i], json_line(copy));
        if (own && here)
            note_facts(a, copy, type, part);
        if (own && !strcmp(type, "event"))
            note_kernel_line(a, copy);
        json_object_put(copy);
    }
    json_object_put(record);
    return ST_OK;
}

static void gather_records(struct archive *a, struct err *e)
{
    static const char *const names[] = {"all.jsonl", "deciding.jsonl", "records.jsonl",
                                        "kernel.log"};
    for (size_t i = 0; i < FILES; i++) {
        a->paths[i] = xformat("%s/%s", i < RECORDS ? a->scratch : a->folder, names[i]);
        if (!(a->files[i] = fopen(a->paths[i], "we")))
            err_set(e, ST_SYSTEM, "cannot write %s: %m", a->paths[i]);
    }
    const struct stream_input *input = a->request->input;
    struct import_request reading = {.take_record = take_record,
                                     .context = a,
                                     .node = input->node,
                                     .one_of_many = input->count > 1};
    for (size_t i = 0; i < input->count && !err_failed(e); i++)
        import_file(input->paths[i], &reading, e);
    for (size_t i = 0; i < FILES; i++)
        if (a->files[i] && (ferror(a->files[i]) | fclose(a->files[i])))
            err_set(e, ST_SYSTEM, "cannot write %s: %m", a->paths[i]);
}

static void write_reports(struct archive *a, struct err *e)
{
    static const char *const formats[] = {"md", "html"};
    struct trend_request asked = *a->request->asked;
    char *part = xformat("%s:%s", a->stay->node, a->stay->part);
    struct trend trend = {0};
    asked.part = part;
    if (!err_failed(e))
        trend_read(&(struct stream_input){&a->paths[ALL_RUNS], 1, NULL}, &asked, &trend, e);
    a->grade = trend.fleet.verdict.grade;
    for (size_t i = 0; i < COUNT(formats) && !err_failed(e); i++) {
        char *report = xformat("%s/report.%s", a->folder, formats[i]);
        char *history = xformat("%s/history.%s", a->folder, formats[i]);
        report_put(history, formats[i], &trend_report, &trend, e);
        if (!err_failed(e))
            report_deliver(
                &(struct report_request){.format = formats[i], .path = report, .part = part},
                &(struct stream_input){&a->paths[DECIDING_RUNS], 1, NULL}, &asked.judging,
                &(enum grade){0}, e);
        free(history);
        free(report);
    }
    trend_free(&trend);
    free(part);
}

/* A cluster's results have the name that its list gave, which may lack the domain or add it. */
static bool is_this_node(const char *name)
{
    char *own = xformat("%s.", system_node_name().text), *other = xformat("%s.", name);
    bool same = !strncasecmp(own, other, MIN(strlen(own), strlen(other)));
    free(own);
    free(other);
    return same;
}

/* One that has fallen off the bus gives no identity, and is taken to be where it was last seen. */
static bool is_in_this_machine(struct archive *a)
{
    const struct part *wanted = a->request->trend->part;
    bool named = a->request->trend->in_service && is_this_node(a->stay->node);
    bool found = false, replaced = false;
    json_object *host = NULL;
    json_array_foreach (part, a->request->local_parts) {
        const char *uuid = json_get_text(part, "uuid"), *serial = json_get_text(part, "serial");
        bool same = uuid && wanted->uuid ? !strcasecmp(uuid, wanted->uuid)
                                         : serial && same_text(serial, wanted->serial);
        if (same)
            note_part(a, part, false, SIZE_MAX);
        found |= same;
        replaced |= uuid && wanted->pci && same_text(json_get_text(part, "pci"), wanted->pci);
        host = part_is_node(json_get_text(part, "part")) ? part : host;
    }
    if (named && (found || !replaced))
        note_part(a, host, true, SIZE_MAX);
    return found || (named && !replaced);
}

static void add_bug_report(struct archive *a, const struct wear_bug_report *script)
{
    bool here = is_in_this_machine(a);
    if (!script)
        return;
    char *path = xformat("%s/%s", a->folder, script->file);
    if (!here)
        err_set(&a->script, ST_UNAVAILABLE,
                "was not run, as the part is not in the machine that made this archive");
    else if (a->request->timeout_s <= 0)
        err_set(&a->script, ST_UNAVAILABLE, "was left out, as asked");
    else
        bug_report_take(script, &a->redact, a->scratch, path, a->request->timeout_s, &a->script);
    free(path);
}

static void fill_summary(FILE *out, const void *context)
{
    const struct archive *a = context;
    const struct trend *trend = a->request->trend;
    const struct wear_bug_report *script = catalog_bug_report(trend->part->pci_id);
    const char *const rows[][2] = {
        {"Verdict", grade_name(a->grade)},
        {"Model", trend->part->model},
        {"Serial", trend->part->serial},
        {"UUID", trend->part->uuid},
        {"Part number", a->facts[BOARD].text},
        {"Firmware", a->facts[FIRMWARE].text},
        {"InfoROM", a->facts[INFOROM].text},
        {"Driver", a->facts[DRIVER].text},
        {"Node", a->stay->node},
        {"Name there", a->stay->part},
        {"PCI address", trend->part->pci},
        {"Chassis", a->facts[CHASSIS_MODEL].text},
        {"Chassis serial", a->facts[CHASSIS_SERIAL].text},
        {"Taken out", trend->in_service ? "no" : "yes"},
    };
    fprintf(out, "A part for return, as Assay %s saw it from %s to %s\n\n", ASSAY_VERSION,
            trend_date(trend->from).text, trend_date(trend->until).text);
    for (size_t i = 0; i < COUNT(rows); i++)
        text_print_line(out, "%-16s%s", rows[i][0], text_or(rows[i][1], "not known"));
    fprintf(out,
            "\nreport.md, report.html    The failures that stand, and how to repeat them\n"
            "history.md, history.html  Where it was, all its failures, and its figures over time\n"
            "records.jsonl             Its raw records\n"
            "kernel.log                The kernel's %zu line%s on it\n",
            a->line_count, a->line_count == 1 ? "" : "s");
    if (script)
        text_print_line(out, "%-26s%s %s", script->file, script->program,
                        err_failed(&a->script) ? a->script.text : "wrote this");
    fputs("\nThe names of other nodes, and of their parts, read \"other-N\".\n", out);
}

/* With no environment, so that TAR_OPTIONS adds nothing; and with no user's name. */
static void pack(const struct archive *a, int file, struct err *e)
{
    const char *argv[] = {"env",       "-i",        "PATH=/usr/local/bin:/usr/bin:/bin",
                          "tar",       "-czf",      "-",
                          "--owner=0", "--group=0", "--numeric-owner",
                          "-C",        a->scratch,  a->name,
                          NULL};
    struct process tar;
    if (process_start(
            &(struct process_request){.argv = argv, .output = file, .errors = STDERR_FILENO}, &tar,
            e) != ST_OK)
        return;
    if (!process_wait(&tar, TAR_TIMEOUT_S))
        process_kill(&tar, 1);
    if (tar.exit_code != 0)
        err_set(e, ST_SYSTEM, "tar %s", process_ending(&tar).text);
}

static void fill_archive(struct archive *a, const char *path, struct err *e)
{
    gather_records(a, e);
    write_reports(a, e);
    if (err_failed(e))
        return;
    add_bug_report(a, catalog_bug_report(a->request->trend->part->pci_id));
    char *summary = xformat("%s/README.txt", a->folder);
    report_replace_file(summary, fill_summary, a, e);
    free(summary);
    int file = err_failed(e) ? -1 : open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file < 0) {
        err_set(e, ST_INPUT, "%s: %m", path);
        return;
    }
    pack(a, file, e);
    if (close(file) != 0)
        err_set(e, ST_SYSTEM, "%s: %m", path);
    if (err_failed(e))
        unlink(path);
}

static void add_other(void *context, const char *word)
{
    struct archive *a = context;
    redact_add(&a->redact, word, a->stay->node);
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *where)
{
    (void)about;
    (void)kind;
    (void)where;
    remove(path);
    return 0;
}

static void say_what_lacks(const struct archive *a, struct err *e)
{
    const struct wear_bug_report *script = catalog_bug_report(a->request->trend->part->pci_id);
    if (a->grade < GRADE_WARN)
        fputs("assay: these runs show no fault of the part\n", stderr);
    if (!a->facts[CHASSIS_SERIAL].text)
        fputs("assay: the chassis serial is not known; only root can read it, on the part's node\n",
              stderr);
    if (a->script.status == ST_UNAVAILABLE)
        fprintf(stderr, "assay: %s %s\n", script->program, a->script.text);
    else if (err_failed(&a->script))
        err_set(e, ST_SYSTEM, "%s %s; the archive has all the rest", script->program,
                a->script.text);
}

enum status rma_write(const struct rma_request *request, struct err *e)
{
    const struct trend *trend = request->trend;
    struct archive a = {.request = request,
                        .stay = &trend->stays[trend->stay_count - 1],
                        .scratch = xformat("%s/assay-rma-XXXXXX", spool_folder()),
                        .name = xformat("assay-rma-%.64s", trend_label(trend->part))};
    for (char *at = a.name; *at; at++)
        *at = isalnum((unsigned char)*at) ? *at : '-';
    char *path = request->path ? xstrdup(request->path) : xformat("%s.tar.gz", a.name);
    bool made = mkdtemp(a.scratch) != NULL;
    a.folder = xformat("%s/%s", a.scratch, a.name);
    trend_list_others(trend, add_other, &a);
    if (!made || mkdir(a.folder, 0777) != 0)
        err_set(e, ST_SYSTEM, "cannot keep temporary files in %s: %m; set TMPDIR", spool_folder());
    else if (access(path, F_OK) == 0)
        err_set(e, ST_INPUT, "%s is there already, and will not be overwritten", path);
    else
        fill_archive(&a, path, e);
    if (!err_failed(e)) {
        text_print_line(stdout, "%s", path);
        say_what_lacks(&a, e);
    }
    if (made)
        nftw(a.scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    for (size_t i = 0; i < FILES; i++)
        free(a.paths[i]);
    for (size_t i = 0; i < FACTS; i++)
        free(a.facts[i].text);
    map_free(&a.lines);
    map_free(&a.run_times);
    redact_free(&a.redact);
    void *texts[] = {a.scratch, a.name, a.folder, path};
    for (size_t i = 0; i < COUNT(texts); i++)
        free(texts[i]);
    return e->status;
}
