/* The command with which the site's engine starts one agent on one host. Every agent has a launch
 * of its own: a launcher ends a whole step when one rank dies, and would pass a step's output
 * through the very nodes and links that are under test. */
#pragma once

#include "base/child.h"
#include "cluster/hosts.h"
#include "cluster/order.h"

enum launcher_kind {
    LAUNCHER_AUTO,
    LAUNCHER_SLURM,
    LAUNCHER_MPI,
    LAUNCHER_PDSH,
    LAUNCHER_SSH,
    LAUNCHER_KUBERNETES
};
extern const char *const launcher_names[];
extern const char *const launcher_names_without_pods[];

#define LAUNCHER_CONTAINER "assay" /* of a pod, in which agents run */

struct launcher {
    enum launcher_kind kind; /* never auto */
    char *program;           /* Assay, as the nodes know it */
    char **words;            /* the launcher's program, and the site's arguments */
    size_t word_count;
    char *command; /* as it was given, less what may be a secret; NULL if none was */
    char **moved;  /* the variables whose values went from there into our environment */
    size_t moved_count;
    size_t most;     /* launches that it can hold at once; 0 if there is no such limit */
    const char *run; /* begins the names of its pods; borrowed */
};

struct launcher_command {
    char **argv;
    size_t count;        /* with the NULL at its end */
    char *private_order; /* wire.h; NULL if there is none */
    bool by_variable;    /* it also goes in WIRE_PRIVATE_VARIABLE, for want of standard input */
    bool holds_input;    /* open, for its end to tell the agent that the launcher has gone */
};

/* `command` and `program` may be NULL. Always close it. For Slurm it also takes the variables
 * that shape a job's tasks out of this process's environment. */
enum status launcher_open(enum launcher_kind kind, const char *command, const char *program,
                          struct launcher *out, struct err *e);
void launcher_close(struct launcher *launcher);

/* Adds --NAME=VALUE to its words, unless the value is NULL. */
void launcher_add_option(struct launcher *launcher, const char *name, const char *value);

char *launcher_pod_name(const struct launcher *launcher, const char *host); /* for free() */

/* ST_INPUT unless its program is installed. */
enum status launcher_require(const struct launcher *launcher, struct err *e);

/* With no launcher the agent runs on this machine. The order's `secret`,
 * and the variables that may hold one, stay out of the arguments. */
struct launcher_command launcher_command(const struct launcher *launcher,
                                         const struct hosts_entry *host, const struct order *order);
void launcher_command_free(struct launcher_command *command);

/* child_start, with both streams. */
enum status launcher_start(const struct launcher_command *command, struct child *out,
                           struct err *e);
