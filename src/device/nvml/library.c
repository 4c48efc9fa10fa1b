/* Loading NVML, finding its GPUs, and listening for their Xids. */
#include "device/nvml/library.h"

#include <pthread.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/library.h"
#include "device/nvml/status.h"

struct nvml_functions nvml;

static pthread_once_t load_once = PTHREAD_ONCE_INIT;
static struct err load_failure;

#define NV_SYMBOL(name, optional, parameters)                                                      \
    {"nvml" #name, offsetof(struct nvml_functions, name), optional},

static void load(void)
{
    static const char *const sonames[] = {"libnvidia-ml.so.1", NULL};
    static const struct symbol symbols[] = {
        NV_FUNCTIONS(NV_SYMBOL) NV_SYMBOL(ErrorString, false, ()){0},
    };
    void *library = library_open(sonames, &load_failure);
    if (!library || library_resolve(library, symbols, &nvml, &load_failure) != ST_OK)
        return;
    nv_status status = nvml.Init_v2();
    if (status != NV_SUCCESS)
        err_set(&load_failure, ST_UNAVAILABLE, "NVML does not start: %s", nvml.ErrorString(status));
}

static enum status start(struct err *e)
{
    pthread_once(&load_once, load);
    return err_failed(&load_failure) ? err_set(e, ST_UNAVAILABLE, "%s", load_failure.text) : ST_OK;
}

static nv_status read_text(nv_status (*get)(nv_device, char *, unsigned), nv_device gpu, char *out,
                           unsigned size)
{
    nv_status status = get(gpu, out, size);
    out[status == NV_SUCCESS ? size - 1 : 0] = '\0';
    return status;
}

static nv_status identify(unsigned index, struct gpu_identity *out)
{
    nv_device gpu;
    nv_pci pci;
    nv_status status = nvml.DeviceGetHandleByIndex_v2(index, &gpu);
    if (status == NV_SUCCESS)
        status = nvml.DeviceGetPciInfo_v3(gpu, &pci);
    if (status != NV_SUCCESS)
        return status;
    nvml_pci_address(&pci, out->pci);
    snprintf(out->pci_id, sizeof(out->pci_id), "%04x:%04x", pci.id & 0xffff, pci.id >> 16);
    read_text(nvml.DeviceGetName, gpu, out->model, sizeof(out->model));
    read_text(nvml.DeviceGetSerial, gpu, out->serial, sizeof(out->serial));
    read_text(nvml.DeviceGetVbiosVersion, gpu, out->firmware, sizeof(out->firmware));
    read_text(nvml.DeviceGetInforomImageVersion, gpu, out->inforom, sizeof(out->inforom));
    read_text(nvml.DeviceGetBoardPartNumber, gpu, out->board, sizeof(out->board));
    unsigned slot;
    if (NVML_TRY(DeviceGetModuleId, gpu, &slot) == NV_SUCCESS)
        out->slot = (int)slot;
    nv_fabric fabric = {.version = NV_VERSION(nv_fabric, 2)};
    if (NVML_TRY(DeviceGetGpuFabricInfoV, gpu, &fabric) == NV_SUCCESS)
        nvml_fabric_identity(&fabric, out);
    return read_text(nvml.DeviceGetUUID, gpu, out->uuid, sizeof(out->uuid));
}

static enum status list(struct gpu_identity **out, size_t *count, struct err *e)
{
    *out = NULL;
    *count = 0;
    if (start(e) != ST_OK)
        return ST_UNAVAILABLE;
    unsigned listed;
    nv_status status = nvml.DeviceGetCount_v2(&listed);
    if (status != NV_SUCCESS)
        return err_set(e, ST_UNAVAILABLE, "NVML cannot count GPUs: %s", nvml.ErrorString(status));
    for (unsigned index = 0; index < listed; index++) {
        struct gpu_identity gpu = {.slot = -1};
        status = identify(index, &gpu);
        /* The count includes GPUs that a cgroup keeps from this process. */
        if (status == NV_ERROR_NO_PERMISSION)
            continue;
        if (status != NV_SUCCESS)
            gpu.lost = nvml.ErrorString(status);
        *APPEND(*out, *count) = gpu;
    }
    return ST_OK;
}

static void versions(json_object *out)
{
    struct err e = {0};
    char text[80];
    if (start(&e) != ST_OK)
        return;
    if (nvml.SystemGetDriverVersion(text, sizeof(text)) == NV_SUCCESS)
        json_set_text(out, "driver", text);
    if (nvml.SystemGetNVMLVersion(text, sizeof(text)) == NV_SUCCESS)
        json_set_text(out, "nvml", text);
}

/* By address, because a search by UUID visits the other GPUs and fails if any of them is lost. */
static void *find(const char *pci, struct err *e)
{
    if (start(e) != ST_OK)
        return NULL;
    nv_device gpu;
    nv_status status = nvml.DeviceGetHandleByPciBusId_v2(pci, &gpu);
    if (status == NV_SUCCESS)
        return gpu;
    err_set(e, nvml_is_lost(status) ? ST_DEVICE : ST_UNAVAILABLE, "NVML cannot open %s: %s", pci,
            nvml.ErrorString(status));
    return NULL;
}

static void *watch_open(void *gpu, struct err *e)
{
    nv_event_set set;
    nv_status status = nvml.EventSetCreate(&set);
    if (status == NV_SUCCESS) {
        status = nvml.DeviceRegisterEvents(gpu, NV_EVENT_XID, set);
        if (status == NV_SUCCESS)
            return set;
        nvml.EventSetFree(set);
    }
    err_set(e, ST_UNAVAILABLE, "NVML gives no Xid events: %s", nvml.ErrorString(status));
    return NULL;
}

static int watch_next(void *watch)
{
    nv_event event;
    return nvml.EventSetWait_v2(watch, &event, 0) == NV_SUCCESS ? (int)event.data : -1;
}

static void watch_close(void *watch)
{
    nvml.EventSetFree(watch);
}

const struct management management_nvml = {
    .link_kind = "nvlink",
    .cold_below_c = NVML_COLD_BELOW_C,
    .list = list,
    .versions = versions,
    .find = find,
    .read = nvml_read,
    .throttle_times = nvml_throttle_times,
    .process_ids = nvml_process_ids,
    .links = nvml_links,
    .c2c_links = nvml_c2c_links,
    .watch_open = watch_open,
    .watch_next = watch_next,
    .watch_close = watch_close,
};
