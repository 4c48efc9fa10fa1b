/* A run's pods on Kubernetes: one on each node, which holds all its GPUs and sleeps. Every launch
 * is a `kubectl exec` in one of them.
 *
 * They are bound to their nodes by name, so they reach a cordoned node and preempt nothing. All
 * belong to one Job that runs nothing, and whose deadline the head keeps moving. If the head dies,
 * the Job expires, and Kubernetes deletes it and the pods. */
#pragma once

#include "cluster/placement.h"

struct cluster_run;
struct pods;

/* Checks the options and the hosts, and makes nothing yet. Always call pods_free. */
enum status pods_open(struct cluster_run *c, struct err *e);

/* Waits until each pod runs or cannot. If none runs, and no node is to blame, the run stops. */
void pods_start(struct cluster_run *c);

/* This and the rest do nothing under another launcher. Asks again how the nodes and their pods are.
 */
void pods_look(struct cluster_run *c);

/* NULL if nothing is known to be in the way. */
const struct placement *pods_obstacle(const struct cluster_run *c, size_t host);

void pods_remove(struct cluster_run *c);
void pods_free(struct pods *pods);
