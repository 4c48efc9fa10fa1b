/* What a device can run, for work that can be done in more than one way. */
#pragma once

#include "device/device.h"
#include "kernels/tensor_map.h"

/* Whether this build has the kernel for this GPU. Only the CUDA back end tells. */
bool code_has_kernel(struct device *device, const char *family, const char *entry);

/* Why that back end has no GEMM library that works with its driver, or NULL. Only CUDA's tells. It
 * is for a process that has loaded the driver; the others have a GPU's `no_blas`. */
const char *code_lacks_blas(const char *backend);

/* This process is going to use that library, so a device that opens may load it meanwhile. */
void code_expect_blas(void);
bool code_blas_is_expected(void);

/* A dense matrix whose rows are multiples of 16 bytes, and the box that one bulk copy moves. */
struct code_tensor {
    const void *matrix;
    enum dtype dtype; /* a copy rounds tf32 */
    uint64_t columns, rows;
    unsigned box_columns, box_rows;
    bool unswizzled; /* otherwise the box is 128 bytes wide */
};

/* For a device that has a kernel which takes the map. */
void code_map_tensor(struct device *device, const struct code_tensor *tensor,
                     struct tensor_map *out, struct err *e);
