/* A node's verdict with what its peers add to it, as `assay cluster` gives it. A report on one node
 * of a cluster would otherwise pass a node that the cluster failed as an outlier. */
#pragma once

#include "fleet/fleet.h"
#include "judge/stream.h"

struct peers;

/* Reads the whole input, which must be files that can be read again. NULL on failure. */
struct peers *peers_read(const struct stream_input *input, const struct judge_request *request,
                         struct err *e);
void peers_free(struct peers *peers); /* accepts NULL */

const struct fleet *peers_fleet(const struct peers *peers);

/* ST_INPUT, naming some that there are, unless the node is among them. */
enum status peers_require(const struct peers *peers, const char *node, struct err *e);

/* The result borrows from both, but for its three arrays, which peers_release frees. */
struct node_verdict peers_judge(const struct peers *peers, const struct node_verdict *own);
void peers_release(struct node_verdict *node);
