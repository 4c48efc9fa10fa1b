#include "base/sha256.h"

#include <sha2.h>
#include <string.h>

#include "base/alloc.h"

static int by_text(const void *a, const void *b)
{
    return strcmp(((const struct sha256 *)a)->text, ((const struct sha256 *)b)->text);
}

struct sha256 sha256_of_files(char *const *paths, size_t count, struct err *e)
{
    struct sha256 *each = xcalloc(count, sizeof *each);
    for (size_t i = 0; i < count && !err_failed(e); i++)
        if (!SHA256File(paths[i], each[i].text))
            err_set(e, ST_INPUT, "%s: %m", paths[i]);
    struct sha256 whole = {0};
    if (count == 1) {
        whole = *each;
    } else {
        qsort(each, count, sizeof *each, by_text);
        for (size_t i = 0; i < count; i++)
            each[i].text[sizeof each->text - 1] = '\n';
        SHA256Data((const uint8_t *)each, count * sizeof *each, whole.text);
    }
    free(each);
    return whole;
}
