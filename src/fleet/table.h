/* The figures of many nodes, gathered from a stream. Each node is judged by its own limits as its
 * records go by, and only its findings, its parts and eight bytes a figure are kept. */
#pragma once

#include "judge/stream.h"

struct fleet_table;

/* `with_noise` keeps the scatter of each figure too. NULL on failure. */
struct fleet_table *fleet_table_take(const struct stream_input *input,
                                     const struct judge_request *request, bool with_noise,
                                     struct err *e);

/* The hosts that should have sent results; the names are borrowed. Letter case does not count, and
 * "n01" stands for "n01.example.com" or the reverse. ST_INPUT where that could mean two hosts. */
enum status fleet_table_expect(struct fleet_table *table, const char *const *names, size_t count,
                               struct err *e);

/* The nodes and parts by the findings that they have, worst first. fleet_judge ends with it. */
struct fleet;
void fleet_table_rank(struct fleet_table *table, struct fleet *fleet);

/* A figure's params, without versions and seeds; NULL if it has none. The caller owns it. */
json_object *fleet_method_of(const struct metric *m);

void fleet_table_free(struct fleet_table *table);
