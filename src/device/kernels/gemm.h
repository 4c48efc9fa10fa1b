/* Launches of Assay's own products, which kernels/gemm.h describes. */
#pragma once

#include "device/device.h"
#include "kernels/gemm.h"

extern const char *const gemm_path_names[];

/* The fastest path that the device has for a plain product, or the portable one if asked for. It
 * takes no notice of the problem's layout. ST_UNAVAILABLE says why there is none. */
enum gemm_path gemm_find_path(struct device *device, const struct gemm_problem *problem,
                              bool portable, struct err *e);

/* Tiles in a row of D, and in all of it. */
size_t gemm_tiles_across(const struct gemm_problem *problem);
size_t gemm_tile_count(const struct gemm_problem *problem);

/* The maps of `args` are made here. */
void gemm_enqueue(struct queue *queue, enum gemm_path path, struct gemm_args *args, struct err *e);

/* All but the kernel's name and arguments. */
struct launch gemm_launch(const struct device_info *info, enum gemm_path path, enum dtype dtype);

/* Adds to each tile's hash that of what the product stored for it. */
void gemm_enqueue_hash(struct queue *queue, const struct gemm_problem *problem, const void *d,
                       struct gemm_tile *tiles, struct err *e);
