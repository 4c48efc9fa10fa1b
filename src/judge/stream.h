/* Judges any number of nodes, holding the records of only a few at a time.
 *
 * A node's records may lie anywhere. It is judged as soon as another node's begin, and again if
 * more of it turns up, or if one of its parts was in another node too. For that its first file is
 * read again; what came from a pipe, or came later, waits in a spool. */
#pragma once

#include "import/superbench.h"
#include "judge/judge.h"

/* Each call of judge() prepares the limits anew, so it is given several nodes at a time. */
enum { STREAM_BATCH_RECORDS = 8000 };

struct stream_input {
    char **paths; /* of files in any format that import_file reads */
    size_t count;
    const char *node; /* for a log that names none; or NULL */
};

/* All borrow what they are given, and are called on the caller's thread, unless `concurrent`. */
struct stream_sink {
    /* Whether the judge is to have this record, which may be trimmed. It is `fresh` when it is read
     * for the first time. Of records that name no node, only the form is checked. */
    bool (*keep)(void *context, json_object *record, bool fresh);
    /* Replaces any earlier verdict on the node. `results` holds its records, among others'. */
    void (*take_verdict)(void *context, const struct results *results,
                         const struct node_verdict *node);
    /* Optional. Asked once all verdicts are final: whether to be given this one once more. */
    bool (*wants_again)(void *context, const char *node);
    superbench_row_taker *take_row; /* optional: SuperBench's rows then bypass the judge */
    void *context;
    /* take_verdict runs on another thread: never twice at once, but while `keep` runs. */
    bool concurrent;
    /* Each run is judged by itself, as a node whose name is "NODE RUN". */
    bool by_run;
};

enum status stream_judge(const struct stream_input *input, const struct judge_request *request,
                         const struct stream_sink *sink, struct err *e);
