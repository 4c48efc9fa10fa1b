/* What the files that give ports their roles share. */
#pragma once

#include "device/nic.h"

/* nic.c: every port, as a data port. */
size_t nic_list_ports(struct nic **out);
bool nic_id_is_efa(const char *pci_id);

/* nic_rails.c: makes rails of the ports that serve the GPUs, and may append a rail whose adapter
 * has left the bus. `allowed` has an entry for each port; with `all`, each of those is a rail, and
 * with `named`, a user has said that they are for GPUs. With `whole`, that list is of names which
 * are all there. */
struct nic_choice {
    const bool *allowed;
    bool all, named, whole;
};
void nic_choose_rails(struct nic **nics, size_t *count, struct nic_choice choice);
