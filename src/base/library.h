/* Vendor libraries, opened at run time so that one program serves nodes with and without them. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* Where to store a function's address in the caller's table. A list ends with a zeroed row. */
struct symbol {
    const char *name;
    size_t offset;
    bool optional; /* left NULL when absent */
};

/* Opens the first of `sonames` (which ends with NULL) that is found: in the folders of
 * library_look_in or else of ASSAY_LIB_DIR, then by the system's search, and never in the working
 * directory. A name with a slash is taken as a path. It stays open for good.
 * NULL and ST_UNAVAILABLE if there is none. */
void *library_open(const char *const *sonames, struct err *e);

/* How often library_open has succeeded. What a library loads for itself does not count. */
int library_count(void);

/* Whether library_open would find a file. It loads none. */
bool library_exists(const char *const *sonames);

/* For this process. `folders` is colon-separated or NULL, and is kept. */
void library_look_in(const char *folders);

/* ST_UNAVAILABLE names the first required symbol that is missing. */
enum status library_resolve(void *library, const struct symbol *symbols, void *table,
                            struct err *e);
