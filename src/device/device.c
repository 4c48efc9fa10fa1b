#include "device/device.h"

#include <assert.h>
#include <math.h>

#include "base/alloc.h"
#include "device/backend.h"

struct device *device_open(const struct part *part, struct err *e)
{
    if (err_failed(e))
        return NULL;
    if (!part->backend) {
        err_set(e, ST_UNAVAILABLE, "no back end drives %s", part->name);
        return NULL;
    }
    const struct backend *backend = backend_find(part->backend, e);
    struct device *device = backend ? backend->open(part, e) : NULL;
    if (!device)
        return NULL;
    device->backend = backend;
    pthread_mutex_init(&device->lock, NULL);
    return device;
}

void device_close(struct device *device)
{
    if (!device)
        return;
    device_release_to(device, 0);
    free(device->owned);
    pthread_mutex_destroy(&device->lock);
    device->backend->close(device);
}

const struct device_info *device_info(const struct device *device)
{
    return &device->info;
}

bool device_has_dtype(const struct device *device, enum dtype dtype)
{
    return device->dtypes >> dtype & 1;
}

/* `object` starts with a struct resource, or is NULL. */
static void *adopt(struct device *device, void *object)
{
    struct resource *resource = object;
    if (!resource)
        return NULL;
    resource->device = device;
    pthread_mutex_lock(&device->lock);
    *APPEND(device->owned, device->owned_count) = resource;
    pthread_mutex_unlock(&device->lock);
    return object;
}

size_t device_mark(struct device *device)
{
    pthread_mutex_lock(&device->lock);
    size_t mark = device->owned_count;
    pthread_mutex_unlock(&device->lock);
    return mark;
}

void device_release_to(struct device *device, size_t mark)
{
    if (device_mark(device) <= mark)
        return;
    device->backend->drain(device);
    pthread_mutex_lock(&device->lock);
    while (device->owned_count > mark) {
        struct resource *resource = device->owned[--device->owned_count];
        resource->destroy(resource);
    }
    pthread_mutex_unlock(&device->lock);
}

uint64_t device_free_bytes(struct device *device, struct err *e)
{
    return err_failed(e) ? 0 : device->backend->free_bytes(device, e);
}

void *device_alloc(struct device *device, enum memory_kind kind, size_t bytes, struct err *e)
{
    return err_failed(e) ? NULL : device_alloc_on(device, kind, device->info.numa, bytes, e);
}

void *device_alloc_on(struct device *device, enum memory_kind kind, int numa, size_t bytes,
                      struct err *e)
{
    if (err_failed(e))
        return NULL;
    struct buffer *buffer =
        adopt(device, device->backend->alloc(device, kind, numa, MAX(bytes, 1), e));
    return buffer ? buffer->address : NULL;
}

static bool can_export(const struct device *device, struct err *e)
{
    if (!err_failed(e) && !device->backend->export_alloc)
        err_set(e, ST_UNAVAILABLE, "the %s back end has no fabric handles", device->backend->name);
    return !err_failed(e);
}

void *export_alloc(struct device *device, size_t bytes, struct export_handle *out, struct err *e)
{
    *out = (struct export_handle){0};
    if (!can_export(device, e))
        return NULL;
    struct buffer *buffer = adopt(device, device->backend->export_alloc(device, bytes, out, e));
    return buffer ? buffer->address : NULL;
}

void *export_map(struct device *device, const struct export_handle *handle, struct err *e)
{
    if (!can_export(device, e))
        return NULL;
    struct buffer *buffer = adopt(device, device->backend->export_map(device, handle, e));
    return buffer ? buffer->address : NULL;
}

int device_export_dmabuf(struct device *device, void *address, size_t bytes, bool by_pcie,
                         uint64_t *offset, struct err *e)
{
    if (err_failed(e))
        return -1;
    if (device->backend->export_dmabuf)
        return device->backend->export_dmabuf(device, address, bytes, by_pcie, offset, e);
    err_set(e, ST_UNAVAILABLE, "the %s back end exports no dma-buf", device->backend->name);
    return -1;
}

void device_copy_by_engine(struct device *device, int engine, void *to, const void *from,
                           size_t bytes, struct err *e)
{
    if (!device->backend->copy_by_engine)
        err_set(e, ST_UNAVAILABLE, "the %s back end gives no choice of copy engines",
                device->backend->name);
    else if (!err_failed(e))
        device->backend->copy_by_engine(device, engine, to, from, bytes, e);
}

enum status device_enable_peer(struct device *device, struct device *peer, struct err *e)
{
    if (!err_failed(e) && device != peer)
        device->backend->enable_peer(device, peer, e);
    return e->status;
}

struct queue *queue_create(struct device *device, struct err *e)
{
    return err_failed(e) ? NULL : adopt(device, device->backend->queue_create(device, e));
}

struct device *queue_device(const struct queue *queue)
{
    return queue->resource.device;
}

static const struct backend *backend_of(const struct queue *queue)
{
    return queue->resource.device->backend;
}

void queue_launch(struct queue *queue, const struct launch *launch, struct err *e)
{
    if (!err_failed(e))
        backend_of(queue)->launch(queue, launch, e);
}

void queue_copy(struct queue *queue, void *to, const void *from, size_t bytes, struct err *e)
{
    if (!err_failed(e))
        backend_of(queue)->copy(queue, to, from, bytes, e);
}

void queue_set(struct queue *queue, void *to, uint8_t byte, size_t bytes, struct err *e)
{
    if (!err_failed(e))
        backend_of(queue)->set(queue, to, byte, bytes, e);
}

enum status queue_wait(struct queue *queue, struct err *e)
{
    if (!err_failed(e))
        backend_of(queue)->wait(queue, e);
    return e->status;
}

bool queue_idle(struct queue *queue, struct err *e)
{
    if (!err_failed(e) && backend_of(queue)->idle)
        return backend_of(queue)->idle(queue, e);
    return queue_wait(queue, e) == ST_OK;
}

void device_enter(struct device *device)
{
    if (device->backend->enter)
        device->backend->enter(device);
}

void *queue_stream(struct queue *queue)
{
    return backend_of(queue)->stream ? backend_of(queue)->stream(queue) : NULL;
}

struct queue *queue_create_default(struct device *device, struct err *e)
{
    if (err_failed(e) || !device->backend->queue_create_default)
        return queue_create(device, e);
    return adopt(device, device->backend->queue_create_default(device, e));
}

struct queue *queue_create_on(struct device *device, const struct unit_mask *units, struct err *e)
{
    if (!device->backend->queue_create_on)
        err_set(e, ST_UNAVAILABLE, "the %s back end gives no choice of units",
                device->backend->name);
    else if (!err_failed(e))
        return adopt(device, device->backend->queue_create_on(device, units, e));
    return NULL;
}

enum status queue_read(struct queue *queue, void *to, const void *from, size_t bytes, struct err *e)
{
    queue_copy(queue, to, from, bytes, e);
    return queue_wait(queue, e);
}

void queue_hold(struct queue *queue, struct err *e)
{
    if (!err_failed(e))
        backend_of(queue)->hold(queue, e);
}

void queue_release(struct queue *queue)
{
    if (queue)
        backend_of(queue)->release(queue);
}

struct stamp *stamp_create(struct device *device, struct err *e)
{
    return err_failed(e) ? NULL : adopt(device, device->backend->stamp_create(device, e));
}

void queue_stamp(struct queue *queue, struct stamp *stamp, struct err *e)
{
    if (!err_failed(e))
        backend_of(queue)->stamp(queue, stamp, e);
}

void queue_after(struct queue *queue, struct stamp *stamp, struct err *e)
{
    if (!err_failed(e))
        backend_of(queue)->after(queue, stamp, e);
}

double stamp_elapsed_s(struct stamp *from, struct stamp *to, struct err *e)
{
    return err_failed(e) ? NAN : to->resource.device->backend->elapsed_s(from, to, e);
}

void graph_begin(struct queue *queue, struct err *e)
{
    if (!err_failed(e))
        backend_of(queue)->graph_begin(queue, e);
}

struct graph *graph_end(struct queue *queue, struct err *e)
{
    return err_failed(e) ? NULL
                         : adopt(queue_device(queue), backend_of(queue)->graph_end(queue, e));
}

void queue_graph(struct queue *queue, struct graph *graph, struct err *e)
{
    if (!err_failed(e))
        backend_of(queue)->graph(queue, graph, e);
}

struct gemm_plan *gemm_plan_create(struct device *device, const struct gemm_problem *problem,
                                   int most, struct err *e)
{
    if (err_failed(e))
        return NULL;
    if (!device_has_dtype(device, problem->dtype)) {
        err_set(e, ST_UNAVAILABLE, "%s has no %s", device->info.name, dtype_names[problem->dtype]);
        return NULL;
    }
    struct gemm_problem p = *problem;
    p.batch = MAX(p.batch, 1);
    p.lda = p.lda ? p.lda : p.a_transposed ? p.m : p.k;
    p.ldb = p.ldb ? p.ldb : p.b_transposed ? p.n : p.k;
    p.ldd = p.ldd ? p.ldd : p.m;
    p.ldc = p.ldc ? p.ldc : p.ldd;
    p.stride_c = problem->ldc ? p.stride_c : p.stride_d;
    assert(p.batch == 1 || p.epilogue <= GEMM_BIAS);
    p.fp32_product &= p.dtype == DTYPE_FP16 || p.dtype == DTYPE_BF16;
    return adopt(device, device->backend->gemm_plan(device, &p, most, e));
}

int gemm_plan_algorithms(const struct gemm_plan *plan)
{
    return plan->algorithms;
}

const char *gemm_plan_library(const struct gemm_plan *plan)
{
    return plan->library;
}

void queue_gemm_with(struct queue *queue, struct gemm_plan *plan, int algorithm,
                     const struct gemm_operands *operands, struct err *e)
{
    struct gemm_operands filled = *operands;
    filled.c = filled.c ? filled.c : filled.d;
    if (!err_failed(e))
        backend_of(queue)->gemm(queue, plan, algorithm, &filled, e);
}

void queue_gemm(struct queue *queue, struct gemm_plan *plan, int algorithm, const void *a,
                const void *b, void *d, struct err *e)
{
    struct gemm_operands operands = {.a = a, .b = b, .d = d, .alpha = 1};
    queue_gemm_with(queue, plan, algorithm, &operands, e);
}

bool code_has_kernel(struct device *device, const char *family, const char *entry)
{
    return device->backend->has_kernel && device->backend->has_kernel(device, family, entry);
}

const char *code_lacks_blas(const char *name)
{
    const struct backend *backend = backend_find(name, &(struct err){0});
    return backend && backend->lacks_blas ? backend->lacks_blas() : NULL;
}

static bool blas_is_expected;

void code_expect_blas(void)
{
    blas_is_expected = true;
}

bool code_blas_is_expected(void)
{
    return blas_is_expected;
}

void code_map_tensor(struct device *device, const struct code_tensor *tensor,
                     struct tensor_map *out, struct err *e)
{
    if (!err_failed(e))
        device->backend->map_tensor(device, tensor, out, e);
}

struct foreign_kernel *foreign_kernel_load(struct device *device, const void *image,
                                           const char *entry, unsigned threads, size_t shared_bytes,
                                           struct err *e)
{
    if (err_failed(e) || !device->backend->foreign_load) {
        err_set(e, ST_UNAVAILABLE, "the %s back end loads no binaries", device->backend->name);
        return NULL;
    }
    return adopt(device,
                 device->backend->foreign_load(device, image, entry, threads, shared_bytes, e));
}

void queue_foreign(struct queue *queue, struct foreign_kernel *kernel, const unsigned grid[3],
                   void **arguments, struct err *e)
{
    if (!err_failed(e))
        backend_of(queue)->foreign(queue, kernel, grid, arguments, e);
}
