#include "base/system.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"

struct path system_path(const char *format, ...)
{
    struct path out;
    const char *root = getenv("ASSAY_HOST_ROOT");
    snprintf(out.text, sizeof(out.text), "%s", root ? root : "");
    size_t used = strlen(out.text);
    va_list args;
    va_start(args, format);
    vsnprintf(out.text + used, sizeof(out.text) - used, format, args);
    va_end(args);
    return out;
}

struct system_name system_node_name(void)
{
    struct system_name name = {""};
    const char *given = getenv("ASSAY_NODE_NAME");
    if (given && *given)
        snprintf(name.text, sizeof name.text, "%s", given);
    else if (gethostname(name.text, sizeof name.text - 1) != 0 || !*name.text)
        strcpy(name.text, "localhost");
    return name;
}

bool system_read_text(const char *path, char *out, size_t size)
{
    out[0] = '\0';
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    size_t length = 0;
    ssize_t got = 0;
    while (length + 1 < size && (got = read(fd, out + length, size - 1 - length)) > 0)
        length += (size_t)got;
    int reason = errno;
    close(fd);
    errno = reason;
    while (length > 0 && isspace((unsigned char)out[length - 1]))
        length--;
    out[length] = '\0';
    return got >= 0;
}

bool system_read_integer(const char *path, int64_t *out)
{
    char text[64], *end;
    if (!system_read_text(path, text, sizeof(text)))
        return false;
    long long value = strtoll(text, &end, strncmp(text, "0x", 2) == 0 ? 16 : 10);
    if (end == text) {
        errno = EINVAL;
        return false;
    }
    *out = value;
    return true;
}

char *system_find_value(const char *path, const char *key)
{
    FILE *file = fopen(system_path("%s", path).text, "re");
    if (!file)
        return NULL;
    char *line = NULL, *value = NULL;
    size_t size = 0;
    while (!value && getline(&line, &size, file) > 0) {
        if (strncmp(line, key, strlen(key)) != 0)
            continue;
        char *start = line + strlen(key);
        start += strspn(start, " \t:=\"");
        start[strcspn(start, "\"\n")] = '\0';
        value = xstrdup(start);
    }
    free(line);
    fclose(file);
    return value;
}
