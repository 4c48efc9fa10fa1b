/* What one unit can do in a clock. */
#pragma once

#include "catalog/gpus.h"
#include "device/kernels/pipes.h"

/* The number format of a tensor pipe. */
enum dtype pipes_dtype(enum pipe_kind kind);

/* Operations, or bytes of shared memory; 0 where it is not known. `model` may be NULL. */
double pipes_limit(const struct device_info *info, const struct gpu_model *model,
                   enum pipe_kind kind);

/* The clock of that limit: the one that was counted, as far as the GPU can reach it. `top_hz` is
 * the management library's maximum, or NaN. */
double pipes_clock_hz(const struct device_info *info, const struct gpu_model *model, double top_hz,
                      double counted_hz);

/* The rounds that last about `seconds`. They follow from the model and never from a measurement,
 * so that all GPUs of a model do the same work and their bits can be compared. */
uint32_t pipes_rounds(const struct device_info *info, const struct gpu_model *model,
                      enum pipe_kind kind, enum pipes_path path, double seconds);

/* A note on what the kernel leaves out of this pipe on this chip, or NULL. */
const char *pipes_untested(const struct device_info *info, enum pipe_kind kind);
