/* The CUDA back end: GPUs, their memory and their queues. */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/units.h"
#include "catalog/gpus.h"
#include "device/cuda/objects.h"
#include "device/topology.h"

static int attribute(CUdevice handle, CUdevice_attribute which)
{
    int value = 0;
    return cu.device_attribute(&value, which, handle) == CUDA_SUCCESS ? value : 0;
}

static int capability(CUdevice handle)
{
    return 10 * attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
           attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

/* As NVML spells it. */
static void format_uuid(const CUuuid *uuid, char *out)
{
    out += sprintf(out, "GPU");
    for (int i = 0; i < 16; i++)
        out += sprintf(out, "%s%02x", i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-" : "",
                       (unsigned char)uuid->bytes[i]);
}

static bool describe(int ordinal, CUdevice *handle, struct device_info *out, struct err *e)
{
    *out = (struct device_info){.backend = "cuda", .is_gpu = true, .ordinal = ordinal};
    CUuuid uuid;
    size_t memory;
    if (!cuda_ok(cu.device_get(handle, ordinal), "finding a GPU", e) ||
        !cuda_ok(cu.device_name(out->name, sizeof(out->name), *handle), "reading its name", e) ||
        !cuda_ok(cu.device_uuid(&uuid, *handle), "reading its UUID", e) ||
        !cuda_ok(cu.device_memory(&memory, *handle), "reading its memory size", e))
        return false;
    CUdevice h = *handle;
    format_uuid(&uuid, out->uuid);
    snprintf(out->arch, sizeof(out->arch), "sm_%d", capability(h));
    snprintf(out->pci, sizeof(out->pci), "%04x:%02x:%02x.0",
             attribute(h, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID) & 0xfffff,
             attribute(h, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID) & 0xff,
             attribute(h, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID) & 0x1f);
    out->numa = topology_numa_of_pci(out->pci);
    out->units = attribute(h, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    out->lanes = attribute(h, CU_DEVICE_ATTRIBUTE_WARP_SIZE);
    out->shared_bytes = attribute(h, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    out->memory_bytes = memory;
    out->cache_bytes = attribute(h, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
    out->clock_hz = attribute(h, CU_DEVICE_ATTRIBUTE_CLOCK_RATE) * 1e3;
    /* Two transfers a clock. */
    out->memory_peak_bps = 2 * 1e3 * attribute(h, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                           attribute(h, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
    out->timer_hz = 1e9;
    return true;
}

static int count_devices(struct err *e)
{
    bool any;
    int count = 0;
    if (cuda_driver_load(&any, e) == ST_OK && any)
        cuda_ok(cu.device_count(&count), "counting GPUs", e);
    return count;
}

static enum status cuda_list(struct device_info **out, size_t *count, struct err *e)
{
    int total = count_devices(e);
    if (err_failed(e))
        return e->status;
    *out = xcalloc((size_t)total, sizeof(**out));
    *count = 0;
    for (int i = 0; i < total; i++) {
        /* One GPU that does not answer must not hide the others; the inventory will miss it. */
        CUdevice handle;
        *count += describe(i, &handle, &(*out)[*count], &(struct err){0});
    }
    return ST_OK;
}

static void cuda_versions(json_object *out)
{
    int version = cuda_driver_version();
    if (version)
        json_set_format(out, "cuda", "%d.%d", version / 1000, version % 1000 / 10);
    json_set_format(out, "kernels", "CUDA %d.%d", CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10);
}

static struct device *open_context(const struct part *part, struct err *e)
{
    struct cuda_device *d = xcalloc(1, sizeof(*d));
    bool found = false;
    for (int i = 0, total = count_devices(e); i < total && !found; i++)
        found = describe(i, &d->handle, &d->base.info, &(struct err){0}) && part->uuid &&
                strcmp(d->base.info.uuid, part->uuid) == 0;
    if (!found)
        err_set(e, ST_UNAVAILABLE, "CUDA does not list %s", part->name);
    if (!found || !cuda_ok(cu.context_retain(&d->context, d->handle), "making a context", e)) {
        free(d);
        return NULL;
    }
    d->base.dtypes = catalog_dtypes(d->base.info.arch);
    d->registers_in_place =
        attribute(d->handle, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM);
    pthread_mutex_init(&d->lock, NULL);
    return &d->base;
}

static struct device *cuda_open(const struct part *part, struct err *e)
{
    pthread_t loader;
    bool loading = code_blas_is_expected() && cuda_blas_begin_loading(&loader);
    struct device *device = open_context(part, e);
    if (loading)
        pthread_join(loader, NULL);
    return device;
}

static void enter(struct device *device)
{
    cuda_enter(device);
}

static void cuda_close(struct device *device)
{
    struct cuda_device *d = cuda_enter(device);
    cuda_blas_close(d);
    cuda_unload_modules(d);
    cu.context_release(d->handle);
    pthread_mutex_destroy(&d->lock);
    free(d);
}

static void cuda_drain(struct device *device)
{
    cuda_enter(device);
    cu.context_wait();
}

static void cuda_enable_peer(struct device *device, struct device *other, struct err *e)
{
    const struct cuda_device *d = cuda_enter(device), *peer = (struct cuda_device *)other;
    int possible = 0;
    if (other->backend == device->backend && peer->handle == d->handle)
        return;
    if (other->backend == device->backend &&
        !cuda_ok(cu.can_access_peer(&possible, d->handle, peer->handle), "asking for peers", e))
        return;
    if (!possible) {
        err_set(e, ST_UNAVAILABLE, "the GPU at %s cannot address the memory of %s",
                device->info.pci, *other->info.pci ? other->info.pci : other->info.name);
        return;
    }
    CUresult result = cu.enable_peer(peer->context, 0);
    if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
        cuda_ok(result, "enabling peer access", e);
}

/* NVIDIA GPUs have one coherence mode, so the fine-grained kinds of memory are the plain ones. */
enum origin { FROM_DEVICE, FROM_DRIVER_PINNED, FROM_SYSTEM, FROM_SYSTEM_REGISTERED };

struct cuda_buffer {
    struct buffer base;
    enum origin origin;
    size_t bytes;
};

static void destroy_buffer(struct resource *self)
{
    struct cuda_buffer *buffer = (struct cuda_buffer *)self;
    void *address = buffer->base.address;
    cuda_enter(self->device);
    if (buffer->origin == FROM_DEVICE)
        cu.free((CUdeviceptr)address);
    if (buffer->origin == FROM_DRIVER_PINNED)
        cu.host_free(address);
    if (buffer->origin == FROM_SYSTEM_REGISTERED)
        cu.host_unregister(address);
    if (buffer->origin == FROM_SYSTEM || buffer->origin == FROM_SYSTEM_REGISTERED)
        topology_free(address, buffer->bytes);
    free(buffer);
}

static uint64_t cuda_free_bytes(struct device *device, struct err *e)
{
    size_t available = 0, total;
    cuda_enter(device);
    cuda_ok(cu.memory_info(&available, &total), "reading the free memory", e);
    return available;
}

static int cuda_export_dmabuf(struct device *device, void *address, size_t bytes, bool by_pcie,
                              uint64_t *offset, struct err *e)
{
    int descriptor = -1;
    *offset = 0;
    cuda_enter(device);
    /* Flag 1, of CUDA 12.8, maps it on PCIe. A platform that has no other way may refuse the flag.
     */
    CUresult result = CUDA_ERROR_NOT_SUPPORTED;
    for (int flags = by_pcie; flags >= 0 && result != CUDA_SUCCESS; flags--)
        result = cu.export_range(&descriptor, (CUdeviceptr)address, bytes,
                                 CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, (unsigned)flags);
    return cuda_ok(result, "exporting a dma-buf", e) ? descriptor : -1;
}

/* Pinning our own pages puts them on the wanted node and in huge pages, which the driver's
 * allocator does not promise. Small buffers are quicker from the driver. */
static void *alloc_pinned(const struct cuda_device *d, int numa, size_t bytes, enum origin *origin,
                          struct err *e)
{
    void *address = NULL;
    if (d->registers_in_place && bytes >= MIB) {
        *origin = FROM_SYSTEM_REGISTERED;
        address = topology_alloc(numa, bytes, e);
        unsigned flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        if (!address || cuda_ok(cu.host_register(address, bytes, flags), "pinning memory", e))
            return address;
        topology_free(address, bytes);
        return NULL;
    }
    *origin = FROM_DRIVER_PINNED;
    cuda_ok(cu.host_alloc(&address, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
            "allocating pinned memory", e);
    return address;
}

static void *alloc_on_gpu(struct device *device, enum memory_kind kind, size_t bytes, struct err *e)
{
    CUdeviceptr address = 0;
    if (kind != MEMORY_MANAGED)
        cuda_ok(cu.alloc(&address, bytes), "allocating GPU memory", e);
    else if (bytes > cuda_free_bytes(device, e)) /* Oversubscribing can hang the whole GPU. */
        err_set(e, ST_NO_MEMORY, "allocating managed memory: more than the GPU has free");
    else
        cuda_ok(cu.alloc_managed(&address, bytes, CU_MEM_ATTACH_GLOBAL),
                "allocating managed memory", e);
    return (void *)address;
}

static struct buffer *cuda_alloc(struct device *device, enum memory_kind kind, int numa,
                                 size_t bytes, struct err *e)
{
    const struct cuda_device *d = cuda_enter(device);
    struct cuda_buffer made = {.base.resource.destroy = destroy_buffer, .bytes = bytes};
    bool on_host = kind == MEMORY_PINNED || kind == MEMORY_PINNED_FINE || kind == MEMORY_PAGEABLE;
    if (kind == MEMORY_DEVICE_UNCACHED) {
        err_set(e, ST_UNAVAILABLE, "NVIDIA GPUs have no uncached memory");
    } else if (on_host && bytes >= 64 * MIB && bytes > topology_free_bytes()) {
        err_set(e, ST_NO_MEMORY, "allocating host memory: more than is free");
    } else if (kind == MEMORY_PAGEABLE) {
        made.origin = FROM_SYSTEM;
        made.base.address = topology_alloc(numa, bytes, e);
    } else if (on_host) {
        made.base.address = alloc_pinned(d, numa, bytes, &made.origin, e);
    } else {
        made.base.address = alloc_on_gpu(device, kind, bytes, e);
    }
    if (err_prefix(e, "a buffer of %s", format_bytes(bytes).text) != ST_OK)
        return NULL;
    struct cuda_buffer *buffer = xcalloc(1, sizeof(*buffer));
    *buffer = made;
    return &buffer->base;
}

/* Queues, stamps and graphs. Most are defined in device/streams.h. */

#define VENDOR(name) cuda_##name
#define RUNTIME cu
#define NON_BLOCKING CU_STREAM_NON_BLOCKING
#define SEEN_BY_KERNELS CU_MEMHOSTALLOC_DEVICEMAP
#define RELAXED CU_STREAM_CAPTURE_MODE_RELAXED

typedef struct cuda_queue stream_queue;
typedef CUstream stream_handle;
typedef CUevent event_handle;
typedef CUgraph graph_handle;
typedef CUgraphExec exec_handle;

static CUresult create_event(CUevent *event)
{
    return cu.event_create(event, CU_EVENT_DEFAULT);
}

static CUresult instantiate(CUgraphExec *exec, CUgraph recorded)
{
    return cu.graph_instantiate(exec, recorded, 0);
}

#include "device/streams.h"

static bool cuda_idle(struct queue *queue, struct err *e)
{
    CUresult result = cu.stream_query(enter_stream(queue));
    return result != CUDA_ERROR_NOT_READY && cuda_ok(result, "waiting for the GPU", e);
}

static void cuda_copy(struct queue *queue, void *to, const void *from, size_t bytes, struct err *e)
{
    cuda_ok(cu.copy((CUdeviceptr)to, (CUdeviceptr)from, bytes, enter_stream(queue)), "copying", e);
}

static void cuda_set(struct queue *queue, void *to, uint8_t byte, size_t bytes, struct err *e)
{
    cuda_ok(cu.set((CUdeviceptr)to, byte, bytes, enter_stream(queue)), "filling memory", e);
}

const struct backend backend_cuda = {
    .name = "cuda",
    .list = cuda_list,
    .versions = cuda_versions,
    .open = cuda_open,
    .close = cuda_close,
    .drain = cuda_drain,
    .free_bytes = cuda_free_bytes,
    .alloc = cuda_alloc,
    .enable_peer = cuda_enable_peer,
    .queue_create = cuda_queue_create,
    .launch = cuda_launch,
    .copy = cuda_copy,
    .set = cuda_set,
    .wait = cuda_wait,
    .hold = cuda_hold,
    .release = cuda_release,
    .stamp_create = cuda_stamp_create,
    .stamp = cuda_stamp,
    .after = cuda_after,
    .elapsed_s = cuda_elapsed_s,
    .graph_begin = cuda_graph_begin,
    .graph_end = cuda_graph_end,
    .graph = cuda_graph,
    .gemm_plan = cuda_gemm_plan,
    .gemm = cuda_gemm,
    .has_kernel = cuda_has_kernel,
    .lacks_blas = cuda_lacks_blas,
    .map_tensor = cuda_map_tensor,
    .foreign_load = cuda_foreign_load,
    .foreign = cuda_foreign,
    .export_dmabuf = cuda_export_dmabuf,
    .export_alloc = cuda_export_alloc,
    .export_map = cuda_export_map,
    .idle = cuda_idle,
    .enter = enter,
    .stream = cuda_stream,
    .queue_create_default = cuda_queue_create_default,
};
