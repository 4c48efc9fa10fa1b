#include "record/kept.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <zlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/map.h"
#include "base/text.h"

/* assay-check-TIME-STATE-SALT.jsonl.gz, where STATE begins with "fail-" or "other-". */
#define PREFIX "assay-check-"
#define PATTERN PREFIX "+([0-9])T+([0-9]).[0-9][0-9][0-9]Z-@(fail|other)-*([a-p])-*([a-p]).jsonl.gz"
#define TIME_FORMAT "%Y%m%dT%H%M%S"

enum { HOUR_S = 3600, DAY_S = 24 * HOUR_S, WEEK_S = 7 * DAY_S };

/* Why a check is kept. Those of less worth go first. */
enum worth { SPARE, RECENT, CHANGE, DAILY, WEEKLY, FAILURE, NEWEST, WORTHS };

struct kept_file {
    char *name;
    char state[32];
    time_t time;
    uint64_t bytes;
    enum worth worth;
};

struct kept_files {
    struct kept_file *items; /* oldest first */
    size_t count;
};

bool kept_is_check(const char *path)
{
    return fnmatch(PATTERN, basename(path), FNM_EXTMATCH) == 0;
}

/* Also removes what a check that was killed left half written. */
static struct kept_files list_files(int folder)
{
    struct kept_files files = {0};
    struct dirent **entries = NULL;
    int count = scandirat(folder, ".", &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        struct stat about;
        struct tm parts = {0};
        bool ours = kept_is_check(name + (*name == '.')) &&
                    fstatat(folder, name, &about, AT_SYMLINK_NOFOLLOW) == 0 &&
                    S_ISREG(about.st_mode);
        if (ours && *name == '.' && (double)about.st_mtime < clock_unix_s() - HOUR_S)
            unlinkat(folder, name, 0);
        if (ours && *name != '.' && strptime(name + strlen(PREFIX), TIME_FORMAT, &parts)) {
            struct kept_file *file = APPEND(files.items, files.count);
            *file = (struct kept_file){
                .name = xstrdup(name), .time = timegm(&parts), .bytes = (uint64_t)about.st_size};
            const char *state = strchr(name, 'Z') + 2;
            snprintf(file->state, sizeof file->state, "%.*s", (int)(strrchr(name, '-') - state),
                     state);
        }
        free(entries[i]);
    }
    free(entries);
    return files;
}

static bool is_failure(const char *state)
{
    return state && *state == 'f';
}

static bool starts_period(const struct kept_files *files, size_t i, time_t period_s)
{
    return !i || files->items[i].time / period_s != files->items[i - 1].time / period_s;
}

/* The first and the last check of each failure are kept, and of the recovery that follows it. */
static void weigh_failures(struct kept_files *files)
{
    struct map first = {0}, last = {0};
    for (int pass = 0; pass < 2; pass++) {
        const char *before = NULL;
        for (size_t i = 0; i < files->count; i++) {
            struct kept_file *file = &files->items[i];
            if (i && strcmp(file->state, file[-1].state) != 0)
                before = file[-1].state;
            struct map_key key = KEY(file->state, is_failure(file->state) ? NULL : before);
            if (!is_failure(file->state) && !is_failure(before))
                continue;
            if (!pass)
                map_set(&last, key, i);
            else if (map_get_or_set(&first, key, i) == i ||
                     (is_failure(file->state) && map_get(&last, key) == i))
                file->worth = FAILURE;
        }
    }
    map_free(&first);
    map_free(&last);
}

static void weigh(struct kept_files *files, const char *own, time_t now)
{
    for (size_t i = 0; i < files->count; i++) {
        struct kept_file *file = &files->items[i];
        bool change = (i && strcmp(file->state, file[-1].state) != 0) ||
                      (i + 1 < files->count && strcmp(file->state, file[1].state) != 0);
        time_t age = now - file->time;
        bool recent = age < HOUR_S || (age < 2 * DAY_S && starts_period(files, i, HOUR_S));
        file->worth = starts_period(files, i, WEEK_S)  ? WEEKLY
                      : starts_period(files, i, DAY_S) ? DAILY
                      : change                         ? CHANGE
                      : recent                         ? RECENT
                                                       : SPARE;
    }
    weigh_failures(files);
    for (size_t i = 0; i < files->count; i++)
        if (i + 1 == files->count || !strcmp(files->items[i].name, own))
            files->items[i].worth = NEWEST;
}

/* Weeks and failures may each fill half of the folder, so that neither pushes the other out. */
static enum worth next_to_go(const uint64_t *bytes, uint64_t most_bytes)
{
    uint64_t total = 0;
    for (enum worth worth = SPARE; worth < WORTHS; worth++)
        total += bytes[worth];
    for (enum worth worth = SPARE; worth < WEEKLY; worth++)
        if (bytes[worth] && (worth == SPARE || total > most_bytes))
            return worth;
    if (total <= most_bytes || total == bytes[NEWEST])
        return NEWEST;
    return bytes[FAILURE] > bytes[WEEKLY] ? FAILURE : WEEKLY;
}

static void thin(int folder, const char *own, time_t now, uint64_t most_bytes, struct err *e)
{
    struct kept_files files = list_files(folder);
    weigh(&files, own, now);
    uint64_t bytes[WORTHS] = {0};
    size_t next[WORTHS] = {0};
    for (size_t i = 0; i < files.count; i++)
        bytes[files.items[i].worth] += files.items[i].bytes;
    for (enum worth worth; (worth = next_to_go(bytes, most_bytes)) != NEWEST;) {
        while (files.items[next[worth]].worth != worth)
            next[worth]++;
        const struct kept_file *file = &files.items[next[worth]++];
        bytes[worth] -= file->bytes;
        if (unlinkat(folder, file->name, 0) != 0 && errno != ENOENT)
            err_set(e, ST_SYSTEM, "cannot remove %s: %m", file->name);
    }
    for (size_t i = 0; i < files.count; i++)
        free(files.items[i].name);
    free(files.items);
}

/* Under a hidden name until it is whole, so that neither a reader nor a power cut finds half. */
static void write_check(int folder, const char *name, json_object *records, struct err *e)
{
    char *aside = xformat(".%s", name);
    int file = openat(folder, aside, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    gzFile out = file < 0 ? NULL : gzdopen(dup(file), "w");
    bool whole = out != NULL;
    json_array_foreach (record, records)
        whole = whole && gzputs(out, json_line(record)) > 0 && gzputc(out, '\n') > 0;
    whole = out && gzclose(out) == Z_OK && whole && (fdatasync(file) == 0 || errno == EINVAL);
    if (!whole || renameat(folder, aside, folder, name) != 0)
        err_set(e, ST_SYSTEM, "%m");
    if (file >= 0) {
        close(file);
        unlinkat(folder, aside, 0);
    }
    free(aside);
}

static char *node_folder(const char *folder, const char *node)
{
    char *path = xformat("%s/%s", folder, node), *name = path + strlen(folder) + 1;
    for (char *at = name; *at; at++)
        if (*at == '/' || (*at == '.' && at == name))
            *at = '_';
    return path;
}

enum status kept_store(const char *folder, uint64_t most_bytes, const struct kept_check *check,
                       struct err *e)
{
    json_object *header = json_at(check->records, 0);
    double start_s = json_get_number(header, "time");
    time_t now = (time_t)start_s;
    char stamp[32];
    strftime(stamp, sizeof stamp, TIME_FORMAT, gmtime_r(&now, &(struct tm){0}));
    char *name = xformat(PREFIX "%s.%03dZ-%s-%s-%.8s.jsonl.gz", stamp,
                         (int)(1000 * fmod(start_s, 1)), check->failed ? "fail" : "other",
                         key_of_json(check->state).text, key_of_json(json_get(header, "run")).text);
    char *path = node_folder(folder, text_or(json_get_text(header, "node"), "localhost"));
    struct err own = {0};
    int opened = file_make_folders(path) ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (opened < 0) {
        err_set(&own, ST_SYSTEM, "%m");
    } else {
        write_check(opened, name, check->records, &own);
        thin(opened, name, now, most_bytes, &own);
        close(opened);
    }
    if (err_failed(&own))
        err_set(e, own.status, "cannot keep the check in %s: %s", path, own.text);
    free(path);
    free(name);
    return own.status;
}
