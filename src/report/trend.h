/* A history, rendered. */
#pragma once

#include "report/report.h"
#include "trend/trend.h"

extern const struct report_kind trend_report; /* of a struct trend */

/* The values of its --format; ends with NULL. */
extern const char *const trend_formats[];
