/* The child's side. It talks over PROCESS_CHANNEL_FD, one JSON object a line:
 *
 *   supervisor                                          worker
 *   {inventory: {backend, passive, links}}         ->
 *                                                  <-   {reply: what inventory_take gave}
 *   {bench, options, part, parts, chosen,
 *    device, together, is_rank}                    ->
 *                                                  <-   {record: ...}
 *                                                  <-   {progress: share, text}
 *                                                  <-   {checkpoint: [records]}
 *                                                  <-   {barrier: true, or an object}
 *   {others: [objects]} when all have reached it   ->
 *                                                  <-   {reply: {status, reason, libraries}}
 *
 * `libraries` says that the job loaded some, whose memory only the worker's exit gives back. The
 * worker exits when the channel closes. */
#pragma once

#include <pthread.h>
#include <stdio.h>

#include "base/json.h"

struct worker_channel {
    FILE *requests;
    int replies;
    pthread_mutex_t lock;
};

/* The loop of every kind of worker. It opens `channel` on two descriptors, which may be the same,
 * and answers each request with what `serve` gives away, until there are no more. */
void worker_loop(struct worker_channel *channel, int requests, int replies,
                 json_object *(*serve)(void *state, json_object *request), void *state);

/* From any thread. */
void worker_progress(struct worker_channel *channel, double share, const char *text);

/* {status, reason}, for `serve` to add to. */
json_object *worker_reply(enum status status, const char *reason);

/* The worker of benchmarks and inventories. Returns the exit status. */
int worker_serve(void);
