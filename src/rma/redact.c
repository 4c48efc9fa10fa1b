#include "rma/redact.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <string.h>

#include "base/alloc.h"
#include "base/hostlist.h"
#include "base/text.h"
#include "record/record.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

enum { LONGEST_WORD = HOSTLIST_NAME_LIMIT, BASE64_LINE = 60 };

static size_t find_word(const struct redact *redact, const char *text, size_t length)
{
    char word[LONGEST_WORD + 1] = "";
    for (size_t i = 0; i < MIN(length, (size_t)LONGEST_WORD); i++)
        word[i] = (char)tolower((unsigned char)text[i]);
    return map_get(&redact->words, KEY(word));
}

static void add_word(struct redact *redact, const char *text, size_t length, size_t number)
{
    char *word = xformat("%.*s", (int)MIN(length, (size_t)LONGEST_WORD), text);
    for (char *letter = word; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    map_get_or_set(&redact->words, KEY(word), number);
    free(word);
}

void redact_add(struct redact *redact, const char *word, const char *own_node)
{
    size_t brief = strcspn(word, "."), own = strcspn(own_node, ".");
    add_word(redact, word, strlen(word), ++redact->count);
    if (word[brief] && !isdigit((unsigned char)*word) &&
        (brief != own || strncasecmp(word, own_node, own) != 0))
        add_word(redact, word, brief, redact->count);
}

void redact_free(struct redact *redact)
{
    map_free(&redact->words);
}

/* The length of a list such as "n[01-16]" that holds another node; or 0. */
static size_t match_list(const struct redact *redact, const char *text)
{
    size_t stem = strspn(text, ALPHANUMERIC "._-");
    size_t end = text[stem] == '[' ? stem + 1 + strspn(text + stem + 1, "0123456789,-") : 0;
    if (!end || text[end] != ']')
        return 0;
    end += 1 + strspn(text + end + 1, ALPHANUMERIC "._-");
    char *typed = xformat("%.*s", (int)end, text);
    struct hostlist list = {0};
    bool any = false;
    hostlist_parse(typed, &list, &(struct err){0});
    for (size_t i = 0; i < list.count; i++)
        any |= find_word(redact, list.names[i], strlen(list.names[i])) != MAP_NONE;
    hostlist_free(&list);
    free(typed);
    return any ? end : 0;
}

static size_t match_address(const char *text)
{
    size_t lengths[] = {strspn(text, "0123456789."), strspn(text, "0123456789abcdefABCDEF:.")};
    for (size_t i = 0; i < COUNT(lengths); i++) {
        char address[INET6_ADDRSTRLEN];
        size_t length = lengths[i];
        while (length && strchr(".:", text[length - 1]))
            length--;
        snprintf(address, sizeof address, "%.*s", (int)MIN(length, sizeof address - 1), text);
        if (inet_pton(i ? AF_INET6 : AF_INET, address, &(struct in6_addr){0}) == 1)
            return length;
    }
    return 0;
}

/* The longest word that ends where letters and digits do. A host may be named like a GPU. */
static size_t match_word(const struct redact *redact, const char *text, size_t *number)
{
    size_t found = 0, most = MIN(strspn(text, ALPHANUMERIC "._-:/"), (size_t)LONGEST_WORD);
    for (size_t length = 1; length <= most; length++) {
        size_t at =
            isalnum((unsigned char)text[length]) ? MAP_NONE : find_word(redact, text, length);
        bool is_part = length == 4 && (!strncmp(text, "gpu", 3) || !strncmp(text, "nic", 3) ||
                                       !strncmp(text, NODE_PART, 4));
        if (at != MAP_NONE && !is_part) {
            found = length;
            *number = at;
        }
    }
    return found;
}

static void put_text(const struct redact *redact, const char *text, bool addresses, FILE *out)
{
    for (const char *at = text; *at;) {
        size_t length, number = 0;
        if (!isalnum((unsigned char)*at)) {
            putc(*at++, out);
        } else if ((length = match_list(redact, at))) {
            fputs("others", out);
            at += length;
        } else if ((length = match_word(redact, at, &number))) {
            fprintf(out, "other-%zu", number);
            at += length;
        } else if (addresses && (at == text || at[-1] != '.') && (length = match_address(at))) {
            fputs("(address)", out);
            at += length;
        } else {
            length = strspn(at, ALPHANUMERIC);
            fwrite(at, 1, length, out);
            at += length;
        }
    }
}

static char *copy_text(const struct redact *redact, const char *text, bool addresses)
{
    char *copy = NULL;
    size_t size;
    FILE *out = open_memstream(&copy, &size);
    put_text(redact, text, addresses, out);
    fclose(out);
    return copy;
}

char *redact_text(const struct redact *redact, const char *text)
{
    return copy_text(redact, text, false);
}

static bool is_among(const char *key, const char *const *keys)
{
    while (*keys && strcmp(*keys, key) != 0)
        keys++;
    return *keys != NULL;
}

static json_object *copy_value(const struct redact *redact, const char *key, json_object *value)
{
    static const char *const dropped[] = {"environment", "env", "command", "processes", NULL};
    static const char *const own_words[] = {"type",   "part",  "kind",   "bench",  "name",  "unit",
                                            "better", "suite", "metric", "status", "level", NULL};
    static const char *const sentences[] = {"message", "reason", "note", "cause", "action",
                                            "repeat",  "peer",   "gid",  NULL};
    json_object *copy;
    if (json_object_is_type(value, json_type_object)) {
        copy = json_object_new_object();
        json_object_object_foreach (value, name, member)
            if (!is_among(name, dropped))
                json_object_object_add(copy, name, copy_value(redact, name, member));
    } else if (json_object_is_type(value, json_type_array)) {
        copy = json_object_new_array();
        json_array_foreach (item, value)
            json_object_array_add(copy, copy_value(redact, key, item));
    } else if (json_object_is_type(value, json_type_string) && !is_among(key, own_words)) {
        char *text = copy_text(redact, json_object_get_string(value), is_among(key, sentences));
        copy = json_object_new_string(text);
        free(text);
    } else {
        copy = json_object_get(value);
    }
    return copy;
}

json_object *redact_record(const struct redact *redact, json_object *record)
{
    json_object *copy = copy_value(redact, "", record);
    /* A node goes by its whole name, even where that begins with another's, or is a part's. */
    const char *node = text_or(json_get_text(record, "node"), "");
    size_t number = find_word(redact, node, strlen(node));
    if (number == MAP_NONE)
        json_set_text(copy, "node", node);
    else
        json_set_format(copy, "node", "other-%zu", number);
    return copy;
}

void redact_log(const struct redact *redact, FILE *in, FILE *out)
{
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, in)) > 0;) {
        /* A short name would turn up by chance in an encoded dump, which must stay whole. */
        size_t encoded = strspn(line, ALPHANUMERIC "+/=");
        if (encoded >= BASE64_LINE && line[encoded] == '\n') {
            fputs(line, out);
            continue;
        }
        for (const char *piece = line; piece < line + length; piece += strlen(piece) + 1) {
            put_text(redact, piece, false, out);
            if (piece + strlen(piece) < line + length)
                putc('\0', out);
        }
    }
    free(line);
}
