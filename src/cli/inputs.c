#include "cli/inputs.h"

#include <dirent.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/map.h"
#include "cluster/host_lists.h"
#include "import/import.h"
#include "judge/limits.h"
#include "report/report.h"
#include "report/text.h"

#define RESULTS "results.jsonl"
#define SUMMARY "results-summary.jsonl"
#define EMPTY_FOLDER "%s: the folder holds no results.jsonl and no log"

enum { DEEPEST_FOLDER = 8 };

/* The depth of all that is inside a run's folder, where only other runs are looked for. */
enum { INSIDE_RUN = -1 };

struct walk {
    struct stream_input *files;
    struct map seen;
    struct stream_input logs; /* inside runs' folders */
    bool allows_empty;
    struct err *e;
};

/* Leaves out hidden files, and those that are kept beside logs without being one. */
static int may_hold_results(const struct dirent *entry)
{
    static const char *const endings[] = {".md",   ".html", ".yaml", ".yml", ".csv",   ".xlsx",
                                          ".prom", ".png",  ".pdf",  ".sh",  ".sbatch"};
    const char *dot = strrchr(entry->d_name, '.');
    for (size_t i = 0; dot && i < COUNT(endings); i++)
        if (strcasecmp(dot, endings[i]) == 0)
            return false;
    return entry->d_name[0] != '.' && strcmp(entry->d_name, "lost+found") != 0 &&
           !host_lists_is_file(entry->d_name);
}

static bool is_other_xml(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, ".xml") == 0 && !import_is_nvsmi_xml(path);
}

static char *path_in(const char *folder, const char *name)
{
    return xformat("%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", name);
}

static bool holds(const char *folder, const char *name)
{
    char *path = path_in(folder, name);
    bool found = lstat(path, &(struct stat){0}) == 0;
    free(path);
    return found;
}

/* The file that stands for a run's folder, ours or SuperBench's; or NULL. */
static char *results_file(const char *folder)
{
    static const char summarised[] = "assay/" RESULTS; /* by `sb run`; they say more */
    if (holds(folder, RESULTS))
        return path_in(folder, RESULTS);
    if (holds(folder, SUMMARY))
        return path_in(folder, holds(folder, summarised) ? summarised : SUMMARY);
    return NULL;
}

static bool is_new(struct walk *w, const struct stat *status, bool inside_run)
{
    struct map_key_field device = key_of_number(status->st_dev),
                         inode = key_of_number(status->st_ino);
    struct map_key key = KEY(device.text, inode.text, inside_run ? "inside" : NULL);
    bool fresh = map_get(&w->seen, key) == MAP_NONE;
    map_set(&w->seen, key, 0);
    return fresh;
}

static void add_file(struct walk *w, const char *path)
{
    struct stat status;
    if (strcmp(path, "-") == 0 || stat(path, &status) != 0 || !S_ISREG(status.st_mode) ||
        is_new(w, &status, false))
        *APPEND(w->files->paths, w->files->count) = xstrdup(path);
}

/* Such as results.jsonl.gz, where it is the only copy. Reading it says how to unpack it. */
static bool is_packed_results(const char *path)
{
    static const char *const endings[] = {".jsonl.gz", ".jsonl.xz", ".jsonl.zst", ".jsonl.bz2"};
    for (size_t i = 0; i < COUNT(endings); i++) {
        const char *ending = strstr(path, endings[i]);
        if (!ending || strcmp(ending, endings[i]) != 0)
            continue;
        char *unpacked = xformat("%.*s.jsonl", (int)(ending - path), path);
        bool only = stat(unpacked, &(struct stat){0}) != 0;
        free(unpacked);
        return only;
    }
    return false;
}

/* A run counts under any name. Logs do not, as a run's own steps may have written them. */
static void add_if_run(struct walk *w, const char *path)
{
    const char *name = strrchr(path, '/') + 1;
    if (!import_is_repeatable(path) || !strcmp(name, RESULTS) || !strcmp(name, SUMMARY))
        return;
    enum import_content content = is_packed_results(path) ? IMPORT_RUNS : import_content_of(path);
    if (content == IMPORT_RUNS)
        add_file(w, path);
    else if (content == IMPORT_OTHER_TOOL)
        *APPEND(w->logs.paths, w->logs.count) = xstrdup(path);
}

static void walk(struct walk *w, const char *path, int depth)
{
    struct stat status;
    if (strcmp(path, "-") == 0 || stat(path, &status) != 0 || !S_ISDIR(status.st_mode)) {
        if (depth == INSIDE_RUN)
            add_if_run(w, path);
        else
            add_file(w, path);
        return;
    }
    if (!is_new(w, &status, depth == INSIDE_RUN))
        return;
    if (depth == DEEPEST_FOLDER) {
        err_set(w->e, ST_INPUT, "%s: folders nest deeper than the limit of %d", path, depth);
        return;
    }
    char *results = results_file(path);
    bool in_run = results || depth == INSIDE_RUN;
    if (results)
        add_file(w, results);
    free(results);
    struct dirent **entries = NULL;
    int count = scandir(path, &entries, may_hold_results, versionsort);
    if (count < 0)
        err_set(w->e, ST_INPUT, "%s: %m", path);
    bool empty = !in_run;
    for (int i = 0; i < count; i++) {
        char *inner = path_in(path, entries[i]->d_name);
        if (!err_failed(w->e) && !is_other_xml(inner)) {
            walk(w, inner, in_run ? INSIDE_RUN : depth + 1);
            empty = false;
        }
        free(inner);
        free(entries[i]);
    }
    free(entries);
    if (empty && !w->allows_empty && !err_failed(w->e))
        err_set(w->e, ST_INPUT, EMPTY_FOLDER, path);
}

static void name_logs_left_out(struct walk *w, FILE *notices)
{
    const char *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < w->logs.count; i++) {
        struct stat status;
        if (stat(w->logs.paths[i], &status) == 0 && is_new(w, &status, false) && !count++)
            first = w->logs.paths[i];
    }
    if (!first)
        return;
    char more[32] = "";
    if (count > 1)
        snprintf(more, sizeof more, " and %zu more", count - 1);
    text_print_line(notices,
                    "assay: a log in a run's folder counts only if it is named; left out %s%s",
                    first, more);
}

/* Other tools' logs that lie in a run's folder, and so do not count, are named on `notices` unless
 * it is NULL. With `allows_empty`, only some of the folders need hold anything. */
static enum status folders_list(const struct operands *inputs, struct stream_input *out,
                                FILE *notices, bool allows_empty, struct err *e)
{
    struct walk w = {.files = out, .allows_empty = allows_empty, .e = e};
    for (int i = 0; i < inputs->count && !err_failed(e); i++)
        walk(&w, inputs->words[i], 0);
    if (inputs->count && !out->count && !err_failed(e))
        err_set(e, ST_INPUT, EMPTY_FOLDER, inputs->words[0]);
    if (notices && !err_failed(e))
        name_logs_left_out(&w, notices);
    inputs_free(&w.logs);
    map_free(&w.seen);
    return e->status;
}

static enum status list_files(const struct operands *inputs, struct stream_input *files,
                              bool allows_empty, struct err *e)
{
    if (inputs->count == 0)
        return err_set(e, ST_INPUT,
                       "name a run folder, a results file, a log, or - for standard input");
    if (files->node && !*files->node)
        return err_set(e, ST_INPUT, "--node: expected a name");
    return folders_list(inputs, files, stderr, allows_empty, e);
}

void inputs_free(struct stream_input *files)
{
    for (size_t i = 0; i < files->count; i++)
        free(files->paths[i]);
    free(files->paths);
}

struct fleet_table *fleet_table_read(const struct operands *inputs, const struct review *review,
                                     bool with_noise, struct err *e)
{
    struct judge_request request = {.expect_gpus = (int)review->expect_gpus};
    if (review->limits && !err_failed(e))
        request.limits = limits_load(review->limits, e);
    struct stream_input files = {.node = review->node};
    struct fleet_table *fleet_table = NULL;
    if (list_files(inputs, &files, review->hosts_listed, e) == ST_OK)
        fleet_table = fleet_table_take(&files, &request, with_noise, e);
    inputs_free(&files);
    json_object_put(request.limits);
    return fleet_table;
}

const char *choose_format(const struct review *review, const char *const *formats,
                          const char *usual, struct err *e)
{
    const struct opt choice = {.name = "format", .type = OPT_CHOICE, .choices = formats};
    int format = 0;
    opt_set(&choice, &format,
            review->format ? review->format : report_format_for(review->output, formats, usual), e);
    return formats[format];
}

int exit_status_for(enum grade grade, const struct err *e)
{
    int status = err_failed(e) ? cli_fail(e) : grade_exit_status(grade);
    return grade == GRADE_FAIL ? EXIT_FAIL : status;
}

const struct opt review_options[] = {
    {.name = "limits",
     .type = OPT_TEXT,
     .offset = offsetof(struct review, limits),
     .value_name = "NAME|FILE",
     .help = "Judge by these limits, not by those stored with each run"},
    {.name = "expect-gpus",
     .type = OPT_INT,
     .offset = offsetof(struct review, expect_gpus),
     .min = 1,
     .max = 1024,
     .help = "How many GPUs each node must have"},
    {.name = "node",
     .type = OPT_TEXT,
     .offset = offsetof(struct review, node),
     .value_name = "NAME",
     .help = NODE_OPTION_HELP},
    {0},
};

enum status inputs_list(const struct operands *inputs, struct stream_input *files, struct err *e)
{
    return list_files(inputs, files, false, e);
}

static bool is_same_file(const char *path, const struct stat *target)
{
    struct stat source;
    int failed = strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, &source) : stat(path, &source);
    return !failed && source.st_dev == target->st_dev && source.st_ino == target->st_ino;
}

enum status inputs_protect(const struct operands *inputs, const char *output, struct err *e)
{
    struct stat target;
    if (!output || stat(output, &target) != 0 || !S_ISREG(target.st_mode))
        return ST_OK;
    struct stream_input files = {0};
    folders_list(inputs, &files, NULL, true, e);
    for (size_t i = 0; i < files.count; i++)
        if (is_same_file(files.paths[i], &target))
            err_set(e, ST_INPUT, "%s is an input, and will not be overwritten", output);
    inputs_free(&files);
    return e->status;
}

int inputs_review(const struct operands *inputs, const struct review *review, const char *format)
{
    struct err e = {0};
    struct stream_input files = {.node = review->node};
    enum grade grade = GRADE_INFO;
    struct judge_request request = {.expect_gpus = (int)review->expect_gpus};
    if (inputs_protect(inputs, review->output, &e) == ST_OK && review->limits)
        request.limits = limits_load(review->limits, &e);
    if (!err_failed(&e) && inputs_list(inputs, &files, &e) == ST_OK)
        report_deliver(&(struct report_request){.format = format,
                                                .path = review->output,
                                                .part = review->part,
                                                .host = review->host,
                                                .brief = review->brief},
                       &files, &request, &grade, &e);
    inputs_free(&files);
    json_object_put(request.limits);
    return exit_status_for(grade_enforced(grade, review->strict), &e);
}
