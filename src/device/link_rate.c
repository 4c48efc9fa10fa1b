#include "device/link_rate.h"

#include <glob.h>
#include <ifaddrs.h>
#include <libgen.h>
#include <math.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/stats.h"
#include "device/nic.h"
#include "device/pci.h"

static void name_adapter(struct link_rate_interface *out, const char *name)
{
    static const char *const places[] = {"device", "lower_*/device", "lower_*/lower_*/device"};
    for (size_t i = 0; i < COUNT(places) && !*out->adapter; i++) {
        glob_t found;
        char real[PATH_MAX];
        int64_t board;
        if (glob(system_path("/sys/class/net/%s/%s", name, places[i]).text, 0, NULL, &found))
            continue;
        const char *pci = realpath(found.gl_pathv[0], real) ? basename(real) : "";
        if (system_read_integer(system_path("/sys/bus/pci/devices/%s/subsystem_device", pci).text,
                                &board))
            snprintf(out->adapter, sizeof out->adapter, "%s:%04x", pci_id_of(pci).text,
                     (uint16_t)board);
        globfree(&found);
    }
}

static bool has_address(const struct ifaddrs *entry, const char *address)
{
    char text[NI_MAXHOST];
    int family = entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    socklen_t size = family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
    return (family == AF_INET || family == AF_INET6) &&
           !getnameinfo(entry->ifa_addr, size, text, sizeof text, NULL, 0, NI_NUMERICHOST) &&
           !strcmp(text, address);
}

struct link_rate_interface link_rate_of_interface(const char *address)
{
    struct link_rate_interface found = {0};
    struct ifaddrs *all;
    if (!address || getifaddrs(&all) != 0)
        return found;
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        if (!has_address(entry, address))
            continue;
        /* "eth0:1" is a second address of eth0. */
        char *name = xformat("%.*s", (int)strcspn(entry->ifa_name, ":"), entry->ifa_name);
        int64_t mbps;
        if (system_read_integer(system_path("/sys/class/net/%s/speed", name).text, &mbps) &&
            mbps > 0)
            found.gbps = (double)mbps / 1000;
        name_adapter(&found, name);
        free(name);
    }
    freeifaddrs(all);
    return found;
}

static double carried_by(const struct nic *nic, const struct nic *all, size_t count, bool rails)
{
    double slot = PCI_PAYLOAD_SHARE * pci_gbps_between(nic->pci, nic->gpu), sharers = 0;
    for (const struct nic *other = all; other < all + count; other++)
        sharers += other->active && nic_is_fabric(other, rails) &&
                   !strncmp(other->pci, nic->pci, strcspn(nic->pci, "."));
    /* A bond's members may be in several slots. */
    return fmin(nic->rate_gbps / 8, slot > 0 && !nic->bond.count ? slot / sharers : INFINITY);
}

struct link_rate_ports link_rate_of_ports(void)
{
    struct nic *nics;
    size_t count = nic_list_adapters(&nics, &(struct err){0}), active = 0, rails = 0;
    for (size_t i = 0; i < count; i++)
        rails += nics[i].role == NIC_RAIL;
    double *rates = xcalloc(count + 1, sizeof *rates);
    for (size_t i = 0; i < count; i++)
        if (nics[i].active && nic_is_fabric(&nics[i], rails))
            rates[active++] = carried_by(&nics[i], nics, count, rails);
    stats_sort(rates, active);
    struct link_rate_ports ports = {rates[active / 2],
                                    (int)(rails && 2 * active > rails ? rails : active), 0};
    struct pci_gpu *gpus;
    ports.gpus = (int)pci_list_gpus(&gpus);
    free(gpus);
    free(rates);
    free(nics);
    return ports;
}

double link_rate_share(struct link_rate_ports ports, double ranks)
{
    return ports.each * fmax(ports.count * fmin(ranks / MAX(ports.gpus, 1), 1), 1);
}
