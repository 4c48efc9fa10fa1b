/* The archive that goes back to a vendor with a part. docs/rma.md says what it holds. */
#pragma once

#include "trend/trend.h"

struct rma_request {
    const struct stream_input *input;  /* which is read once more */
    const struct trend_request *asked; /* with the part */
    const struct trend *trend;         /* what that gave */
    json_object *local_parts;          /* of this machine's inventory; may be NULL */
    const char *path;                  /* NULL: a name of its own, in the working directory */
    double timeout_s;                  /* for the vendor's script; 0 leaves that out */
};

/* Prints the archive's name. A failure of the vendor's script is one of the whole, but leaves the
 * archive, which says so. */
enum status rma_write(const struct rma_request *request, struct err *e);
