#include "rma/bug_report.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/child.h"
#include "base/gzip.h"
#include "base/text.h"
#include "base/units.h"

#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define GRACE_S 2

/* The folder on our PATH that holds the program, for the caller to free; or NULL. */
static char *folder_of(const char *program)
{
    char *folders = xstrdup(text_or(getenv("PATH"), SYSTEM_PATH)), *rest = folders, *found = NULL;
    for (char *folder; !found && (folder = strsep(&rest, ":"));) {
        char *path = xformat("%s/%s", folder, program);
        found = *folder == '/' && process_is_installed(path) ? xstrdup(folder) : NULL;
        free(path);
    }
    free(folders);
    return found;
}

static void run_script(const char *const *argv, int output, double timeout_s, struct err *e)
{
    struct child_signals signals;
    struct child child, *children[] = {&child};
    if (child_signals_open(&signals, e) != ST_OK)
        return;
    struct process_request request = {.argv = argv, .output = output, .errors = output};
    if (child_start(&child, request, e) == ST_OK)
        child_allow(&child, timeout_s);
    while (!child_is_over(&child)) {
        child_poll(children, 1, &signals, 0.1);
        bool interrupted = child_signals_read(&signals);
        if (child.stage != CHILD_AT_WORK || child_is_over(&child) ||
            !(interrupted || child.left_s <= 0))
            continue;
        if (interrupted)
            err_set(e, ST_SYSTEM, "was interrupted");
        else
            err_set(e, ST_TIMEOUT, "did not end within %s", format_seconds(timeout_s).text);
        child_stop(&child, SIGTERM, GRACE_S, GRACE_S);
    }
    if (child.process.exit_code != 0)
        err_set(e, ST_SYSTEM, "%s%s", process_ending(&child.process).text,
                geteuid() ? "; it needs root" : "");
    child_free(&child);
    child_signals_close(&signals);
}

static void copy_redacted(const struct redact *redact, FILE *in, const char *path, struct err *e)
{
    FILE *out = fopen(path, "we"), *unpacked = gzip_open(in, "its report", e);
    if (out)
        redact_log(redact, unpacked, out);
    if (!out || (ferror(out) | fclose(out)))
        err_set(e, ST_SYSTEM, "could not be stored: %m");
    fclose(unpacked);
}

enum status bug_report_take(const struct wear_bug_report *script, const struct redact *redact,
                            const char *scratch, const char *path, double timeout_s, struct err *e)
{
    char *folder = folder_of(script->program);
    if (!folder)
        return err_set(e, ST_UNAVAILABLE, "is not installed");
    char *search = xformat("PATH=%s:" SYSTEM_PATH, folder),
         *plain = xformat("%s/%s", scratch, script->file);
    /* NVIDIA's adds the ending itself, where it finds gzip. */
    char *packed = xformat("%s.gz", plain);
    const char *argv[] = {"env",           "-i",           "-C",         scratch, search,
                          script->program, script->output, script->file, NULL};
    int output = script->output ? 0 : open(plain, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    run_script(argv, MAX(output, 0), timeout_s, e);
    if (output > 0)
        close(output);
    FILE *in = fopen(access(packed, F_OK) == 0 ? packed : plain, "re");
    if (in) {
        copy_redacted(redact, in, path, e);
        fclose(in);
    } else {
        err_set(e, ST_SYSTEM, "wrote no report");
    }
    free(packed);
    free(plain);
    free(search);
    free(folder);
    return e->status;
}
