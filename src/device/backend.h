/* What a back end provides. device.c is the only caller: it keeps the sticky errors and the list
 * of what to release, so an operation here is called only while all is well. Each object starts
 * with the common structure, and is released by its own `destroy`. */
#pragma once

#include <pthread.h>

#include "device/code.h"
#include "device/export.h"

struct backend;

struct resource {
    void (*destroy)(struct resource *self);
    struct device *device; /* set by device.c */
};

struct device {
    const struct backend *backend; /* set by device.c */
    struct device_info info;
    unsigned dtypes; /* a bit for each that the hardware has */
    pthread_mutex_t lock;
    struct resource **owned;
    size_t owned_count;
};

struct buffer {
    struct resource resource;
    void *address;
};
struct queue {
    struct resource resource;
};
struct stamp {
    struct resource resource;
};
struct graph {
    struct resource resource;
};
struct foreign_kernel {
    struct resource resource;
};
struct gemm_plan {
    struct resource resource;
    struct gemm_problem problem;
    int algorithms;
    char library[48];
};

/* alpha or beta, in the type that the vendors' libraries take it in for those operands. */
union gemm_scalar {
    double f64;
    float f32;
    int32_t i32;
};

static inline union gemm_scalar gemm_scalar(enum dtype dtype, double value)
{
    return dtype == DTYPE_FP64   ? (union gemm_scalar){.f64 = value}
           : dtype == DTYPE_INT8 ? (union gemm_scalar){.i32 = (int32_t)value}
                                 : (union gemm_scalar){.f32 = (float)value};
}

struct backend {
    const char *name;

    /* The devices that this process may use, found without making a context. The caller frees
     * *out. No device is ST_OK and a count of zero; a missing or old driver is ST_UNAVAILABLE. */
    enum status (*list)(struct device_info **out, size_t *count, struct err *e);
    /* Adds the versions of the driver and the like to a JSON object. Optional. */
    void (*versions)(json_object *out);

    /* A GPU is found by the part's `uuid` or `pci`, a host device by its `ordinal`. */
    struct device *(*open)(const struct part *part, struct err *e);
    void (*close)(struct device *device);
    void (*drain)(struct device *device); /* waits for all its queues, whatever their state */
    uint64_t (*free_bytes)(struct device *device, struct err *e);
    struct buffer *(*alloc)(struct device *device, enum memory_kind kind, int numa, size_t bytes,
                            struct err *e);
    void (*enable_peer)(struct device *device, struct device *peer, struct err *e);

    struct queue *(*queue_create)(struct device *device, struct err *e);
    void (*launch)(struct queue *queue, const struct launch *launch, struct err *e);
    void (*copy)(struct queue *queue, void *to, const void *from, size_t bytes, struct err *e);
    void (*set)(struct queue *queue, void *to, uint8_t byte, size_t bytes, struct err *e);
    void (*wait)(struct queue *queue, struct err *e);
    void (*hold)(struct queue *queue, struct err *e);
    void (*release)(struct queue *queue);

    struct stamp *(*stamp_create)(struct device *device, struct err *e);
    void (*stamp)(struct queue *queue, struct stamp *stamp, struct err *e);
    void (*after)(struct queue *queue, struct stamp *stamp, struct err *e);
    double (*elapsed_s)(struct stamp *from, struct stamp *to, struct err *e);

    void (*graph_begin)(struct queue *queue, struct err *e);
    struct graph *(*graph_end)(struct queue *queue, struct err *e);
    void (*graph)(struct queue *queue, struct graph *graph, struct err *e);

    /* The problem's row lengths and batch are filled in, and so is the address of C. */
    struct gemm_plan *(*gemm_plan)(struct device *device, const struct gemm_problem *problem,
                                   int most, struct err *e);
    void (*gemm)(struct queue *queue, struct gemm_plan *plan, int algorithm,
                 const struct gemm_operands *operands, struct err *e);

    /* Optional: a back end whose queues finish each piece at once needs none of them. */
    bool (*idle)(struct queue *queue, struct err *e);
    void (*enter)(struct device *device);
    void *(*stream)(struct queue *queue);
    struct queue *(*queue_create_default)(struct device *device, struct err *e);
    struct foreign_kernel *(*foreign_load)(struct device *device, const void *image,
                                           const char *entry, unsigned threads, size_t shared_bytes,
                                           struct err *e);
    void (*foreign)(struct queue *queue, struct foreign_kernel *kernel, const unsigned grid[3],
                    void **arguments, struct err *e);
    int (*export_dmabuf)(struct device *device, void *address, size_t bytes, bool by_pcie,
                         uint64_t *offset, struct err *e);
    struct queue *(*queue_create_on)(struct device *device, const struct unit_mask *units,
                                     struct err *e);
    void (*copy_by_engine)(struct device *device, int engine, void *to, const void *from,
                           size_t bytes, struct err *e);
    bool (*has_kernel)(struct device *device, const char *family, const char *entry);
    const char *(*lacks_blas)(void);
    void (*map_tensor)(struct device *device, const struct code_tensor *tensor,
                       struct tensor_map *out, struct err *e);
    struct buffer *(*export_alloc)(struct device *device, size_t bytes, struct export_handle *out,
                                   struct err *e);
    struct buffer *(*export_map)(struct device *device, const struct export_handle *handle,
                                 struct err *e);
};

extern const struct backend backend_host, backend_cuda, backend_hip;

/* NULL and ST_UNAVAILABLE if this build lacks it. It is alone in backends.c so that the tests can
 * wrap it at link time. */
const struct backend *backend_find(const char *name, struct err *e);
