/* A verdict, rendered. */
#pragma once

#include <stdio.h>

#include "judge/stream.h"
#include "report/document.h"

/* The values of --format; ends with NULL. The first is "table", for a terminal. */
extern const char *const report_formats[];

/* `format` is one of report_formats. "table" has colour where `out` is a terminal and NO_COLOR is
 * unset. ST_SYSTEM if writing fails. */
enum status report_write(FILE *out, const char *format, const struct results *results,
                         const struct verdict *verdict, struct err *e);

/* Writes aside and renames, so that a reader of `path` never sees half a report. */
enum status report_write_file(const char *path, const char *format, const struct results *results,
                              const struct verdict *verdict, struct err *e);

/* Writes the report files that stand beside results.jsonl in a run's folder. */
enum status report_write_folder(const char *folder, const struct results *results,
                                const struct verdict *verdict, struct err *e);

struct report_request {
    const char *format;
    const char *path; /* NULL for standard output */
    const char *part; /* narrows the report to one part; or NULL */
    const char *host; /* or to one node; likewise */
    bool brief;       /* the certificate, in a format for people */
};

/* Judges the input node by node, and writes nothing unless all of it could be read. `grade` gets
 * the verdict of what was reported, and is left alone if the part or the host is unknown, which is
 * ST_INPUT. A certificate, and a report on one host, hold each node to its peers too, as a cluster
 * run does. They read the input twice, and so refuse a pipe. */
enum status report_deliver(const struct report_request *request, const struct stream_input *input,
                           const struct judge_request *judging, enum grade *grade, struct err *e);

/* The same care for any content. */
typedef void report_filler(FILE *out, const void *context);
enum status report_fill_stream(FILE *out, report_filler *fill, const void *context, struct err *e);
enum status report_replace_file(const char *path, report_filler *fill, const void *context,
                                struct err *e);
/* One of those two: NULL and "-" stand for standard output. */
enum status report_output(const char *path, report_filler *fill, const void *context,
                          struct err *e);

/* Something else that is reported, such as a fleet. Its document serves for table, md and html. */
struct report_kind {
    struct document (*compose)(const void *subject, struct document_form form);
    struct {
        const char *format;
        report_filler *write;
    } writers[4];
};

/* As report_output and report_write_folder. */
enum status report_put(const char *path, const char *format, const struct report_kind *kind,
                       const void *subject, struct err *e);
enum status report_put_folder(const char *folder, const struct report_kind *kind,
                              const void *subject, struct err *e);

/* The one of `choices` that the ending of `path` (which may be NULL) stands for. */
const char *report_format_for(const char *path, const char *const *choices, const char *fallback);
