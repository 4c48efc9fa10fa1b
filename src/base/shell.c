#include "base/shell.h"

#include <stdbool.h>
#include <string.h>

#include "base/alloc.h"

void shell_add_word(char **command, const char *before, const char *word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789_-+.,:/%=@";
    bool quoted = !*word || word[strspn(word, plain)];
    size_t length = strlen(*command);
    *command = xrealloc(*command, length + strlen(before) + 4 * strlen(word) + 3, 1);
    char *at = stpcpy(stpcpy(*command + length, before), quoted ? "'" : "");
    for (; *word; word++)
        at = stpcpy(at, *word == '\'' ? "'\\''" : (char[]){*word, '\0'});
    stpcpy(at, quoted ? "'" : "");
}
