/* One call of kubectl, with the user's own credentials and the words of --launch-with. */
#pragma once

#include <stdatomic.h>

#include "cluster/launcher.h"

#define KUBECTL_WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

struct kubectl_call {
    const char *const *words;
    /* The rest is optional. */
    json_object *input;            /* for --filename=-; it is lent */
    json_object **answer;          /* of --output=json, for the caller to own */
    char **complaints;             /* all its standard error, for the caller to free */
    double more_s;                 /* that it may take, on top of two minutes */
    struct child_signals *signals; /* a second Ctrl-C gives it up */
    const atomic_bool *abandoned;  /* and so does this */
};

/* ST_SYSTEM, with kubectl's own words, unless it succeeds. */
enum status kubectl_run(const struct launcher *launcher, struct kubectl_call call, struct err *e);

/* Adds the nodes that a label selector matches. ST_INPUT if there are none. */
enum status kubectl_select_nodes(const struct launcher *launcher, const char *selector,
                                 struct hosts *hosts, struct err *e);
