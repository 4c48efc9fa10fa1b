/* Bytes put aside for later. The last of them are in memory, and the rest in a nameless temporary
 * file under TMPDIR or /var/tmp. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

struct spool;

struct spool_extent {
    uint64_t start, end;
};

#define SPOOL_IN_MEMORY ((size_t)16 << 20)

/* TMPDIR, or else /var/tmp, since /tmp is often held in memory. */
const char *spool_folder(void);

struct spool *spool_new(size_t most_in_memory);
void spool_free(struct spool *spool);

/* Where to append. Much is never read back, so a failure waits for spool_check to report it. */
FILE *spool_file(struct spool *spool);
uint64_t spool_size(struct spool *spool);

/* ST_SYSTEM if anything was lost, in writing or in reading. */
enum status spool_check(struct spool *spool, struct err *e);

/* Gives the extent as a stream, which the caller closes. */
FILE *spool_open(struct spool *spool, struct spool_extent extent);
void spool_copy(struct spool *spool, struct spool_extent extent, FILE *out);
