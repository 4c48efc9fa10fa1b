/* GEMM through cuBLASLt, whichever of its major versions the node has. */
#include <cublasLt.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/library.h"
#include "base/units.h"
#include "device/block_scales.h"
#include "device/cuda/objects.h"

/* What cuBLAS recommends for Hopper and later. */
#define WORKSPACE_BYTES (32 * MIB)

#define DESCRIBING "describing a GEMM"

/* fp4 came with 12.8, and the node's library may be newer than the headers here. */
#define FP4_VERSION 120800
#if CUBLAS_VERSION < FP4_VERSION
#define CUDA_R_4F_E2M1 ((cudaDataType_t)33)
#define CUBLASLT_MATMUL_DESC_A_SCALE_MODE ((cublasLtMatmulDescAttributes_t)31)
#define CUBLASLT_MATMUL_DESC_B_SCALE_MODE ((cublasLtMatmulDescAttributes_t)32)
#define CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3 1
#endif

#define BLAS_CALLS(X)                                                                              \
    X(cublasLtCreate)                                                                              \
    X(cublasLtDestroy)                                                                             \
    X(cublasLtGetVersion)                                                                          \
    X(cublasLtGetStatusName)                                                                       \
    X(cublasLtMatmul)                                                                              \
    X(cublasLtMatmulAlgoGetHeuristic)                                                              \
    X(cublasLtMatmulDescCreate)                                                                    \
    X(cublasLtMatmulDescDestroy)                                                                   \
    X(cublasLtMatmulDescSetAttribute)                                                              \
    X(cublasLtMatmulPreferenceCreate)                                                              \
    X(cublasLtMatmulPreferenceDestroy)                                                             \
    X(cublasLtMatmulPreferenceSetAttribute)                                                        \
    X(cublasLtMatrixLayoutCreate)                                                                  \
    X(cublasLtMatrixLayoutDestroy)                                                                 \
    X(cublasLtMatrixLayoutSetAttribute)

static struct blas_calls {
#define X(name) __typeof__(name) *(name);
    BLAS_CALLS(X)
#undef X
} lt;

static struct err load_error;

struct cuda_plan {
    struct gemm_plan base;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t a, b, c, d;
    cublasLtMatmulHeuristicResult_t *found;
};

static const struct {
    cudaDataType_t operand, product, scale;
    cublasComputeType_t compute;
} formats[DTYPE_COUNT] = {
    [DTYPE_FP64] = {CUDA_R_64F, CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F},
    [DTYPE_FP32] = {CUDA_R_32F, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F},
    [DTYPE_TF32] = {CUDA_R_32F, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32},
    [DTYPE_FP16] = {CUDA_R_16F, CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F},
    [DTYPE_BF16] = {CUDA_R_16BF, CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F},
    [DTYPE_FP8] = {CUDA_R_8F_E4M3, CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F},
    [DTYPE_INT8] = {CUDA_R_8I, CUDA_R_32I, CUDA_R_32I, CUBLAS_COMPUTE_32I},
    [DTYPE_FP4] = {CUDA_R_4F_E2M1, CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F},
};

/* A toolkit's own folder is often not on the search path. */
static const char *const all_sonames[] = {
    "libcublasLt.so.13", "/usr/local/cuda/lib64/libcublasLt.so.13", "libcublasLt.so.12",
    "/usr/local/cuda/lib64/libcublasLt.so.12", NULL};

/* Version 13 needs a driver as new. */
static const char *const *sonames(void)
{
    return cuda_driver_version() < 13000 ? all_sonames + 2 : all_sonames;
}

const char *cuda_lacks_blas(void)
{
    if (library_exists(sonames()))
        return NULL;
    return library_exists(all_sonames) ? "cuBLASLt 13 needs a newer driver, and 12 is not installed"
                                       : "cuBLASLt is not installed";
}

/* These would quietly change which pipe a type runs on, and so what its figure means. */
static void clear_overrides(void)
{
    unsetenv("NVIDIA_TF32_OVERRIDE");
    unsetenv("CUBLAS_EMULATE_SINGLE_PRECISION");
    unsetenv("CUBLAS_EMULATE_DOUBLE_PRECISION");
}

static void load(void)
{
    static const struct symbol symbols[] = {
#define X(name) {#name, offsetof(struct blas_calls, name), false},
        BLAS_CALLS(X)
#undef X
            {0},
    };
    clear_overrides();
    void *library = library_open(sonames(), &load_error);
    library_resolve(library, symbols, &lt, &load_error);
    err_prefix(&load_error, "no cuBLASLt (--lib-dir names its folder)");
}

static void *load_once(void *unused)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return unused;
}

bool cuda_blas_begin_loading(pthread_t *loader)
{
    clear_overrides(); /* the thread must not change the environment while the driver reads it */
    return pthread_create(loader, NULL, load_once, NULL) == 0;
}

static bool blas_ok(cublasStatus_t result, const char *what, struct err *e)
{
    if (result == CUBLAS_STATUS_SUCCESS)
        return true;
    enum status status = ST_SYSTEM;
    if (result == CUBLAS_STATUS_NOT_SUPPORTED || result == CUBLAS_STATUS_ARCH_MISMATCH)
        status = ST_UNAVAILABLE;
    else if (result == CUBLAS_STATUS_ALLOC_FAILED)
        status = ST_NO_MEMORY;
    else /* A GPU that has faulted makes the library fail too: the driver knows the real cause. */
        cuda_ok(cu.context_wait(), what, e);
    err_set(e, status, "%s: %s", what, lt.cublasLtGetStatusName(result));
    return false;
}

static cublasLtHandle_t open_blas(struct cuda_device *d, struct err *e)
{
    load_once(NULL);
    if (err_failed(&load_error)) {
        err_set(e, load_error.status, "%s", load_error.text);
        return NULL;
    }
    pthread_mutex_lock(&d->lock);
    cublasLtHandle_t handle = d->blas;
    if (!handle && blas_ok(lt.cublasLtCreate(&handle), "starting cuBLASLt", e))
        d->blas = handle;
    pthread_mutex_unlock(&d->lock);
    return err_failed(e) ? NULL : handle;
}

void cuda_blas_close(struct cuda_device *d)
{
    if (d->blas)
        lt.cublasLtDestroy(d->blas);
}

static void destroy_plan(struct resource *self)
{
    struct cuda_plan *plan = (struct cuda_plan *)self;
    cublasLtMatrixLayout_t layouts[] = {plan->a, plan->b, plan->c, plan->d};
    for (size_t i = 0; i < COUNT(layouts); i++)
        if (layouts[i])
            lt.cublasLtMatrixLayoutDestroy(layouts[i]);
    if (plan->operation)
        lt.cublasLtMatmulDescDestroy(plan->operation);
    free(plan->found);
    free(plan);
}

static bool describe(struct cuda_plan *plan, cublasLtMatmulDescAttributes_t attribute,
                     const void *value, size_t size, struct err *e)
{
    return blas_ok(lt.cublasLtMatmulDescSetAttribute(plan->operation, attribute, value, size),
                   DESCRIBING, e);
}

static bool has_aux(enum gemm_epilogue epilogue)
{
    return epilogue == GEMM_BIAS_GELU || epilogue == GEMM_DGELU || epilogue == GEMM_DGELU_BIAS;
}

static bool point_epilogue(struct cuda_plan *plan, const void *bias, const void *aux, struct err *e)
{
    enum gemm_epilogue epilogue = plan->base.problem.epilogue;
    return (epilogue == GEMM_PLAIN || epilogue == GEMM_DGELU ||
            describe(plan, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof(bias), e)) &&
           (!has_aux(epilogue) ||
            describe(plan, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, &aux, sizeof(aux), e));
}

static bool describe_epilogue(struct cuda_plan *plan, struct err *e)
{
    static const uint32_t epilogues[GEMM_EPILOGUE_COUNT] = {
        [GEMM_BIAS] = CUBLASLT_EPILOGUE_BIAS,    [GEMM_BIAS_GELU] = CUBLASLT_EPILOGUE_GELU_AUX_BIAS,
        [GEMM_DGELU] = CUBLASLT_EPILOGUE_DGELU,  [GEMM_DGELU_BIAS] = CUBLASLT_EPILOGUE_DGELU_BGRAD,
        [GEMM_SUM_A] = CUBLASLT_EPILOGUE_BGRADA, [GEMM_SUM_B] = CUBLASLT_EPILOGUE_BGRADB,
    };
    /* Algorithms are chosen by the alignment of these addresses, which are not yet known. */
    static const _Alignas(256) char aligned;
    const struct gemm_problem *p = &plan->base.problem;
    return p->epilogue == GEMM_PLAIN ||
           (describe(plan, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogues[p->epilogue],
                     sizeof(*epilogues), e) &&
            (!has_aux(p->epilogue) ||
             describe(plan, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, &p->ldd, sizeof(p->ldd), e)) &&
            (!p->stride_bias || describe(plan, CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE,
                                         &p->stride_bias, sizeof(p->stride_bias), e)) &&
            point_epilogue(plan, &aligned, &aligned, e));
}

/* `lines` of `length` elements. The library calls a line a column. */
static bool describe_matrix(cublasLtMatrixLayout_t *layout, cudaDataType_t type, int64_t length,
                            int64_t lines, int64_t ld, int32_t batch, int64_t stride, struct err *e)
{
    return blas_ok(lt.cublasLtMatrixLayoutCreate(layout, type, length, lines, ld), DESCRIBING, e) &&
           (batch == 1 ||
            (blas_ok(lt.cublasLtMatrixLayoutSetAttribute(
                         *layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof(batch)),
                     DESCRIBING, e) &&
             blas_ok(
                 lt.cublasLtMatrixLayoutSetAttribute(
                     *layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, sizeof(stride)),
                 DESCRIBING, e)));
}

static bool describe_problem(struct cuda_plan *plan, struct err *e)
{
    const struct gemm_problem *p = &plan->base.problem;
    cudaDataType_t operand = formats[p->dtype].operand;
    cudaDataType_t product = p->fp32_product ? CUDA_R_32F : formats[p->dtype].product;
    cublasOperation_t transpose = CUBLAS_OP_T;
    int8_t fast = 1;
    int32_t batch = (int32_t)p->batch;
    bool ta = p->a_transposed, tb = p->b_transposed;
    return blas_ok(lt.cublasLtMatmulDescCreate(&plan->operation, formats[p->dtype].compute,
                                               formats[p->dtype].scale),
                   DESCRIBING, e) &&
           (ta || describe(plan, CUBLASLT_MATMUL_DESC_TRANSA, &transpose, sizeof(transpose), e)) &&
           (!tb || describe(plan, CUBLASLT_MATMUL_DESC_TRANSB, &transpose, sizeof(transpose), e)) &&
           (!p->fast_accumulation ||
            describe(plan, CUBLASLT_MATMUL_DESC_FAST_ACCUM, &fast, sizeof(fast), e)) &&
           describe_epilogue(plan, e) &&
           describe_matrix(&plan->a, operand, ta ? p->m : p->k, ta ? p->k : p->m, p->lda, batch,
                           p->stride_a, e) &&
           describe_matrix(&plan->b, operand, tb ? p->n : p->k, tb ? p->k : p->n, p->ldb, batch,
                           p->stride_b, e) &&
           describe_matrix(&plan->c, product, p->m, p->n, p->ldc, batch, p->stride_c, e) &&
           describe_matrix(&plan->d, product, p->m, p->n, p->ldd, batch, p->stride_d, e);
}

static bool describe_scales(struct cuda_plan *plan, const void *scales, struct err *e)
{
    int32_t mode = CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3;
    return !scales ||
           (describe(plan, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, &mode, sizeof(mode), e) &&
            describe(plan, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, &mode, sizeof(mode), e) &&
            describe(plan, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, &scales, sizeof(scales), e) &&
            describe(plan, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, &scales, sizeof(scales), e));
}

static void find_algorithms(cublasLtHandle_t handle, struct cuda_plan *plan, int most,
                            struct err *e)
{
    const char *what = "choosing a GEMM algorithm";
    cublasLtMatmulPreference_t wish;
    if (!blas_ok(lt.cublasLtMatmulPreferenceCreate(&wish), what, e))
        return;
    uint64_t workspace = WORKSPACE_BYTES;
    /* Partial sums that were rounded to the product's type would not verify. */
    uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    plan->found = xcalloc((size_t)most, sizeof(*plan->found));
    if (blas_ok(lt.cublasLtMatmulPreferenceSetAttribute(
                    wish, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace, sizeof(workspace)),
                what, e) &&
        blas_ok(lt.cublasLtMatmulPreferenceSetAttribute(wish,
                                                        CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                                        &reductions, sizeof(reductions)),
                what, e)) {
        cublasStatus_t result = lt.cublasLtMatmulAlgoGetHeuristic(
            handle, plan->operation, plan->a, plan->b, plan->c, plan->d, wish, most, plan->found,
            &plan->base.algorithms);
        /* That is also its answer to some sound problems, such as an epilogue for a wrong type. */
        if (result == CUBLAS_STATUS_INVALID_VALUE)
            plan->base.algorithms = 0;
        else
            blas_ok(result, what, e);
    }
    lt.cublasLtMatmulPreferenceDestroy(wish);
    if (plan->base.algorithms == 0)
        err_set(e, ST_UNAVAILABLE, "cuBLASLt has no algorithm for this shape and type");
}

struct gemm_plan *cuda_gemm_plan(struct device *device, const struct gemm_problem *problem,
                                 int most, struct err *e)
{
    cublasLtHandle_t handle = open_blas(cuda_enter(device), e);
    if (!handle)
        return NULL;
    struct cuda_plan *plan = xcalloc(1, sizeof(*plan));
    plan->base.resource.destroy = destroy_plan;
    plan->base.problem = *problem;
    size_t version = lt.cublasLtGetVersion();
    snprintf(plan->base.library, sizeof(plan->base.library), "cuBLASLt %u.%u.%u",
             (unsigned)(version / 10000), (unsigned)(version / 100 % 100),
             (unsigned)(version % 100));
    const void *scales = NULL;
    if (problem->dtype == DTYPE_FP4 && version < FP4_VERSION)
        err_set(e, ST_UNAVAILABLE, "%s has no fp4", plan->base.library);
    else if (problem->dtype == DTYPE_FP4)
        scales = block_scales_create(device, problem, BLOCK_SCALES_NV, e);
    if (!err_failed(e) && describe_problem(plan, e) && describe_scales(plan, scales, e))
        find_algorithms(handle, plan, most, e);
    if (!err_failed(e))
        return &plan->base;
    destroy_plan(&plan->base.resource);
    return NULL;
}

void cuda_gemm(struct queue *base, struct gemm_plan *planned, int algorithm,
               const struct gemm_operands *o, struct err *e)
{
    const struct cuda_device *d = cuda_enter(base->resource.device);
    struct cuda_queue *queue = (struct cuda_queue *)base;
    struct cuda_plan *plan = (struct cuda_plan *)planned;
    if (!queue->workspace &&
        !cuda_ok(cu.alloc(&queue->workspace, WORKSPACE_BYTES), "allocating a GEMM workspace", e))
        return;

    double factor = planned->problem.dtype == DTYPE_FP4 ? BLOCK_SCALES_FACTOR : 1;
    union gemm_scalar alpha = gemm_scalar(planned->problem.dtype, o->alpha / factor);
    union gemm_scalar beta = gemm_scalar(planned->problem.dtype, o->beta);
    if (point_epilogue(plan, o->bias, o->aux, e))
        blas_ok(lt.cublasLtMatmul(d->blas, plan->operation, &alpha, o->a, plan->a, o->b, plan->b,
                                  &beta, o->c, o->c == o->d ? plan->d : plan->c, o->d, plan->d,
                                  &plan->found[algorithm].algo, (void *)queue->workspace,
                                  WORKSPACE_BYTES, queue->stream),
                "GEMM", e);
}
