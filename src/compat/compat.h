/* Front ends for older tools: their flags in, their layout out, and no measuring. One is a file in
 * tools/: NAME.c defines `const struct tool tool_NAME`, and the build lists it. */
#pragma once

#include "base/options.h"

/* Is told what may follow on a command line. */
struct tool_visitor {
    void (*word)(const char *word, void *state); /* may be NULL */
    void (*options)(const struct opt *table, void *state);
    void *state;
};

struct tool {
    const char *const *names; /* ends with NULL */
    const char *summary;
    int (*main)(const char *name, int argc, char **argv); /* returns the exit status */
    /* For completion, given the words after the tool's name; may be NULL. It runs nothing. */
    void (*visit)(int count, char **words, const struct tool_visitor *visitor);
};

extern const struct tool *const tools[]; /* ends with NULL */

const struct tool *tool_find(const char *name);
