/* assay-inject: runs a benchmark again and again on one context, with one kernel replaced by its
 * instrumented twin. campaign.py speaks to it, one JSON object a line:
 *
 *   {}                                            ->  {part}: the first GPU
 *   {part}                                        ->  opens it
 *   {bench, options, kernel, image, limit_s,
 *    faults: [[sm, stretch, result, bit, chance, seed]]}
 *                                                 ->  {status, reason, mismatches, launches,
 *                                                      strikes}, with a count for each fault */
#include <dlfcn.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "device/cuda/driver.h"
#include "device/inventory.h"
#include "run/step.h"
#include "run/worker.h"

enum { SMS = 256 };

/* instrument.py has these offsets. */
struct table {
    volatile uint32_t *struck; /* pinned; one for each SM */
    uint32_t launch, limit_ns;
    struct table_row {
        uint32_t stretch, result, bit, chance, seed, unused;
        uint64_t strikes;
    } rows[SMS];
};

struct kernel {
    CUfunction function;
    char *name;
};

struct twin {
    char *image;
    CUfunction function;
    CUdeviceptr table;
};

static struct cuda_driver real;
static struct kernel *kernels;
static struct twin *twins;
static size_t kernel_count, twin_count;

static struct part part;
static struct device *device;
static struct queue *queue;
static volatile uint32_t *struck;

/* Of the run in progress. */
static const char *faulty;
static const struct twin *twin;
static json_object *mismatches, *launches;

static CUresult note_function(CUfunction *out, CUmodule module, const char *name)
{
    CUresult result = real.module_function(out, module, name);
    if (result == CUDA_SUCCESS)
        *APPEND(kernels, kernel_count) = (struct kernel){*out, xstrdup(name)};
    return result;
}

static CUresult launch(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                       unsigned by, unsigned bz, unsigned shared, CUstream stream,
                       void **parameters, void **extra)
{
    const struct kernel *k = kernels;
    while (k->function != function)
        k++;
    uint32_t number = (uint32_t)json_object_get_int(json_get(launches, k->name));
    json_set_integer(launches, k->name, number + 1);
    if (faulty && strcmp(faulty, k->name) == 0) {
        function = twin->function;
        CUresult result = real.copy(twin->table + offsetof(struct table, launch),
                                    (CUdeviceptr)&number, sizeof number, stream);
        if (result == CUDA_SUCCESS)
            result = real.function_set(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                       (int)shared);
        if (result != CUDA_SUCCESS)
            return result;
    }
    return real.launch(function, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra);
}

static const struct twin *find_twin(const char *image, struct err *e)
{
    for (size_t i = 0; i < twin_count; i++)
        if (strcmp(twins[i].image, image) == 0)
            return &twins[i];
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    PFN_cuModuleLoad_v2000 load = (PFN_cuModuleLoad_v2000)dlsym(driver, "cuModuleLoad");
    PFN_cuModuleGetGlobal_v3020 find =
        (PFN_cuModuleGetGlobal_v3020)dlsym(driver, "cuModuleGetGlobal_v2");
    struct twin *t = APPEND(twins, twin_count);
    *t = (struct twin){.image = xstrdup(image)};
    CUmodule module;
    size_t bytes = 0;
    device_enter(device);
    if (cuda_ok(load(&module, image), image, e) &&
        cuda_ok(real.module_function(&t->function, module, faulty), faulty, e) &&
        cuda_ok(find(&t->table, &bytes, module, "inject_table"), "finding the table", e) &&
        bytes != sizeof(struct table))
        err_set(e, ST_INPUT, "the table of %s has %zu bytes", image, bytes);
    return t;
}

static uint32_t word_at(json_object *array, size_t index)
{
    return (uint32_t)json_object_get_int64(json_at(array, index));
}

static void *arm(json_object *request, struct table *table, struct err *e)
{
    twin = find_twin(json_get_text(request, "image"), e);
    *table = (struct table){struck, .limit_ns = 1e9 * json_get_number(request, "limit_s")};
    for (size_t sm = 0; sm < SMS; sm++)
        struck[sm] = 0;
    json_array_foreach (f, json_get(request, "faults"))
        table->rows[word_at(f, 0) % SMS] = (struct table_row){
            word_at(f, 1), word_at(f, 2), word_at(f, 3), word_at(f, 4), .seed = word_at(f, 5)};
    void *address;
    memcpy(&address, &twin->table, sizeof address);
    queue_read(queue, address, table, sizeof *table, e);
    return address;
}

static void keep_mismatch(struct sink *sink, json_object *record)
{
    (void)sink;
    const char *kind = json_get_text(record, "kind");
    if (kind && strcmp(kind, "mismatch") == 0)
        json_object_array_add(mismatches, json_object_get(record));
    json_object_put(record);
}

static json_object *run(json_object *request)
{
    static struct table table;
    struct err e = {0};
    faulty = json_get_text(request, "kernel");
    void *address = faulty ? arm(request, &table, &e) : NULL;
    mismatches = json_object_new_array();
    launches = json_object_new_object();

    struct step step = {.bench = bench_find(json_get_text(request, "bench")),
                        .options = json_get(request, "options")};
    struct job job = {.bench = step.bench->name,
                      .part = &part,
                      .parts = &part,
                      .part_count = 1,
                      .chosen = (const struct part *[]){&part},
                      .chosen_count = 1,
                      .device = device,
                      .sink = &(struct sink){keep_mismatch}};
    void *values = err_failed(&e) ? NULL : step_values(&step, &e);
    size_t mark = device_mark(device);
    if (values)
        step.bench->run(&job, values, &e);
    free(values);

    /* A benchmark may report wrong data first and meet the trap afterwards. */
    device_enter(device);
    struct err after = {0};
    CUresult state = real.context_wait();
    bool alive = cuda_ok(state, "after the run", &after);
    if (alive)
        device_release_to(device, mark);
    if (faulty)
        queue_read(queue, &table, address, sizeof table, &after);

    json_object *reply = worker_reply(e.status, e.text);
    json_set_bool(reply, "passed", !err_failed(&e));
    json_set_bool(reply, "wrong_data", e.status == ST_WRONG_DATA);
    json_set_bool(reply, "alive", alive);
    json_set_bool(reply, "hung", state == CUDA_ERROR_LAUNCH_FAILED); /* the deadline's `trap` */
    json_set(reply, "mismatches", mismatches);
    json_set(reply, "launches", launches);
    json_object *strikes = json_ensure_array(reply, "strikes");
    json_array_foreach (f, json_get(request, "faults")) {
        uint32_t sm = word_at(f, 0) % SMS;
        json_object_array_add(strikes,
                              json_object_new_uint64(alive ? table.rows[sm].strikes : struck[sm]));
    }
    return reply;
}

static json_object *open_part(json_object *record)
{
    struct err e = {0};
    record_to_part(json_object_get(record), &part, &e);
    device = device_open(&part, &e);
    if (!device)
        return worker_reply(e.status, e.text);
    queue = queue_create(device, &e);
    struck = device_alloc(device, MEMORY_PINNED, SMS * sizeof *struck, &e);
    real = cu;
    cu.module_function = note_function;
    cu.launch = launch;
    json_object *reply = worker_reply(e.status, e.text);
    json_set_integer(reply, "sms", device_info(device)->units);
    json_set_text(reply, "model", device_info(device)->name);
    return reply;
}

static json_object *serve(void *state, json_object *request)
{
    (void)state;
    if (json_get(request, "bench"))
        return run(request);
    if (json_get(request, "part"))
        return open_part(json_get(request, "part"));
    return inventory_take(&(struct inventory_request){.backend = "cuda"});
}

int main(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* so that no kernel outlives the campaign */
    struct worker_channel channel;
    worker_loop(&channel, STDIN_FILENO, STDOUT_FILENO, serve, NULL);
    _exit(EXIT_SUCCESS);
}
