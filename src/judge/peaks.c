#include "judge/peaks.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "judge/state.h"

#define LEAST_NVLINK_GBPS 25 /* of one link to an NVSwitch, in any generation */
#define PCIE_PAYLOAD_SHARE 0.85
#define CORE_GBPS 10 /* about what one core can draw from memory */
enum { BOARD_GPUS = 8, SMALL_BOARD_GPUS = 4, MOST_BLAS_THREADS = 64, DIMM_BYTES = 8 };

static double count_kind(const struct run *run, const char *kind)
{
    double count = 0;
    for (size_t i = 0; i < run->part_count; i++)
        count += same_text(run->parts[i].kind, kind);
    return count;
}

/* A log gives its GPUs' names, and no PCI id. */
static const struct part *named_gpu(const struct entry *entry)
{
    const struct run *run = entry->judged->run;
    if (!part_is_node(entry->first->part))
        return run_find_part(run, entry->first->part);
    bool across_nodes = json_get(entry->first->context, "network");
    return run->part_count && (across_nodes || same_text(run->parts->kind, "gpu")) ? run->parts
                                                                                   : NULL;
}

struct peak_subject peak_subject_of(const struct judge_state *t, const struct entry *entry,
                                    bool switched)
{
    const struct run *own = entry->judged->run;
    bool described = own->part_count && !judged_run_is(entry->judged, "import");
    struct peak_subject s = {.state = t,
                             .metric = entry->first,
                             .run = described ? own : t->inventory->run,
                             .part = entry->identity,
                             .gpu = part_is_gpu(entry->first->part) ? entry->identity : NULL,
                             .switched = switched};
    bool of_all_gpus = part_is_node(entry->first->part) &&
                       !same_text(json_get_text(own->header, "backend"), "host");
    for (size_t i = 0; of_all_gpus && !s.gpu && i < s.run->part_count; i++)
        if (same_text(s.run->parts[i].kind, "gpu") && s.run->parts[i].pci_id)
            s.gpu = &s.run->parts[i];
    s.model = s.gpu ? catalog_gpu(s.gpu->pci_id, t->e) : NULL;
    const struct part *named =
        !s.model && judged_run_is(entry->judged, "import") ? named_gpu(entry) : NULL;
    if (named && !named->pci_id && (s.model = catalog_gpu_called(named->model, t->e))) {
        s.gpu = named;
        s.run = own;
    }
    return s;
}

static double param(const struct peak_subject *s, const char *key)
{
    return json_get_number(s->metric->params, key);
}

static const struct metric *health_of(const struct peak_subject *s, const char *name,
                                      const struct part *part)
{
    static const struct metric none = {.value = NAN};
    const struct metric *m = part ? judge_health_reading(s->state, name, part->name) : NULL;
    return m ? m : &none;
}

/* Whether or not the pairs were measured. */
static bool is_switched(const struct peak_subject *s)
{
    double switches = json_get_number(json_get(s->run->header, "host"), "link_switches");
    return s->switched || (health_of(s, "nvlink.up", s->gpu)->value > 0 &&
                           (switches > 0 || health_of(s, "fabric.ready", s->gpu)->value > 0));
}

static double either(double first, double second)
{
    return first > 0 ? first : second;
}

static double recorded(const struct peak_subject *s, double ways)
{
    (void)ways;
    return either(s->metric->nominal, s->metric->peak);
}

/* A record of a small array has no peak, since the cache may hold it; and that is only faster. */
static double memory(const struct peak_subject *s, double ways)
{
    return either(recorded(s, ways), s->model ? s->model->memory_gbps : 0);
}

/* "bf16" from the params, or from a name such as bf16.burst. DTYPE_COUNT if there is none. */
static int type_of(const struct metric *m)
{
    const char *named = json_get_text(m->params, "precision");
    named = named ? named : m->name;
    int type = 0;
    while (type < DTYPE_COUNT && strncmp(named, dtype_names[type], strlen(dtype_names[type])) != 0)
        type++;
    return type;
}

/* The least operations a second of one of the part's SMs, CUs or cores; 0 if unknown. */
static double least_rate(const struct peak_subject *s, json_object *part, int type)
{
    /* AMD's names go on with features, as in gfx942:sramecc+. */
    const char *arch = text_or(json_get_text(part, "arch"), "");
    char *name = xformat("%.*s", (int)strcspn(arch, ":"), arch);
    json_object *rates = json_get(s->architectures, name);
    free(name);
    return 1e6 * json_object_get_double(json_get(rates, "clock_mhz")) *
           json_object_get_double(json_get(rates, dtype_names[type]));
}

static double gpu_tflops(const struct peak_subject *s)
{
    int type = type_of(s->metric);
    if (!s->gpu || type == DTYPE_COUNT)
        return 0;
    const struct gpu_model *model = s->model;
    double units = either(json_get_number(s->gpu->json, "units"), model ? model->units : 0);
    double rate = either(model ? 1e6 * model->clock_mhz * model->per_clock[type] : 0,
                         least_rate(s, s->gpu->json, type));
    return units * rate / 1e12;
}

static double product(const struct peak_subject *s, double ways)
{
    return either(recorded(s, ways), gpu_tflops(s));
}

/* Each way. One lane is what a GPU keeps that is joined to its CPU chip to chip. */
static double pcie_gbps(double generation, double width)
{
    return generation >= 3 && width > 1 ? width * pow(2, generation - 3) * 128 / 130 : 0;
}

static double pcie(const struct peak_subject *s, double ways)
{
    json_object *context = s->metric->context;
    double generation = either(json_get_number(context, "pcie_max_generation"),
                               health_of(s, "pcie.generation", s->gpu)->nominal);
    double width = either(json_get_number(context, "pcie_max_width"),
                          health_of(s, "pcie.width", s->gpu)->nominal);
    return either(recorded(s, ways), ways * pcie_gbps(generation, width));
}

/* No less than a GB200's five links, whatever the driver listed. */
static double c2c(const struct peak_subject *s, double ways)
{
    return fmax(recorded(s, ways), ways * 5 * 44.712);
}

/* All the links of one GPU, each way. Bridged cards have links too, which join only pairs. */
static double links_gbps(const struct peak_subject *s)
{
    double listed = s->model ? s->model->links * s->model->link_gbps : 0;
    return either(
        listed, is_switched(s) ? LEAST_NVLINK_GBPS * health_of(s, "nvlink.up", s->gpu)->value : 0);
}

static double through_switch(const struct peak_subject *s, double ways)
{
    bool all_links = same_text(json_get_text(s->metric->params, "path"), "nvswitch");
    return either(recorded(s, ways), all_links ? ways * links_gbps(s) : 0);
}

/* Part of a board may be passed to a virtual machine without its links. On a board without
 * switches, each GPU has a seventh of its links for each of the others. */
static double gpu_links(const struct peak_subject *s, double ways)
{
    (void)ways;
    double ranks = param(s, "ranks") / param(s, "nodes"), all = s->gpu ? links_gbps(s) : 0;
    bool nvlink = health_of(s, "nvlink.up", s->gpu)->value > 0;
    bool whole_board = s->gpu && s->model && !s->gpu->pci_id && ranks == s->model->board_gpus;
    if (ranks >= BOARD_GPUS || whole_board || is_switched(s) ||
        (nvlink && ranks >= SMALL_BOARD_GPUS && ranks >= count_kind(s->run, "gpu")))
        return all;
    bool linked = nvlink || health_of(s, "xgmi.up", s->gpu)->value > 0;
    return linked ? all * (ranks - 1) / (BOARD_GPUS - 1) : 0;
}

/* One pair in a log, which gives no path. Switches join a whole board of eight, and the nodes of a
 * job. A board of four may have none, and then a third of a GPU's links lead to each peer. */
static double logged_pair(const struct peak_subject *s, double ways)
{
    if (!s->model || !s->model->board_gpus)
        return 0;
    double all = ways * links_gbps(s), gpus = count_kind(s->run, "gpu");
    if (same_text(s->gpu->kind, "rank") || gpus >= BOARD_GPUS)
        return all;
    return gpus == s->model->board_gpus ? all / (SMALL_BOARD_GPUS - 1) : 0;
}

/* From a rate such as "400 Gb/sec (4X NDR)". */
static double port_gbps(json_object *holder)
{
    const char *rate = json_get_text(holder, "rate");
    return rate ? strtod(rate, NULL) / 8 : 0;
}

/* A port's rate, or what the PCIe slot of `part` can carry if that is less. `health` judges a link
 * that trained low. */
static double through_slot(const struct peak_subject *s, const struct part *part, double gbps)
{
    bool gpu = part && same_text(part->kind, "gpu");
    double slot =
        pcie_gbps(health_of(s, gpu ? "pcie.generation" : "port.pcie.generation", part)->nominal,
                  health_of(s, gpu ? "pcie.width" : "port.pcie.width", part)->nominal);
    return slot > 0 ? fmin(gbps, PCIE_PAYLOAD_SHARE * slot) : gbps;
}

static double port(const struct peak_subject *s, double ways)
{
    return through_slot(s, s->part, either(recorded(s, ways), port_gbps(s->metric->params)));
}

/* Whether two ports lie behind one PCIe link: their addresses differ at most in the function. */
static bool share_slot(const struct part *a, const struct part *b)
{
    return a == b || (a->pci && b->pci && !strncmp(a->pci, b->pci, strcspn(a->pci, ".") + 1));
}

/* Of an active rail, even one that a container was not given; else 0. */
static double rail_gbps(const struct part *part)
{
    bool counts =
        part_has_role(part, "rail") && same_text(json_get_text(part->json, "state"), "ACTIVE");
    return counts ? either(json_get_number(part->json, "rate_gbps") / 8, port_gbps(part->json)) : 0;
}

/* What `ranks` of the node's GPUs have of its rails: their share, and at least one. */
static double share_of_rails(const struct peak_subject *s, double ranks)
{
    const struct part *parts = s->run->parts;
    double all = 0, fastest = 0;
    for (size_t i = 0; i < s->run->part_count; i++) {
        double own = rail_gbps(&parts[i]), adapter = 0;
        if (!(own > 0))
            continue;
        for (size_t k = 0; k < s->run->part_count; k++)
            adapter += share_slot(&parts[i], &parts[k]) ? rail_gbps(&parts[k]) : 0;
        own *= through_slot(s, &parts[i], adapter) / adapter;
        all += own;
        fastest = fmax(fastest, own);
    }
    return fmax(fastest, all * fmin(ranks / count_kind(s->run, "gpu"), 1));
}

/* For runs from before ports had roles: the fastest, and no more of them than there are ranks. */
static double fastest_ports(const struct peak_subject *s, double ranks)
{
    double fastest = 0, count = 0;
    for (const struct part *part = s->run->parts; part < s->run->parts + s->run->part_count;
         part++) {
        bool counts = !json_get(part->json, "role") &&
                      same_text(json_get_text(part->json, "state"), "ACTIVE");
        double gbps = counts ? through_slot(s, part, port_gbps(part->json)) : 0;
        count = gbps > fastest ? 1 : count + (gbps == fastest);
        fastest = fmax(fastest, gbps);
    }
    return fastest * fmin(count, ranks);
}

/* The network of one node of a job, or of its slowest node, which is the figure's nominal. All the
 * data also passes between a node's ranks, so where PCIe joins those, the rails do not set the
 * pace.
 */
static double rails(const struct peak_subject *s, double ways)
{
    if (!s->gpu)
        return 0;
    double ranks = param(s, "ranks") / param(s, "nodes");
    double all = either(share_of_rails(s, ranks), fastest_ports(s, ranks));
    all = fmin(ranks * through_slot(s, s->gpu, all / ranks), either(s->metric->nominal, INFINITY));
    return ranks > 1 ? fmin(all, gpu_links(s, ways)) : all;
}

/* The same from a log's fastest adapters. It does not show whether a card can reach them. */
static double logged_rails(const struct peak_subject *s, double ways)
{
    json_object *context = s->metric->context;
    double ranks = param(s, "ranks") / param(s, "nodes");
    double all = json_get_number(context, "adapter_gbps") *
                 fmin(json_get_number(context, "adapters"), ranks);
    if (!s->model || !s->model->board_gpus || !(all > 0 && ranks > 0))
        return 0;
    return ranks > 1 ? fmin(all, gpu_links(s, ways)) : all;
}

static double rails_of_rank(const struct peak_subject *s, double ways)
{
    return rails(s, ways) * param(s, "nodes") / param(s, "ranks");
}

/* Over PCIe or a network, the exchange of gradients can take longer than the arithmetic. */
static double training(const struct peak_subject *s, double ways)
{
    bool own_pace = param(s, "ranks") == 1 ||
                    (param(s, "nodes") == 1 && gpu_links(s, ways) >= either(links_gbps(s), 1));
    return own_pace ? product(s, ways) : 0;
}

/* Forward, a token takes two operations for each parameter; backward, four more. */
static double forward_time(const struct peak_subject *s, double ways)
{
    (void)ways;
    double operations = 2 * param(s, "parameters") * param(s, "batch") * param(s, "sequence");
    return operations / gpu_tflops(s) / 1e9;
}

static double step_time(const struct peak_subject *s, double ways)
{
    return training(s, ways) > 0 ? 3 * forward_time(s, ways) : 0;
}

static double tokens(const struct peak_subject *s, double ways)
{
    return 1e3 * param(s, "ranks") * param(s, "batch") * param(s, "sequence") / step_time(s, ways);
}

/* The firmware lists its modules only to root on bare metal. Anywhere else the cores and the
 * memory may be shared with others, and no peak holds. */
static double modules_gbps(const struct peak_subject *s)
{
    double modules = 0, rate = 0;
    for (size_t i = 0; i < s->state->entry_count; i++) {
        const struct metric *m = s->state->entries[i].first;
        modules = strcmp(m->name, "memory.modules") ? modules : m->value;
        rate = strcmp(m->name, "memory.rate") ? rate : m->value;
    }
    return modules * rate * DIMM_BYTES / 1e3;
}

static double host_memory(const struct peak_subject *s, double ways)
{
    (void)ways;
    double share = modules_gbps(s) / count_kind(s->run, "numa");
    return share > 0 ? fmin(share, CORE_GBPS * param(s, "threads")) : 0;
}

static double host_product(const struct peak_subject *s, double ways)
{
    (void)ways;
    int type = type_of(s->metric);
    json_object *part = s->part ? s->part->json : NULL;
    double cores = json_get_number(part, "units");
    if (type == DTYPE_COUNT || !(cores > 0 && modules_gbps(s) > 0))
        return 0;
    return fmin(cores, MOST_BLAS_THREADS) * least_rate(s, part, type) / 1e12;
}

peak_finder *peak_finder_named(const char *name)
{
    static const struct {
        const char *name;
        peak_finder *find;
    } finders[] = {
        {NULL, recorded},
        {"memory", memory},
        {"product", product},
        {"pcie", pcie},
        {"c2c", c2c},
        {"switch", through_switch},
        {"gpu_links", gpu_links},
        {"logged_pair", logged_pair},
        {"port", port},
        {"rails", rails},
        {"logged_rails", logged_rails},
        {"rails_of_rank", rails_of_rank},
        {"training", training},
        {"forward_time", forward_time},
        {"step_time", step_time},
        {"tokens", tokens},
        {"host_memory", host_memory},
        {"host_product", host_product},
    };
    for (size_t i = 0; i < COUNT(finders); i++)
        if (same_text(finders[i].name, name))
            return finders[i].find;
    return NULL;
}

double peak_power_share(const struct peak_subject *s)
{
    json_object *context = s->metric->context;
    double share = json_get_number(context, "power_limit_w") /
                   json_get_number(context, "default_power_limit_w");
    if (share > 0)
        return fmin(share, 1);
    share = 1;
    for (size_t i = 0; i < s->run->part_count; i++) {
        const struct part *part = &s->run->parts[i];
        if (!part_is_node(s->metric->part) && !same_text(part->name, s->metric->part))
            continue;
        const struct metric *limit = health_of(s, "power_limit", part);
        share = limit->value > 0 ? fmin(share, limit->value / limit->nominal) : share;
    }
    return share;
}
