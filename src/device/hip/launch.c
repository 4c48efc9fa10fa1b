/* Loading the embedded kernels at their first use, and launching them. */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/embedded.h"
#include "device/hip/objects.h"

static void *known(const struct hip_code *codes, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(codes[i].name, name) == 0)
            return codes[i].handle;
    return NULL;
}

static void *find_module(struct hip_device *d, const char *family, struct err *e)
{
    void *module = known(d->modules, d->module_count, family);
    if (module)
        return module;
    char name[80];
    snprintf(name, sizeof(name), "hip/%s/%s", d->base.info.arch, family);
    const struct embedded *image = embedded_find(name);
    if (!image)
        err_set(
            e, ST_UNAVAILABLE,
            "this Assay was built without them; gfx90a and gfx942 need clang-19, gfx950 clang-22");
    else if (hip_ok(hip.module_load(&module, image->start), "loading GPU code", e))
        *APPEND(d->modules, d->module_count) = (struct hip_code){xstrdup(family), module};
    return err_prefix(e, "the %s kernels for %s", family, d->base.info.arch) ? NULL : module;
}

/* An entry's name starts with its family's, so no two families share one. */
static void *find_function(struct hip_device *d, const struct launch *launch, struct err *e)
{
    void *function = known(d->functions, d->function_count, launch->entry);
    void *module = function ? NULL : find_module(d, launch->family, e);
    if (module && hip_ok(hip.module_function(&function, module, launch->entry), launch->entry, e))
        *APPEND(d->functions, d->function_count) =
            (struct hip_code){xstrdup(launch->entry), function};
    return function;
}

void hip_launch(struct queue *queue, const struct launch *launch, struct err *e)
{
    struct hip_device *d = hip_enter(queue->resource.device);
    pthread_mutex_lock(&d->lock);
    void *function = find_function(d, launch, e);
    pthread_mutex_unlock(&d->lock);
    if ((uint64_t)launch->blocks * launch->threads > UINT32_MAX)
        err_set(e, ST_UNAVAILABLE, "%s: an AMD GPU runs fewer than 2^32 threads in one launch",
                launch->entry);
    if (err_failed(e))
        return;

    void *parameters[] = {(void *)launch->args};
    hip_ok(hip.launch(function, launch->blocks, 1, 1, launch->threads, 1, 1,
                      (unsigned)launch->shared_bytes, ((struct hip_queue *)queue)->stream,
                      parameters, NULL),
           launch->entry, e);
}

void hip_unload_modules(struct hip_device *d)
{
    for (size_t i = 0; i < d->function_count; i++)
        free(d->functions[i].name);
    for (size_t i = 0; i < d->module_count; i++) {
        hip.module_unload(d->modules[i].handle);
        free(d->modules[i].name);
    }
    free(d->functions);
    free(d->modules);
}
