/* A node's rails against each other, and against those that were ordered. */
#pragma once

#include "judge/state.h"

/* The check that like nodes can settle: some GPUs have no rail, by design or not. */
#define RAILS_UNEVEN "inventory/uneven_rails"

/* The shipped limits warn of any port. This raises a rail's miss by what the other rails show. It
 * follows `entry_assess`. */
void rails_regrade(struct judge_state *t);

/* `rails`, `rail_gbps` and `link_layer` of `expect`, and counters that are stuck. It follows
 * `figures_report`. */
void rails_judge(struct judge_state *t);
