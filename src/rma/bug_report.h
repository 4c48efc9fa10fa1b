/* The vendor's own report on this machine. */
#pragma once

#include "catalog/wear.h"
#include "rma/redact.h"

/* Runs the script with no environment but a PATH of the system's folders and its own, in `scratch`,
 * and leaves what it wrote, redacted, at `path`. That may be there after a failure too.
 * ST_UNAVAILABLE if the script is not installed. */
enum status bug_report_take(const struct wear_bug_report *script, const struct redact *redact,
                            const char *scratch, const char *path, double timeout_s, struct err *e);
