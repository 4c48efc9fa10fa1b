/* A year's runs of one node are too many to judge at once. Each is judged by itself. Of those that
 * tested the same parts in the same way with the same result, only the first and the last bear on
 * the node's verdict, and these are read again and judged together. */
#include <string.h>

#include "base/alloc.h"
#include "record/reader.h"
#include "trend/state.h"

struct reading_of_runs {
    struct trend_state *t;
    bool chosen; /* all runs are in, and those that decide are coming again */
};

static bool keep_record(void *context, json_object *record, bool fresh)
{
    (void)context;
    (void)fresh;
    const char *type = json_get_text(record, "type");
    return type && results_know_type(type);
}

static struct trend_run *find_run(struct trend_state *t, const struct node *alone)
{
    size_t at = map_get_or_set(&t->run_index, KEY(alone->name), t->run_count);
    if (at < t->run_count)
        return &t->runs[at];
    const char *id = fleet_table_intern(t->table, alone->runs->id);
    const char *name = fleet_table_intern_owned(
        t->table, xformat("%.*s", (int)(strlen(alone->name) - strlen(id) - 1), alone->name));
    size_t node = map_get_or_set(&t->node_index, KEY(name), t->node_count);
    if (node == t->node_count)
        APPEND(t->nodes, t->node_count)->name = name;
    *APPEND(t->nodes[node].runs, t->nodes[node].run_count) = at;
    *APPEND(t->runs, t->run_count) = (struct trend_run){.node = node, .id = id};
    return &t->runs[at];
}

static void put_aside(struct trend_state *t, struct trend_run *run, json_object *records,
                      const char *alias)
{
    run->records.start = spool_size(t->spool);
    json_array_foreach (record, records) {
        if (!same_text(json_get_text(record, "node"), alias))
            continue;
        json_object *copy = json_object_new_object();
        json_merge(copy, record);
        json_set(copy, "node", json_object_new_string(t->nodes[run->node].name));
        fprintf(spool_file(t->spool), "%s\n", json_line(copy));
        json_object_put(copy);
    }
    run->records.end = spool_size(t->spool);
}

static void take_run(void *context, const struct results *results, const struct node_verdict *alone)
{
    struct reading_of_runs *r = context;
    struct trend_run *run = find_run(r->t, alone->node);
    if (r->chosen)
        put_aside(r->t, run, results->records, alone->node->name);
    else
        run_gather(r->t, run, alone);
}

static int oldest_first(const void *left, const void *right, void *runs)
{
    size_t one = *(const size_t *)left, other = *(const size_t *)right;
    const struct trend_run *a = (struct trend_run *)runs + one,
                           *b = (struct trend_run *)runs + other;
    if (a->dated != b->dated)
        return a->dated ? -1 : 1;
    if (a->dated && a->time != b->time)
        return a->time < b->time ? -1 : 1;
    return (one > other) - (one < other);
}

/* As the judge does, it dates the runs of one boot by the clock of the last of them. */
static void order_runs(struct trend_state *t, struct trend_node *node)
{
    struct map last = {0};
    for (int pass = 0; pass < 2; pass++)
        for (size_t i = 0; i < node->run_count; i++) {
            struct trend_run *run = &t->runs[node->runs[i]];
            if (!run->dated || !run->boot || !(run->uptime_s >= 0 && run->uptime_s < 1e10))
                continue;
            const struct trend_run *by =
                &t->runs[map_get_or_set(&last, KEY(run->boot), node->runs[i])];
            if (run->uptime_s > by->uptime_s)
                map_set(&last, KEY(run->boot), node->runs[i]);
            if (pass && run->uptime_s < by->uptime_s)
                run->time = by->time - (by->uptime_s - run->uptime_s);
        }
    map_free(&last);
    qsort_r(node->runs, node->run_count, sizeof *node->runs, oldest_first, t->runs);
}

static void choose_runs(struct trend_state *t, const struct trend_node *node)
{
    struct map first = {0}, last = {0};
    const char *inventory = NULL;
    size_t changes = 0;
    for (size_t i = 0; i < node->run_count; i++) {
        size_t at = node->runs[i];
        struct trend_run *run = &t->runs[at];
        run->decides = true;
        if (!run->dated)
            continue;
        changes += run->inventory && run->inventory != inventory;
        inventory = run->inventory ? run->inventory : inventory;
        struct map_key_field stretch = key_of_number(changes);
        struct map_key key = KEY(stretch.text, run->outcome);
        size_t before = map_get(&last, key);
        if (map_get_or_set(&first, key, at) != before && before != MAP_NONE)
            t->runs[before].decides = false;
        map_set(&last, key, at);
    }
    map_free(&first);
    map_free(&last);
}

static bool decides(void *context, const char *alias)
{
    struct reading_of_runs *r = context;
    struct trend_state *t = r->t;
    for (size_t i = 0; !r->chosen && i < t->node_count; i++) {
        order_runs(t, &t->nodes[i]);
        choose_runs(t, &t->nodes[i]);
    }
    r->chosen = true;
    size_t at = map_get(&t->run_index, KEY(alias));
    return at != MAP_NONE && t->runs[at].decides;
}

static enum status add_record(void *results, json_object *record, struct err *e)
{
    return results_add(results, record, e);
}

static void judge_together(struct trend_state *t, const struct trend_node *node,
                           const struct judge_request *request, struct err *e)
{
    struct results results = {0};
    for (size_t i = 0; i < node->run_count && spool_check(t->spool, e) == ST_OK; i++) {
        const struct trend_run *run = &t->runs[node->runs[i]];
        if (!run->decides)
            continue;
        FILE *in = spool_open(t->spool, run->records);
        records_read(in, node->name, add_record, &results, e);
        fclose(in);
    }
    struct verdict verdict;
    if (spool_check(t->spool, e) == ST_OK && !err_failed(e) &&
        judge(&results, request, &verdict, e) == ST_OK) {
        struct node_verdict findings = verdict.nodes[0];
        findings.figure_count = 0;
        fleet_node_take_verdict(t->table, &findings);
        verdict_free(&verdict);
    }
    results_free(&results);
}

static void judge_nodes(struct trend_state *t, struct err *e)
{
    struct judge_request request = t->request->judging;
    request.history = history_new();
    for (size_t i = 0; i < t->node_count && !err_failed(e); i++)
        judge_together(t, &t->nodes[i], &request, e);
    history_close(request.history);
    for (size_t i = 0; i < t->node_count && !err_failed(e); i++)
        if (history_concerns(request.history, t->nodes[i].name))
            judge_together(t, &t->nodes[i], &request, e);
    history_free(request.history);
}

/* From the runs' readings to the series' samples. Of two in one run, the later counts. */
static void fill_series(struct trend_state *t)
{
    t->order = xcalloc(t->run_count, sizeof *t->order);
    for (size_t i = 0; i < t->run_count; i++) {
        t->order[i] = i;
        for (size_t k = 0; k < t->runs[i].reading_count; k++)
            t->series[t->runs[i].readings[k].series].count++;
    }
    qsort_r(t->order, t->run_count, sizeof *t->order, oldest_first, t->runs);
    for (size_t i = 0; i < t->series_count; i++) {
        t->series[i].samples = xcalloc(t->series[i].count, sizeof *t->series[i].samples);
        t->series[i].count = 0;
    }
    for (size_t i = 0; i < t->run_count; i++) {
        struct trend_run *run = &t->runs[t->order[i]];
        for (size_t k = 0; k < run->reading_count; k++) {
            struct trend_series *series = &t->series[run->readings[k].series];
            series->count -= series->count && series->samples[series->count - 1].run == t->order[i];
            series->samples[series->count++] =
                (struct trend_sample){(uint32_t)t->order[i], run->readings[k].value};
        }
        free(run->readings);
        run->readings = NULL;
    }
}

enum status runs_read(struct trend_state *t, const struct stream_input *input, struct err *e)
{
    struct stream_sink sink = {.keep = keep_record,
                               .take_verdict = take_run,
                               .wants_again = decides,
                               .context = &(struct reading_of_runs){.t = t},
                               .concurrent = true,
                               .by_run = true};
    if (stream_judge(input, &t->request->judging, &sink, e) == ST_OK && !t->run_count)
        err_set(e, ST_INPUT, "there is no node in these results");
    if (err_failed(e))
        return e->status;
    judge_nodes(t, e);
    fill_series(t);
    return e->status;
}
