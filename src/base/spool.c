#include "base/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio_ext.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/units.h"

struct spool {
    FILE *file;
    int descriptor; /* or -1 */
    uint64_t on_disk;
    char *tail; /* what follows that */
    size_t length, capacity, most;
    int failure; /* an errno */
};

const char *spool_folder(void)
{
    const char *chosen = getenv("TMPDIR");
    return chosen && *chosen ? chosen : access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

static int open_nameless(void)
{
    char *path = xformat("%s/assay-XXXXXX", spool_folder());
    int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor >= 0)
        unlink(path);
    free(path);
    return descriptor;
}

static void move_to_disk(struct spool *spool)
{
    if (spool->descriptor < 0 && !spool->failure && (spool->descriptor = open_nameless()) < 0)
        spool->failure = errno;
    for (size_t done = 0; done < spool->length && !spool->failure;) {
        ssize_t written = write(spool->descriptor, spool->tail + done, spool->length - done);
        if (written < 0)
            spool->failure = errno;
        else
            done += (size_t)written;
    }
    spool->on_disk += spool->length;
    spool->length = 0;
}

static ssize_t append(void *context, const char *bytes, size_t count)
{
    struct spool *spool = context;
    if (spool->length + count > spool->most)
        move_to_disk(spool);
    if (spool->length + count > spool->capacity) {
        spool->capacity = MAX(spool->length + count, MIN(2 * spool->capacity, spool->most));
        spool->tail = xrealloc(spool->tail, spool->capacity, 1);
    }
    memcpy(spool->tail + spool->length, bytes, count);
    spool->length += count;
    return (ssize_t)count;
}

struct spool *spool_new(size_t most_in_memory)
{
    struct spool *spool = xcalloc(1, sizeof *spool);
    *spool = (struct spool){.descriptor = -1, .most = most_in_memory};
    spool->file = fopencookie(spool, "w", (cookie_io_functions_t){.write = append});
    __fsetlocking(spool->file, FSETLOCKING_BYCALLER);
    return spool;
}

void spool_free(struct spool *spool)
{
    fclose(spool->file);
    if (spool->descriptor >= 0)
        close(spool->descriptor);
    free(spool->tail);
    free(spool);
}

FILE *spool_file(struct spool *spool)
{
    return spool->file;
}

uint64_t spool_size(struct spool *spool)
{
    return spool->on_disk + spool->length + __fpending(spool->file);
}

enum status spool_check(struct spool *spool, struct err *e)
{
    fflush(spool->file);
    if (!spool->failure)
        return ST_OK;
    return err_set(e, ST_SYSTEM, "cannot keep a temporary file in %s: %s; set TMPDIR",
                   spool_folder(), strerror(spool->failure));
}

struct reading {
    struct spool *spool;
    struct spool_extent rest;
};

static ssize_t read_some(void *context, char *bytes, size_t room)
{
    struct reading *reading = context;
    struct spool *spool = reading->spool;
    uint64_t at = reading->rest.start;
    ssize_t count = (ssize_t)MIN(room, reading->rest.end - at);
    if (spool->failure || count == 0)
        return 0;
    if (at >= spool->on_disk)
        memcpy(bytes, spool->tail + (at - spool->on_disk), (size_t)count);
    else
        count = pread(spool->descriptor, bytes, (size_t)count, (off_t)at);
    if (count <= 0) {
        spool->failure = count ? errno : EIO;
        return 0;
    }
    reading->rest.start += (uint64_t)count;
    return count;
}

static int end_reading(void *reading)
{
    free(reading);
    return 0;
}

FILE *spool_open(struct spool *spool, struct spool_extent extent)
{
    struct reading *reading = xcalloc(1, sizeof *reading);
    *reading = (struct reading){spool, extent};
    fflush(spool->file);
    return fopencookie(reading, "r",
                       (cookie_io_functions_t){.read = read_some, .close = end_reading});
}

void spool_copy(struct spool *spool, struct spool_extent extent, FILE *out)
{
    char block[64 * KIB];
    struct reading reading = {spool, extent};
    fflush(spool->file);
    for (ssize_t count; !ferror(out) && (count = read_some(&reading, block, sizeof block)) > 0;)
        fwrite(block, 1, (size_t)count, out);
}
