#include "base/library.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"

#define OPEN_FLAGS (RTLD_NOW | RTLD_LOCAL)

static const char *given_folders;
static _Atomic int opened;

void library_look_in(const char *folders)
{
    given_folders = folders;
}

/* The path of the first that lies in a folder which the user named, for the caller to free. */
static char *find_in_folders(const char *const *sonames)
{
    const char *folders = given_folders ? given_folders : text_or(getenv("ASSAY_LIB_DIR"), "");
    for (folders += strspn(folders, ":"); *folders; folders += strspn(folders, ":")) {
        int length = (int)strcspn(folders, ":");
        for (const char *const *name = sonames; *name; name++) {
            char *path = xformat("%.*s/%s", length, folders, *name);
            if (!strchr(*name, '/') && access(path, F_OK) == 0)
                return path;
            free(path);
        }
        folders += length;
    }
    return NULL;
}

/* With RTLD_NOLOAD, glibc still searches, and reports an error only if it finds no file. */
bool library_exists(const char *const *sonames)
{
    char *path = find_in_folders(sonames);
    bool found = path;
    free(path);
    for (; *sonames && !found; sonames++) {
        dlerror();
        found = dlopen(*sonames, OPEN_FLAGS | RTLD_NOLOAD) || !dlerror();
    }
    return found;
}

/* A library that the user points at is used or refused: it never gives way to another copy. */
static void *open_first(const char *const *sonames, struct err *e)
{
    void *library;
    char *path = find_in_folders(sonames);
    if (path) {
        if (!(library = dlopen(path, OPEN_FLAGS)))
            err_set(e, ST_UNAVAILABLE, "%s", dlerror());
        free(path);
        return library;
    }

    struct err first = {0};
    for (const char *const *name = sonames; *name; name++) {
        if ((library = dlopen(*name, OPEN_FLAGS)))
            return library;
        err_set(&first, ST_UNAVAILABLE, "%s", dlerror());
    }
    err_set(e, ST_UNAVAILABLE, "%s", first.text);
    return NULL;
}

void *library_open(const char *const *sonames, struct err *e)
{
    void *library = err_failed(e) ? NULL : open_first(sonames, e);
    opened += library != NULL;
    return library;
}

int library_count(void)
{
    return opened;
}

enum status library_resolve(void *library, const struct symbol *symbols, void *table, struct err *e)
{
    for (; !err_failed(e) && symbols->name; symbols++) {
        void *address = dlsym(library, symbols->name);
        if (!address && !symbols->optional)
            return err_set(e, ST_UNAVAILABLE, "the library is too old: %s", dlerror());
        memcpy((char *)table + symbols->offset, &address, sizeof(address));
    }
    return e->status;
}
