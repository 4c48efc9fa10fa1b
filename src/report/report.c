#include "report/report.h"

#include <assert.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/spool.h"
#include "import/import.h"
#include "report/certificate/certificate.h"
#include "report/draft.h"
#include "report/peers.h"

#define FORMATS(ROW)                                                                               \
    ROW("table", .lay_out = terminal_write, .form.depth = DEPTH_BRIEF, .ending = "txt")            \
    ROW("md", .lay_out = markdown_write, .form.depth = DEPTH_FULL, .stored = true)                 \
    ROW("html", .lay_out = html_write, .form = {.depth = DEPTH_FULL, .drawn = true},               \
        .ending = "htm", .stored = true)                                                           \
    ROW("json", .head = json_put_head, .node = json_put_node, .between = ",",                      \
        .foot = "\n  ]\n}\n")                                                                      \
    ROW("jsonl", .record = json_put_record)                                                        \
    ROW("csv", .head = csv_put_head, .node = csv_put_node)                                         \
    ROW("junit", .head = junit_put_head, .node = junit_put_node, .foot = "</testsuites>\n",        \
        .count_cases = junit_count_cases, .ending = "xml")                                         \
    ROW("prometheus", .pieces = prometheus_put_node, .ending = "prom")                             \
    ROW("superbench", .node = superbench_put_node)

#define NAME_ONLY(name, ...) name,
#define WHOLE_ROW(name, ...) {__VA_ARGS__},

const char *const report_formats[] = {FORMATS(NAME_ONLY) NULL};
static const struct format formats[] = {FORMATS(WHOLE_ROW)};

static const struct format *find_format(const char *name)
{
    size_t i = 0;
    while (i < COUNT(formats) && strcmp(report_formats[i], name) != 0)
        i++;
    assert(i < COUNT(formats));
    return &formats[i];
}

const char *report_format_for(const char *path, const char *const *choices, const char *fallback)
{
    const char *dot = path ? strrchr(path, '.') : NULL;
    for (; dot && *choices; choices++)
        if (!strcasecmp(dot + 1, *choices) ||
            !strcasecmp(dot + 1, text_or(find_format(*choices)->ending, *choices)))
            return *choices;
    return fallback;
}

void format_write(FILE *out, const char *format, json_object *records,
                  const struct verdict *verdict)
{
    struct draft *draft = draft_new(find_format(format), SIZE_MAX);
    json_array_foreach (record, records)
        draft_add_record(draft, record);
    for (size_t i = 0; i < verdict->node_count; i++)
        draft_add_node(draft, records, &verdict->nodes[i], verdict->node_count == 1);
    draft_write(out, draft);
    draft_free(draft);
}

struct content {
    const char *format;
    const struct report_kind *kind; /* NULL for the verdict on `records` */
    const void *subject;
    json_object *records;
};

static void fill(FILE *out, const void *context)
{
    const struct content *content = context;
    const struct format *format = find_format(content->format);
    const struct report_kind *kind = content->kind;
    if (!kind) {
        format_write(out, content->format, content->records, content->subject);
    } else if (format->lay_out) {
        struct document document = kind->compose(content->subject, format->form);
        format->lay_out(out, &document);
        document_free(&document);
    } else {
        for (size_t i = 0; i < COUNT(kind->writers); i++)
            if (same_text(kind->writers[i].format, content->format))
                kind->writers[i].write(out, content->subject);
    }
}

static enum status fill_folder(const char *folder, struct content content, struct err *e)
{
    enum status status = ST_OK;
    for (size_t i = 0; i < COUNT(formats) && status == ST_OK; i++) {
        if (!formats[i].stored)
            continue;
        content.format = report_formats[i];
        char *path = xformat("%s/report.%s", folder, content.format);
        status = report_replace_file(path, fill, &content, e);
        free(path);
    }
    return status;
}

enum status report_put(const char *path, const char *format, const struct report_kind *kind,
                       const void *subject, struct err *e)
{
    return report_output(path, fill, &(struct content){format, kind, subject, NULL}, e);
}

enum status report_put_folder(const char *folder, const struct report_kind *kind,
                              const void *subject, struct err *e)
{
    return fill_folder(folder, (struct content){.kind = kind, .subject = subject}, e);
}

enum status report_write(FILE *out, const char *format, const struct results *results,
                         const struct verdict *verdict, struct err *e)
{
    struct content content = {format, NULL, verdict, results->records};
    return report_fill_stream(out, fill, &content, e);
}

enum status report_write_file(const char *path, const char *format, const struct results *results,
                              const struct verdict *verdict, struct err *e)
{
    struct content content = {format, NULL, verdict, results->records};
    return report_replace_file(path, fill, &content, e);
}

enum status report_write_folder(const char *folder, const struct results *results,
                                const struct verdict *verdict, struct err *e)
{
    return fill_folder(folder, (struct content){NULL, NULL, verdict, results->records}, e);
}

/* Records and verdicts come on two threads. A format writes only one kind to the draft's spool. */
struct delivery {
    const struct format *format;
    const char *host;                /* the only node that is wanted, or NULL */
    struct peers *peers;             /* or NULL */
    struct certificate *certificate; /* in place of the draft */
    struct draft *draft;
    struct part_report_search search; /* if one part is wanted */
    char *node; /* the first that was met; with a part, the one that the draft is of */
    bool many;  /* final before the first verdict comes, and then not written */
};

static bool keep_record(void *context, json_object *record, bool fresh)
{
    struct delivery *d = context;
    const char *node = json_get_text(record, "node"), *type = json_get_text(record, "type");
    if (d->search.wanted) /* Its records are copied out, those of unknown types too. */
        return true;
    if (fresh && d->draft && (!d->host || same_text(d->host, node)))
        draft_add_record(d->draft, record);
    if (!node || !type || !results_know_type(type))
        return false;
    if (!d->node)
        d->node = xstrdup(node);
    if (!d->many && strcmp(d->node, node) != 0)
        d->many = true;
    return true;
}

static void take_node(void *context, const struct results *results, const struct node_verdict *node)
{
    struct delivery *d = context;
    if (d->certificate)
        certificate_add(d->certificate, node);
    else
        draft_add_node(d->draft, results->records, node, d->host || !d->many);
}

static bool lacks_node(void *context, const char *node)
{
    struct delivery *d = context;
    return d->draft && draft_lacks(d->draft, node);
}

static void take_part(void *context, const struct results *results, const struct node_verdict *node)
{
    struct delivery *d = context;
    const struct part *part = part_report_search_node(&d->search, node);
    if (d->node && strcmp(d->node, node->node->name) == 0) {
        draft_free(d->draft);
        free(d->node);
        d->draft = NULL;
        d->node = NULL;
    }
    if (!part || d->node)
        return;
    struct part_report part_report = {0};
    part_report_open(results->records, node, part, &part_report);
    d->node = xstrdup(node->node->name);
    d->draft = draft_new(d->format, SIZE_MAX);
    draft_add_part(d->draft, &part_report);
    part_report_free(&part_report);
}

static bool lacks_part(void *context, const char *node)
{
    struct delivery *d = context;
    return !d->draft && json_get(d->search.matches, node);
}

static void take_verdict(void *context, const struct results *results,
                         const struct node_verdict *own)
{
    struct delivery *d = context;
    if (d->host && strcmp(d->host, own->node->name) != 0)
        return;
    struct node_verdict among = d->peers ? peers_judge(d->peers, own) : (struct node_verdict){0};
    (d->search.wanted ? take_part : take_node)(d, results, d->peers ? &among : own);
    peers_release(&among);
}

static void fill_from_delivery(FILE *out, const void *delivery)
{
    const struct delivery *d = delivery;
    if (!d->certificate) {
        draft_write(out, d->draft);
        return;
    }
    struct document document = certificate_take_document(d->certificate);
    d->format->lay_out(out, &document);
    document_free(&document);
}

static enum status check_request(const struct report_request *request,
                                 const struct stream_input *input, struct err *e)
{
    if (request->brief && request->part)
        return err_set(e, ST_INPUT, "--brief is of a node or a cluster, and --part of one part");
    if (request->brief && !find_format(request->format)->lay_out)
        return err_set(e, ST_INPUT, "--brief: expected the format md, html or table, not %s",
                       request->format);
    for (size_t i = 0; (request->brief || request->host) && i < input->count; i++)
        if (!import_is_repeatable(input->paths[i]) &&
            (!strcmp(input->paths[i], "-") || !access(input->paths[i], F_OK)))
            return err_set(e, ST_INPUT, "%s: %s needs files, not a pipe: save the results first",
                           input->paths[i], request->brief ? "--brief" : "--host");
    return ST_OK;
}

static void read_and_write(struct delivery *d, const struct report_request *request,
                           struct certificate_basis *basis, enum grade *grade, struct err *e)
{
    struct stream_sink sink = {.keep = keep_record,
                               .take_verdict = take_verdict,
                               .wants_again = request->part ? lacks_part : lacks_node,
                               .context = d,
                               .concurrent = true};
    if (request->brief) {
        basis->fleet = peers_fleet(d->peers);
        d->certificate = certificate_new(basis, d->format->form,
                                         d->host || basis->fleet->verdict.node_count == 1);
    } else if (!request->part) {
        d->draft = draft_new(d->format, SPOOL_IN_MEMORY);
    }
    if (stream_judge(basis->input, basis->judging, &sink, e) == ST_OK && request->part)
        part_report_search_end(&d->search, e);
    if (request->brief && !err_failed(e) &&
        strcmp(sha256_of_files(basis->input->paths, basis->input->count, e).text,
               basis->digest.text) != 0)
        err_set(e, ST_INPUT, "the results changed while they were read: let the run end first");
    if (err_failed(e))
        return;
    *grade = d->draft ? draft_grade(d->draft) : certificate_grade(d->certificate);
    if (!d->draft || draft_check(d->draft, e) == ST_OK)
        report_output(request->path, fill_from_delivery, d, e);
    if (d->draft)
        draft_check(d->draft, e);
}

enum status report_deliver(const struct report_request *request, const struct stream_input *input,
                           const struct judge_request *judging, enum grade *grade, struct err *e)
{
    struct delivery d = {.format = find_format(request->format),
                         .host = request->host,
                         .search.wanted = request->part};
    struct certificate_basis basis = {.input = input, .judging = judging};
    if (check_request(request, input, e) == ST_OK && request->brief)
        basis.digest = sha256_of_files(input->paths, input->count, e);
    if (!err_failed(e) && (request->brief || request->host))
        d.peers = peers_read(input, judging, e);
    if (d.peers && d.host)
        peers_require(d.peers, d.host, e);
    if (!err_failed(e))
        read_and_write(&d, request, &basis, grade, e);
    part_report_search_free(&d.search);
    certificate_free(d.certificate);
    draft_free(d.draft);
    peers_free(d.peers);
    free(d.node);
    return e->status;
}
