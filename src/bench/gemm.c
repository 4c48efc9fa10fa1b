#include <stdio.h>

#include "base/text.h"
#include "bench/bench.h"
#include "engine/gemm/timing.h"

struct options {
    unsigned types, modes;
    int data, library;
    const char *shape;
    double seconds;
    bool search;
};

static const struct opt options[] = {
    {BENCH_OPTION("types", OPT_CHOICES, types), .choices = dtype_names, .automatic = OPT_ALL,
     .help = "Number formats (default: all that the device has)"},
    {BENCH_OPTION("mode", OPT_CHOICES, modes), .fallback = "burst", .choices = gemm_mode_names,
     .help = "Three calls after a rest, or unbroken load"},
    {BENCH_OPTION("data", OPT_CHOICE, data), .fallback = "normal", .choices = matrix_data_names,
     .help = "The operands' values, which set the power drawn and so the speed"},
    {BENCH_OPTION("library", OPT_CHOICE, library), .fallback = "auto",
     .choices = gemm_library_names,
     .help = "Whose kernels. auto is the model's choice at its fixed shapes and else vendor, or "
             "own where the vendor's library is absent"},
    {BENCH_OPTION("shape", OPT_TEXT, shape), .value_name = "MxNxK",
     .help = "In place of the model's fixed shape, to which the default limits belong"},
    {BENCH_OPTION("seconds", OPT_SECONDS, seconds), .fallback = "2", .min = 1e-3, .max = 300,
     .effect = OPT_MORE_IS_HARDER,
     .help = "Of load for each sustained figure; the last 40% counts"},
    {BENCH_OPTION("search", OPT_FLAG, search),
     .help = "Find the fastest shape and algorithm, then measure that afresh"},
    {0},
};

static enum status validate(const void *values, struct err *e)
{
    const struct options *o = values;
    struct gemm_shape shape;
    if (o->shape && !gemm_shape_parse(o->shape, &shape))
        return err_set(e, ST_INPUT, "--shape is '%s': expected MxNxK, such as 8192x8192x8192",
                       o->shape);
    return ST_OK;
}

static double duration_s(const void *values)
{
    const struct options *o = values;
    double each_s = (o->modes >> GEMM_SUSTAINED & 1 ? o->seconds : 0) + (o->search ? 60 : 2);
    return each_s * (o->types ? __builtin_popcount(o->types) : DTYPE_COUNT);
}

static void measure_one(struct job *job, const struct options *o, enum dtype dtype,
                        enum gemm_mode mode, const char *name, struct err *e)
{
    const struct device_info *info = device_info(job->device);
    const struct gpu_model *model = catalog_gpu(job->part->pci_id, e);
    bool tried = mode == GEMM_BURST || (model && model->gemm_also_sustained >> dtype & 1);
    struct gemm_request request = {.dtype = dtype,
                                   .shape = gemm_fixed_shape(info, model, dtype, mode),
                                   .data = o->data,
                                   .library = o->library,
                                   .model = model,
                                   .untried = o->shape || o->search || !tried,
                                   .algorithms = GEMM_ALGORITHMS};
    if (o->shape)
        gemm_shape_parse(o->shape, &request.shape);
    struct gemm_winner chosen = {.shape = request.shape};
    if (o->search)
        gemm_search(job, request, mode, o->shape != NULL, &chosen, e);

    struct gemm_work work;
    request.shape = chosen.shape;
    gemm_work_create(&work, queue_create(job->device, e), &request, e);
    work.algorithm = chosen.algorithm;
    if (!o->search)
        gemm_choose_algorithm(&work, e);
    gemm_work_poison(&work, e);

    struct measure_plan plan = gemm_measure_plan(&work, mode, o->seconds);
    struct measurement m;
    if (mode == GEMM_SUSTAINED)
        job_barrier(job);
    measure(job, &plan, &m, e);
    double error = gemm_work_verify(job, &work, e);
    if (err_failed(e)) {
        measure_discard(&m);
        json_object_put(chosen.tried);
        return;
    }

    json_object *params = gemm_work_params(&work), *stats = json_object_new_object();
    if (mode == GEMM_SUSTAINED)
        json_set_number(params, "seconds", o->seconds);
    json_set_integer(stats, "algorithm", work.algorithm);
    json_set_number(stats, "error_share", round(error * 1e3) / 1e3);
    json_set(stats, "tried", chosen.tried);
    measure_report(job, &m, gemm_operations(&work.problem) / 1e12,
                   (struct metric){.name = name,
                                   .unit = dtype_rate_unit(dtype),
                                   .better = BETTER_HIGHER,
                                   .peak = gemm_peak(info, model, dtype),
                                   .note = gemm_work_note(&work),
                                   .params = params,
                                   .stats = stats});
}

/* A suite that names fp8 serves older GPUs too, as long as it leaves something to measure. */
static unsigned types_to_run(const struct device *device, unsigned asked)
{
    unsigned present = 0;
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
        present |= (unsigned)device_has_dtype(device, (enum dtype)dtype) << dtype;
    return !asked ? present : asked & present ? asked & present : asked;
}

/* Assay has no fp4 kernel. */
static const char *absent_case(const struct job *job, const void *values, const char **name)
{
    const struct options *o = values;
    *name = dtype_names[DTYPE_FP4];
    for (size_t i = 0; i < job->chosen_count && !o->types && o->library == GEMM_AUTO; i++) {
        const struct part *part = job->chosen[i];
        const char *why = json_get_text(part->json, "no_blas");
        if (why && catalog_dtypes(text_or(json_get_text(part->json, "arch"), "")) >> DTYPE_FP4 & 1)
            return why;
    }
    return NULL;
}

static enum status run(struct job *job, const void *values, struct err *e)
{
    const struct options *o = values;
    unsigned types = types_to_run(job->device, o->types);
    /* A type that the library lacks leaves the step skipped, after the others are measured. */
    struct err lacking = {0};
    for (int step = 0; step < GEMM_MODE_COUNT * DTYPE_COUNT && !err_failed(e); step++) {
        enum gemm_mode mode = (enum gemm_mode)(step / DTYPE_COUNT);
        enum dtype dtype = (enum dtype)(step % DTYPE_COUNT);
        if (!(types >> dtype & 1) || !(o->modes >> mode & 1) ||
            same_text(job->left_out, dtype_names[dtype]))
            continue;
        char name[32];
        snprintf(name, sizeof(name), "%s.%s", dtype_names[dtype], gemm_mode_names[mode]);
        job_progress(job, (double)dtype / DTYPE_COUNT, name);
        size_t mark = device_mark(job->device);
        measure_one(job, o, dtype, mode, name, e);
        if (e->status == ST_UNAVAILABLE) {
            err_set(&lacking, ST_UNAVAILABLE, "%s: %s", dtype_names[dtype], e->text);
            err_clear(e);
        }
        device_release_to(job->device, mark);
    }
    if (err_failed(&lacking))
        err_set(e, lacking.status, "%s", lacking.text);
    return e->status;
}

const struct bench bench_gemm = {
    .name = "gemm",
    .summary = "Matrix products in each number format, checked against a reference",
    .options = options,
    .options_size = sizeof(struct options),
    .narrow_with = (const char *const[]){"pipes", "memtest", NULL},
    .validate = validate,
    .absent_case = absent_case,
    .duration_s = duration_s,
    .run = run,
};
