/* Digests of files, as sha256sum prints them. */
#pragma once

#include <stddef.h>

#include "base/error.h"

struct sha256 {
    char text[65];
};

/* Of one file, its digest. Of several, that of their digests, sorted and each on a line, so that
 * neither their names nor their order matter. ST_INPUT if one cannot be read. */
struct sha256 sha256_of_files(char *const *paths, size_t count, struct err *e);
