/* The keys of a configuration that nothing reads, which are most often misspelt. */
#pragma once

#include <stdio.h>

#include "base/json.h"

/* A "not applied" line for each. `written` is the file's own document, and `config` what is under
 * `superbench` after the overrides. Parameters are left to the mapping, which knows them. */
void sb_print_unknown(FILE *out, json_object *written, json_object *config);
