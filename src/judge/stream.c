#include "judge/stream.h"

#include <malloc.h>
#include <pthread.h>
#include <string.h>

#include "base/alloc.h"
#include "base/map.h"
#include "base/spool.h"
#include "import/import.h"
#include "judge/history.h"

/* Reading, judging and writing a report each take about as long, so while one batch is read, one
 * thread judges the last and another delivers the one before. They touch nothing of the stream but
 * its request and its sink. */
struct batch {
    const struct judge_request *request;
    const struct stream_sink *sink;
    struct results results;
    struct verdict verdict;
    struct err e;
    pthread_t thread;
    bool threaded;
};

/* Where a node's records are. They come in stretches, between those of other nodes. All are
 * spooled but the first, if its file can be read again. */
struct location {
    char *node;
    size_t stretches, file, unspooled;
    struct spool_extent *extents;
    size_t extent_count;
    bool wanted; /* by the pass in hand */
    size_t reread;
};

struct stream {
    const struct stream_input *input;
    const struct stream_sink *sink;
    struct judge_request request;
    struct location *nodes;
    size_t node_count;
    struct map by_name;
    struct spool *spool;

    size_t file; /* being read */
    bool repeatable, rereading;
    struct location *current; /* of the last record in it; or NULL */

    struct results pending; /* whole stretches, not yet judged */
    size_t original;        /* the pending record that the next would be a copy of; or 0 */
    struct batch *with_judge, *with_sink;
    struct err judging; /* kept apart, as it is not about the line being read */
};

static void *judge_batch(void *context)
{
    struct batch *batch = context;
    judge(&batch->results, batch->request, &batch->verdict, &batch->e);
    return NULL;
}

static void *deliver_batch(void *context)
{
    const struct batch *batch = context;
    for (size_t i = 0; i < batch->verdict.node_count; i++)
        batch->sink->take_verdict(batch->sink->context, &batch->results, &batch->verdict.nodes[i]);
    return NULL;
}

static void batch_start(struct batch *batch, void *(*work)(void *), bool concurrent)
{
    batch->threaded = concurrent && pthread_create(&batch->thread, NULL, work, batch) == 0;
    if (!batch->threaded)
        work(batch);
}

static struct batch *batch_wait(struct batch *batch)
{
    if (batch && batch->threaded)
        pthread_join(batch->thread, NULL);
    return batch;
}

static void batch_free(struct batch *batch)
{
    if (!batch)
        return;
    verdict_free(&batch->verdict);
    results_free(&batch->results);
    free(batch);
}

/* Moves each batch one step on: from pending to the judge, from there to the sink, and then away.
 */
static void hand_over(struct stream *s)
{
    struct batch *judged = batch_wait(s->with_judge);
    s->with_judge = NULL;
    if (s->pending.records) {
        s->with_judge = xcalloc(1, sizeof *s->with_judge);
        *s->with_judge =
            (struct batch){.request = &s->request, .sink = s->sink, .results = s->pending};
        s->pending = (struct results){0};
        s->original = 0;
        batch_start(s->with_judge, judge_batch, true);
    }
    struct batch *delivered = batch_wait(s->with_sink);
    s->with_sink = NULL;
    if (judged) {
        if (err_failed(&judged->e))
            err_set(&s->judging, judged->e.status, "%s", judged->e.text);
        batch_start(judged, deliver_batch, s->sink->concurrent);
        if (judged->threaded)
            s->with_sink = judged;
        else
            batch_free(judged);
    }
    batch_free(delivered);
}

static void judge_if_many(struct stream *s)
{
    if (json_length(s->pending.records) >= STREAM_BATCH_RECORDS)
        hand_over(s);
}

static void end_pass(struct stream *s, struct err *e)
{
    if (err_failed(e))
        results_free(&s->pending);
    while (s->pending.records || s->with_judge || s->with_sink)
        hand_over(s);
    if (err_failed(&s->judging))
        err_set(e, s->judging.status, "%s", s->judging.text);
}

/* The position after an earlier copy of a run's header, or 0. Another tool's log has no time, and
 * two of its runs may look alike. */
static size_t find_original(const struct results *pending, json_object *header)
{
    const char *type = json_get_text(header, "type");
    if (!type || strcmp(type, "run") != 0 || !json_get(header, "time") || !pending->node_count)
        return 0;
    const struct node *node = &pending->nodes[pending->node_count - 1];
    for (const struct run *run = node->runs; run < node->runs + node->run_count; run++)
        if (json_object_equal(run->header, header))
            for (size_t at = 0; at < json_length(pending->records); at++)
                if (json_object_equal(json_at(pending->records, at), header))
                    return at + 1;
    return 0;
}

/* A run that comes twice counts once. Either copy may be cut short, so each record is compared. */
static enum status add_pending(struct stream *s, json_object *record, struct err *e)
{
    bool copy = s->original && json_object_equal(json_at(s->pending.records, s->original), record);
    s->original = copy ? s->original + 1 : find_original(&s->pending, record);
    if (!s->original)
        return results_add(&s->pending, record, e);
    json_object_put(record);
    return ST_OK;
}

static void put_aside(struct stream *s, struct location *at, json_object *record)
{
    uint64_t start = spool_size(s->spool);
    const char *line = json_line(record);
    fwrite(line, 1, strlen(line) + 1, spool_file(s->spool));
    if (!at->extent_count || at->extents[at->extent_count - 1].end != start)
        APPEND(at->extents, at->extent_count)->start = start;
    at->extents[at->extent_count - 1].end = spool_size(s->spool);
}

static enum status check_only(json_object *record, struct err *e)
{
    enum status status = results_check(record, e);
    json_object_put(record);
    return status;
}

static void begin_stretch(struct stream *s, const char *node)
{
    size_t at = map_get_or_set(&s->by_name, KEY(node), s->node_count);
    if (at == s->node_count)
        *APPEND(s->nodes, s->node_count) =
            (struct location){.node = xstrdup(node), .file = s->file};
    s->current = &s->nodes[at];
    s->current->stretches++;
    judge_if_many(s);
}

/* Gives the name under which the record is judged. */
static const char *name_node(const struct stream *s, json_object *record)
{
    const char *node = json_get_text(record, "node"), *run = json_get_text(record, "run");
    if (s->sink->by_run && node && run)
        json_set_format(record, "node", "%s %s", node, run);
    return json_get_text(record, "node");
}

static enum status take_fresh(void *context, json_object *record, struct err *e)
{
    struct stream *s = context;
    const char *node = name_node(s, record);
    if (!s->sink->keep(s->sink->context, record, true) || !node)
        return check_only(record, e);
    if (!s->current || strcmp(s->current->node, node) != 0)
        begin_stretch(s, node);
    bool first = s->current->stretches == 1;
    if (first && s->repeatable)
        s->current->unspooled++;
    else
        put_aside(s, s->current, record);
    /* A later stretch is checked now, while its file and line are known. */
    return first ? add_pending(s, record, e) : check_only(record, e);
}

static enum status pass_row(void *context, const struct superbench_row *row, struct err *e)
{
    const struct stream *s = context;
    return s->rereading ? ST_OK : s->sink->take_row(s->sink->context, row, e);
}

static void read_file(struct stream *s, size_t file, record_taker *take, struct err *e)
{
    s->file = file;
    s->current = NULL;
    s->repeatable = import_is_repeatable(s->input->paths[file]);
    struct import_request request = {.take_record = take,
                                     .take_row = s->sink->take_row ? pass_row : NULL,
                                     .context = s,
                                     .node = s->input->node,
                                     .one_of_many = s->input->count > 1};
    import_file(s->input->paths[file], &request, e);
}

/* Ends a node whose unspooled records are pending. */
static void add_spooled(struct stream *s, struct location *at, struct err *e)
{
    char *line = NULL;
    size_t capacity = 0;
    json_tokener *tokener = json_tokener_new_ex(4 * JSON_TOKENER_DEFAULT_DEPTH);
    for (size_t i = 0; i < at->extent_count && !err_failed(e); i++) {
        FILE *in = spool_open(s->spool, at->extents[i]);
        for (ssize_t length; !err_failed(e) && (length = getdelim(&line, &capacity, 0, in)) > 0;)
            if (spool_check(s->spool, e) == ST_OK)
                add_pending(s, json_tokener_parse_ex(tokener, line, (int)length), e);
        fclose(in);
        spool_check(s->spool, e);
    }
    json_tokener_free(tokener);
    free(line);
    at->wanted = false;
    if (!err_failed(e))
        judge_if_many(s);
}

static enum status take_again(void *context, json_object *record, struct err *e)
{
    struct stream *s = context;
    const char *node = name_node(s, record);
    if (node && (!s->current || strcmp(s->current->node, node) != 0)) {
        size_t found = map_get(&s->by_name, KEY(node));
        s->current = found == MAP_NONE ? NULL : &s->nodes[found];
    }
    struct location *at = node ? s->current : NULL;
    if (!at || !at->wanted || at->file != s->file ||
        !s->sink->keep(s->sink->context, record, false))
        json_object_put(record);
    else if (add_pending(s, record, e) == ST_OK && ++at->reread == at->unspooled)
        add_spooled(s, at, e);
    return e->status;
}

typedef bool node_test(const struct stream *s, const struct location *at);

static void judge_again(struct stream *s, node_test *is_wanted, struct err *e)
{
    if (err_failed(e))
        return;
    s->rereading = true;
    for (size_t i = 0; i < s->node_count; i++) {
        struct location *at = &s->nodes[i];
        at->wanted = is_wanted(s, at);
        at->reread = 0;
    }
    for (size_t i = 0; i < s->node_count && !err_failed(e); i++) {
        struct location *at = &s->nodes[i];
        if (at->wanted && at->unspooled)
            read_file(s, at->file, take_again, e);
        else if (at->wanted)
            add_spooled(s, at, e);
        if (at->wanted)
            err_set(e, ST_INPUT, "the results of %s changed while they were read", at->node);
    }
    end_pass(s, e);
}

static bool is_scattered(const struct stream *s, const struct location *at)
{
    (void)s;
    return at->stretches > 1;
}

static bool shares_a_part(const struct stream *s, const struct location *at)
{
    return history_concerns(s->request.history, at->node);
}

static bool is_asked_for(const struct stream *s, const struct location *at)
{
    return s->sink->wants_again && s->sink->wants_again(s->sink->context, at->node);
}

enum status stream_judge(const struct stream_input *input, const struct judge_request *request,
                         const struct stream_sink *sink, struct err *e)
{
    /* Freeing batches of records through glibc's fast bins costs a fifth of the whole time. */
    mallopt(M_MXFAST, 0);
    struct stream s = {
        .input = input, .sink = sink, .request = *request, .spool = spool_new(SPOOL_IN_MEMORY)};
    s.request.history = history_new();
    if (sink->by_run) /* Closed while it is empty, it joins no run to another. */
        history_close(s.request.history);
    for (size_t i = 0; i < input->count && !err_failed(e); i++)
        read_file(&s, i, take_fresh, e);
    end_pass(&s, e);
    judge_again(&s, is_scattered, e);
    if (!sink->by_run)
        history_close(s.request.history);
    judge_again(&s, shares_a_part, e);
    judge_again(&s, is_asked_for, e);

    for (size_t i = 0; i < s.node_count; i++) {
        free(s.nodes[i].node);
        free(s.nodes[i].extents);
    }
    free(s.nodes);
    map_free(&s.by_name);
    history_free(s.request.history);
    spool_free(s.spool);
    return e->status;
}
