/* What a GPU says of its own state. The limits are in data/limits/default/health.yaml. */
#include "device/processor.h"
#include <dirent.h>
#include <fnmatch.h>
#include <math.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/system.h"
#include "base/units.h"
#include "bench/bench.h"
#include "bench/health/ports.h"
#include "engine/health/readings.h"

struct options {
    bool passive;
};

static const struct opt option_table[] = {
    {BENCH_OPTION("passive", OPT_FLAG, passive), .effect = OPT_LESS_IS_HARDER,
     .help = "Make no GPU context, and so leave the PCIe rate unjudged"},
    {0},
};

#define COPY_BYTES (4 * MIB)
#define COPIES 16
#define PATIENCE_S 0.3 /* for a resting link to train up */

static struct health_pcie read_path(const struct health_check *check)
{
    return (struct health_pcie){
        .generation = telemetry_read(check->telemetry, GAUGE_PCIE_GENERATION),
        .width = telemetry_read(check->telemetry, GAUGE_PCIE_WIDTH),
        .path = pci_path_of(check->job->part->pci),
    };
}

static bool below_full_rate(const struct health_pcie *state, double generation)
{
    for (int i = 1; i < state->path.count; i++) {
        const struct pci_hop *hop = &state->path.hop[i];
        if (hop->generation < MIN(hop->device_generation, hop->port_generation))
            return true;
    }
    return state->generation.value < generation;
}

static void read_during_copies(const struct health_check *check, struct device *device,
                               double generation, struct health_pcie *out, struct err *e)
{
    size_t mark = device_mark(device);
    struct queue *queue = queue_create(device, e);
    void *host = device_alloc(device, MEMORY_PINNED, COPY_BYTES, e);
    void *card = device_alloc(device, MEMORY_DEVICE, COPY_BYTES, e);
    /* The last reading is begun after the time is up. A host that was held up during an earlier one
     * must not take the link's idle rate for its best. */
    double until_s = INFINITY;
    for (bool last = false; !last;) {
        last = clock_now_s() >= until_s;
        for (int i = 0; i < COPIES; i++)
            queue_copy(queue, card, host, COPY_BYTES, e);
        until_s = fmin(until_s, clock_now_s() + PATIENCE_S);
        *out = read_path(check);
        last |= queue_wait(queue, e) != ST_OK || !below_full_rate(out, generation);
    }
    device_release_to(device, mark);
}

static void read_with_traffic(const struct health_check *check, double generation,
                              struct health_pcie *out, struct err *e)
{
    struct device *own = check->job->device ? NULL : device_open(check->job->part, e);
    if (err_failed(e))
        *out = read_path(check);
    else
        read_during_copies(check, own ? own : check->job->device, generation, out, e);
    device_close(own);
}

/* Every PCIe link up to the root port. With `traffic` they are read during copies. */
static void report_pcie(struct health_check *check, bool traffic, struct err *e)
{
    struct health_pcie pcie;
    if (traffic)
        read_with_traffic(check, telemetry_read(check->telemetry, GAUGE_PCIE_MAX_GENERATION).value,
                          &pcie, e);
    else
        pcie = read_path(check);
    pcie.traffic = traffic && !err_failed(e);
    pcie.virtual = processor_is_virtual() == 1;
    pcie.errors = pci_path_errors(&pcie.path, pcie.worst);
    health_report_pcie(check, &pcie);
}

/* Slurm and Kubernetes make IMEX channels for each job, and a container sees only its own. */
static bool channels_are_per_job(void)
{
    static const char *const signs[] = {
        "/etc/slurm",
        "/run/slurm",
        "/var/spool/slurmd",
        "/var/lib/kubelet",
        "/var/run/secrets/kubernetes.io",
        "/dev/termination-log", /* in a pod that has no token, too */
        "/.dockerenv",
        "/run/.containerenv",
    };
    for (size_t i = 0; i < COUNT(signs); i++)
        if (access(system_path("%s", signs[i]).text, F_OK) == 0)
            return true;
    return false;
}

/* In an NVLink domain that can span nodes, NCCL refuses to start without an IMEX channel. */
static void report_imex(struct job *job)
{
    bool needed = false;
    for (size_t i = 0; i < job->part_count; i++)
        needed |= json_get(job->parts[i].json, "fabric_cluster") != NULL;
    if (!needed)
        return;
    struct metric channels = {.name = "imex.channels",
                              .part = NODE_PART,
                              .unit = "",
                              .better = BETTER_HIGHER,
                              .params = json_object_new_object()};
    json_set_text(channels.params, "made", channels_are_per_job() ? "per-job" : "once");
    DIR *folder = opendir(system_path("/dev/nvidia-caps-imex-channels").text);
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        channels.value += fnmatch("channel[0-9]*", entry->d_name, 0) == 0;
    if (folder)
        closedir(folder);
    job_metric(job, channels);
}

static bool takes_work(const struct job *job)
{
    const struct part_state *state = &job->part->state;
    return job->device || !(state->busy || state->unusable || state->hidden || state->missing);
}

/* There is a job for each GPU, and one of them reads what belongs to none. */
static bool speaks_for_node(const struct job *job)
{
    return !job->chosen_count || job->chosen[0] == job->part;
}

static enum status run(struct job *job, const void *values, struct err *e)
{
    const struct options *options = values;
    if (speaks_for_node(job)) {
        ports_report(job);
        report_imex(job);
    }
    struct health_check check = {.job = job, .telemetry = telemetry_open(job->part, e)};
    if (check.telemetry && job->part->pci_id)
        check.model = catalog_gpu(job->part->pci_id, e);
    if (!err_failed(e)) {
        health_report_gpu(&check);
        bool traffic = !options->passive && !check.lost && takes_work(job) &&
                       telemetry_read(check.telemetry, GAUGE_C2C).value != 1;
        report_pcie(&check, traffic, e);
        health_check_finish(&check, e);
    }
    telemetry_close(check.telemetry);
    return e->status;
}

const struct bench bench_health = {
    .name = "health",
    .summary =
        "ECC, row remaps, PCIe path, GPU links, RDMA ports, temperature, power and throttling",
    .options = option_table,
    .options_size = sizeof(struct options),
    .target = BENCH_ON_GPU,
    .company = BENCH_TOGETHER,
    .passive = true,
    .no_retest = true,
    .absent = health_check_absent,
    .run = run,
};
