/* The good, the bad and the undecided hosts of a verdict, and the lines that would take the bad
 * ones out of service. */
#pragma once

#include <stdio.h>

#include "judge/judge.h"

enum host_lists_scheduler { HOST_LISTS_SLURM, HOST_LISTS_KUBERNETES };
extern const char *const host_lists_schedulers[]; /* ends with NULL */

struct host_lists_request {
    const char *const *names;
    const struct node_verdict *const *nodes; /* beside the names; NULL for no verdict */
    size_t count;
    bool strict;
    enum host_lists_scheduler scheduler;
};

/* Adds the arrays `good`, `bad`, `undecided` and `drain` to the object `lists`. */
void host_lists_sort(const struct host_lists_request *request, json_object *lists);

/* "Hosts: 3 good, 1 bad, 0 undecided." The caller frees it. */
char *host_lists_count(json_object *lists);

/* As good-hosts.txt and so on, in a folder that exists. */
enum status host_lists_write(const char *folder, json_object *lists, struct err *e);
bool host_lists_is_file(const char *name);

/* Prints nothing if no host is bad. */
void host_lists_print_drain(FILE *out, json_object *lists);
