#include "import/import.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/gzip.h"
#include "base/text.h"
#include "import/logs/log.h"
#include "import/nvsmi/xml.h"
#include "import/superbench_records.h"
#include "record/kept.h"
#include "record/results.h"

enum format { FORMAT_RECORDS, FORMAT_SUPERBENCH, FORMAT_LOG };

/* By the first key where that tells, so that a first line that was cut off is recognised too. */
static enum format format_of(const char *line)
{
    char key[256] = "";
    if (strlen(line) > 1 && strncmp(line, "{\"type\"", strlen(line)) == 0)
        return FORMAT_RECORDS;
    if (sscanf(line, " { \"%255[^\"]", key) != 1)
        return FORMAT_LOG;
    if (strcmp(key, "type") == 0)
        return FORMAT_RECORDS;
    if (strchr(key, '/'))
        return FORMAT_SUPERBENCH;
    json_object *object = json_tokener_parse(line);
    enum format format = json_get_text(object, "type")   ? FORMAT_RECORDS
                         : json_get_text(object, "node") ? FORMAT_SUPERBENCH
                                                         : FORMAT_LOG;
    json_object_put(object);
    return format;
}

struct own_records {
    const struct import_request *request;
    bool any; /* of a type that this version knows */
};

static enum status take_own(void *context, json_object *record, struct err *e)
{
    struct own_records *own = context;
    const char *type = json_get_text(record, "type");
    own->any = own->any || (type && results_know_type(type));
    return own->request->take_record(own->request->context, record, e);
}

/* False if the records are well formed, but none is Assay's. */
static bool read_own(struct lines *lines, const struct import_request *request, struct err *e)
{
    struct own_records own = {.request = request};
    if (records_read_lines(lines, take_own, &own, e) != ST_OK || own.any)
        return true;
    err_set(e, ST_INPUT, "%s: no record in it is Assay's", lines->name);
    return false;
}

static enum status take_row(void *runs, const struct superbench_row *row, struct err *e)
{
    superbench_put_row(runs, row);
    runs_close(runs);
    return e->status;
}

/* The node's name comes last in a row, so one that was cut off has lost it. */
static enum status read_superbench(struct lines *lines, struct import_runs *runs, struct err *e)
{
    const struct import_request *request = runs->request;
    size_t cut;
    if (request->take_row)
        superbench_read(lines, request->take_row, request->context, &cut, e);
    else
        superbench_read(lines, take_row, runs, &cut, e);
    if (!cut || err_failed(e))
        return e->status;
    return request->take_record(request->context, record_of_lost_run(lines->name, cut), e);
}

/* False if nothing is recognised. */
static bool read_log(struct lines *lines, struct import_runs *runs, struct err *e)
{
    bool wide = text_after(lines->text, "\xff\xfe") || text_after(lines->text, "\xfe\xff");
    size_t first = lines->number;
    log_read(lines, runs, e);
    if (runs_close(runs))
        return true;
    char *titles = log_titles();
    err_set(e, ST_INPUT,
            "%s:%zu: expected a record of Assay's or a row of SuperBench's%s, or a log of %s; "
            "nothing in the file is recognised",
            lines->name, first, wide ? " in UTF-8, not UTF-16" : "", titles);
    free(titles);
    return false;
}

static bool skip_blank_lines(struct lines *lines, struct err *e)
{
    while (lines_next(lines, e))
        for (size_t i = 0; i < lines->length; i++)
            if (!strchr(" \t", lines->text[i])) {
                lines_unread(lines);
                return true;
            }
    return false;
}

/* False, with the reason in `e`, if it is empty or nothing in it is recognised. */
static bool read_any(struct lines *lines, struct import_runs *runs, struct err *e)
{
    if (!skip_blank_lines(lines, e)) {
        err_set(e, ST_INPUT, "%s: there is no record in it: it is empty", lines->name);
        return false;
    }
    enum format format = format_of(lines->text);
    if (format == FORMAT_RECORDS)
        return read_own(lines, runs->request, e);
    if (format == FORMAT_LOG)
        return read_log(lines, runs, e);
    read_superbench(lines, runs, e);
    return true;
}

/* The failure becomes an outcome, so that the node whose log it was is not just absent. */
static void put_unread(struct import_runs *runs)
{
    struct err why = *runs->e;
    err_clear(runs->e);
    struct import_origin origin = {.runs = runs,
                                   .tool = "unknown",
                                   .node = text_or(runs->request->node, runs->source),
                                   .bench = "input"};
    put_outcome(&origin, NULL, OUTCOME_ERROR, "%s", why.text);
    runs_close(runs);
}

enum status import_stream(FILE *in, const char *name, const struct import_request *request,
                          struct err *e)
{
    struct lines lines = {.in = gzip_open(in, name, e), .name = name};
    struct import_runs runs = {.request = request, .source = name, .e = e};
    if (!read_any(&lines, &runs, e) && request->one_of_many)
        put_unread(&runs);
    lines_free(&lines);
    fclose(lines.in);
    return e->status;
}

enum status import_file(const char *path, const struct import_request *request, struct err *e)
{
    if (strcmp(path, "-") == 0)
        return import_stream(stdin, "standard input", request, e);
    FILE *in = fopen(path, "re");
    if (!in && errno == ENOENT && request->one_of_many && kept_is_check(path))
        return ST_OK;
    if (!in)
        return err_set(e, ST_INPUT, "%s: %m", path);
    import_stream(in, path, request, e);
    fclose(in);
    return e->status;
}

static enum status stop_at_run(void *found, json_object *record, struct err *e)
{
    *(bool *)found =
        same_text(json_get_text(record, "type"), "run") && json_get_text(record, "node");
    json_object_put(record);
    return err_set(e, ST_INPUT, "one record is enough");
}

enum import_content import_content_of(const char *path)
{
    FILE *in = fopen(path, "re");
    if (!in)
        return IMPORT_UNKNOWN;
    struct err ignored = {0};
    struct lines lines = {.in = gzip_open(in, path, &ignored), .name = path};
    bool ours = skip_blank_lines(&lines, &ignored) && format_of(lines.text) == FORMAT_RECORDS;
    bool found = false;
    lines_free(&lines);
    fclose(lines.in);
    fseek(in, 0, SEEK_SET);
    import_stream(in, path, &(struct import_request){.take_record = stop_at_run, .context = &found},
                  &(struct err){0});
    fclose(in);
    return !found ? IMPORT_UNKNOWN : ours ? IMPORT_RUNS : IMPORT_OTHER_TOOL;
}

bool import_is_nvsmi_xml(const char *path)
{
    char start[1024];
    FILE *in = import_is_repeatable(path) ? fopen(path, "re") : NULL;
    if (!in)
        return false;
    size_t size = fread(start, 1, sizeof start, in), length = 0;
    fclose(in);
    for (size_t i = 0; i < size; i++) /* as line_take does, for a file that PowerShell saved */
        if (start[i])
            start[length++] = start[i];
    return memmem(start, length, NVSMI_XML_ROOT, strlen(NVSMI_XML_ROOT)) != NULL;
}

bool import_is_repeatable(const char *path)
{
    struct stat status;
    return strcmp(path, "-") != 0 && stat(path, &status) == 0 && S_ISREG(status.st_mode);
}
