/* What the files of the CUDA back end share. */
#pragma once

#include "device/backend.h"
#include "device/cuda/driver.h"

struct cuda_module {
    char *family;
    CUmodule module;
};

struct cuda_function {
    char *family, *entry;
    CUfunction function;
    size_t shared_bytes; /* the most that it has been allowed so far */
};

struct cuda_device {
    struct device base;
    CUdevice handle;
    CUcontext context;
    bool registers_in_place; /* registered host memory keeps its address on the GPU */

    pthread_mutex_t lock; /* for all below */
    struct cuda_module *modules;
    struct cuda_function *functions;
    size_t module_count, function_count;
    void *blas;
};

struct cuda_queue {
    struct queue base;
    CUstream stream;
    volatile uint32_t *released; /* pinned: the newest hold that the host has let go */
    uint32_t holds;
    CUdeviceptr workspace; /* for cuBLASLt */
};

/* Makes the device's context current on this thread. */
static inline struct cuda_device *cuda_enter(struct device *device)
{
    struct cuda_device *d = (struct cuda_device *)device;
    /* If this fails, so does the call that follows, and that one is reported. */
    cu.context_set(d->context);
    return d;
}

void cuda_launch(struct queue *queue, const struct launch *launch, struct err *e);
bool cuda_has_kernel(struct device *device, const char *family, const char *entry);
void cuda_map_tensor(struct device *device, const struct code_tensor *tensor,
                     struct tensor_map *out, struct err *e);
void cuda_unload_modules(struct cuda_device *device);
struct foreign_kernel *cuda_foreign_load(struct device *device, const void *image,
                                         const char *entry, unsigned threads, size_t shared_bytes,
                                         struct err *e);
void cuda_foreign(struct queue *queue, struct foreign_kernel *kernel, const unsigned grid[3],
                  void **arguments, struct err *e);

struct buffer *cuda_export_alloc(struct device *device, size_t bytes, struct export_handle *out,
                                 struct err *e);
struct buffer *cuda_export_map(struct device *device, const struct export_handle *handle,
                               struct err *e);

struct gemm_plan *cuda_gemm_plan(struct device *device, const struct gemm_problem *problem,
                                 int most, struct err *e);
void cuda_gemm(struct queue *queue, struct gemm_plan *plan, int algorithm,
               const struct gemm_operands *operands, struct err *e);
const char *cuda_lacks_blas(void);
bool cuda_blas_begin_loading(pthread_t *loader); /* if true, the caller joins it */
void cuda_blas_close(struct cuda_device *device);
