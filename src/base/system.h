/* Reading /sys, /proc and /dev. */
#pragma once

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct path {
    char text[PATH_MAX];
};

/* An absolute path of the machine under test. ASSAY_HOST_ROOT, where set, is put before it: a
 * container that has the host's /sys and /proc mounted elsewhere names that folder. */
struct path system_path(const char *format, ...) PRINTF_LIKE(1);

/* What results call this machine: ASSAY_NODE_NAME, for a container that has a host name of its
 * own, or else the host name. */
struct system_name {
    char text[256];
};
struct system_name system_node_name(void);

/* A short file's text without trailing white space. False, with errno set, if unreadable. */
bool system_read_text(const char *path, char *out, size_t size);

/* A file that holds one decimal or 0x number, perhaps followed by a unit. */
bool system_read_integer(const char *path, int64_t *out);

/* The value on the first line that starts with `key`, in a file of "key: value" or key="value"
 * lines; NULL if there is none. The path goes through system_path. The caller frees the result. */
char *system_find_value(const char *path, const char *key);
