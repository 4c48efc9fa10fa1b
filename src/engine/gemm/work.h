/* One matrix product on one device: its operands, its algorithms, and the check of its result. */
#pragma once

#include "catalog/gpus.h"
#include "device/kernels/gemm.h"
#include "device/kernels/matrix.h"
#include "measure/job.h"

enum gemm_library { GEMM_AUTO, GEMM_OWN, GEMM_PORTABLE_OWN, GEMM_VENDOR };

extern const char *const gemm_library_names[];

struct gemm_request {
    enum dtype dtype;
    struct gemm_shape shape;
    enum matrix_data data;
    /* GEMM_AUTO is Assay's own kernel where it can do the work, and either the model says so or the
     * vendor's library is not installed. */
    enum gemm_library library;
    const struct gpu_model *model; /* may be NULL */
    bool untried;   /* the model's kernels and layouts were chosen for another shape or load */
    int algorithms; /* of the vendor's, at most */
};

/* All that it refers to belongs to the queue's device. */
struct gemm_work {
    struct queue *queue;
    struct gemm_problem problem;
    enum matrix_data data;
    void *a, *b, *c;
    struct gemm_plan *plan; /* NULL for Assay's own kernel, which has a `path` */
    enum gemm_path path;
    int algorithms, algorithm;
    struct probe *probes;
};

/* Allocates and fills the operands. */
enum status gemm_work_create(struct gemm_work *out, struct queue *queue,
                             const struct gemm_request *request, struct err *e);

/* A measure_plan's `enqueue`; `work` is a struct gemm_work. */
void gemm_work_enqueue(struct queue *queue, void *work, struct err *e);

/* For Assay's own kernel, as in struct gemm_args. The product's `c` may be NULL. */
void gemm_work_enqueue_tiles(const struct gemm_work *work, struct gemm_tile *tiles,
                             uint32_t rotation, struct err *e);

/* The path of Assay's own kernel, or NULL for the library. */
const char *gemm_work_kernels(const struct gemm_work *work);

/* What a figure should say of its kernel, or NULL. */
const char *gemm_work_note(const struct gemm_work *work);

/* Fills the product with NaN, so that an element which is never written cannot verify. */
void gemm_work_poison(const struct gemm_work *work, struct err *e);

/* Compares sampled elements of the product with their reference, and reports a mismatch. Returns
 * the largest error as a share of what rounding allows. */
double gemm_work_verify(struct job *job, const struct gemm_work *work, struct err *e);

/* One element of the product beside its reference. */
struct probe gemm_work_probe(const struct gemm_work *work, uint64_t index, struct err *e);

/* How far a right result may lie from the probe's reference. */
double gemm_tolerance(const struct gemm_problem *problem, const struct probe *probe);

double gemm_operations(const struct gemm_problem *problem);
size_t gemm_product_bytes(const struct gemm_problem *problem);

/* The method, for a metric's `params`. */
json_object *gemm_work_params(const struct gemm_work *work);

/* Units x maximum clock x operations per clock, in tera-operations a second; 0 if unknown. */
double gemm_peak(const struct device_info *info, const struct gpu_model *model, enum dtype dtype);
