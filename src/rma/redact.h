/* Takes the environment, and all that names another node, out of what leaves the site. */
#pragma once

#include <stdio.h>

#include "base/map.h"

/* Start from zero. */
struct redact {
    struct map words; /* in lower case; each leads to the number in its stand-in, "other-3" */
    size_t count;
};

/* Another node's name, which is also looked for without its domain, or a part's serial or UUID. */
void redact_add(struct redact *redact, const char *word, const char *own_node);
void redact_free(struct redact *redact);

/* A copy for the caller to own. */
json_object *redact_record(const struct redact *redact, json_object *record);
char *redact_text(const struct redact *redact, const char *text);

/* Copies a log, line by line. */
void redact_log(const struct redact *redact, FILE *in, FILE *out);
