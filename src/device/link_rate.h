/* What a node's links to other nodes are made to carry. Nodes may differ in that by design. */
#pragma once

/* The interface that has a numeric address. All zero where the machine does not say. */
struct link_rate_interface {
    double gbps;      /* Gb/s */
    char adapter[24]; /* the PCI ids of its chip and board, or of the first below a bond or VLAN */
};
struct link_rate_interface link_rate_of_interface(const char *address);

/* The ports that a job between nodes takes. While most are well, one that is slow or down counts
 * as one of those, so that it excuses no figure. */
struct link_rate_ports {
    double each; /* GB/s, of a port or of its PCIe slot if that is less; 0 if there is none */
    int count, gpus;
};
struct link_rate_ports link_rate_of_ports(void);

/* GB/s for so many of the node's GPUs: their share of the ports, and at least one. */
double link_rate_share(struct link_rate_ports ports, double ranks);
