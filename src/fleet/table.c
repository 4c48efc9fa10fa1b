#include "fleet/table.h"

#include <json-c/linkhash.h>
#include <string.h>

#include "base/alloc.h"
#include "fleet/state.h"

void fleet_table_free(struct fleet_table *table)
{
    if (!table)
        return;
    for (size_t i = 0; i < table->fleet_node_count; i++)
        fleet_node_free(table->hosts[i]);
    for (size_t i = 0; i < table->metric_key_count; i++)
        json_object_put(table->metric_keys[i].method);
    struct map *indexes[] = {&table->fleet_node_index, &table->metric_key_index,
                             &table->location_index, &table->slot_index};
    for (size_t i = 0; i < COUNT(indexes); i++)
        map_free(indexes[i]);
    void *arrays[] = {table->hosts, table->metric_keys, table->locations,
                      table->slots, table->row_guesses, table->figure_guesses};
    for (size_t i = 0; i < COUNT(arrays); i++)
        free(arrays[i]);
    if (table->texts)
        lh_table_free(table->texts);
    json_object_put(table->ports);
    free(table);
}

static bool keep_record(void *context, json_object *record, bool fresh)
{
    struct fleet_table *table = context;
    const char *node = json_get_text(record, "node"), *type = json_get_text(record, "type");
    if (!node || !type || !results_know_type(type))
        return false;
    /* The judge reads no sample, but a node of which nothing else is left must not drop out. */
    if (fresh && (!table->current || strcmp(table->current->node.name, node) != 0))
        table->current = fleet_table_member(table, node);
    if (!table->with_noise)
        json_object_object_del(record, "stats");
    return strcmp(type, "sample") != 0;
}

static void take_verdict(void *table, const struct results *results,
                         const struct node_verdict *node)
{
    (void)results;
    fleet_node_take_verdict(table, node);
}

struct fleet_table *fleet_table_take(const struct stream_input *input,
                                     const struct judge_request *request, bool with_noise,
                                     struct err *e)
{
    struct fleet_table *table = xcalloc(1, sizeof *table);
    table->request = request;
    table->with_noise = with_noise;
    /* Only the judge knows limits, and it reads records. Rows are many times faster. */
    bool needs_judge = request->limits || request->expect_gpus;
    struct stream_sink sink = {.keep = keep_record,
                               .take_verdict = take_verdict,
                               .take_row = needs_judge ? NULL : fleet_table_take_row,
                               .context = table};
    if (stream_judge(input, request, &sink, e) == ST_OK && rows_judge(table, e) == ST_OK &&
        table->fleet_node_count == 0)
        err_set(e, ST_INPUT, "there is no node in these results");
    if (!err_failed(e))
        return table;
    fleet_table_free(table);
    return NULL;
}
