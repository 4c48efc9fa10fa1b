/* The whole report, as GitHub-flavoured Markdown. */
#include <ctype.h>
#include <string.h>

#include "report/document.h"
#include "report/formats.h"

static bool is_word_character(char c)
{
    return isalnum((unsigned char)c);
}

/* Escapes only where a character would be markup, so that the source stays easy to read. */
static bool is_markup(const char *text, size_t at)
{
    char c = text[at], next = text[at + 1];
    if (c == '_')
        return at == 0 || !is_word_character(text[at - 1]) || !is_word_character(next);
    if (c == '&')
        return is_word_character(next) || next == '#';
    if (c == '.' || c == ')')
        return at > 0 && (next == ' ' || !next) && at < 10 && strspn(text, "0123456789") == at;
    if (strchr("#>+-", c))
        return at == 0 && next != '=' && !isdigit((unsigned char)next);
    return strchr("\\`*[]|~$", c);
}

static void write_text(FILE *out, const char *text)
{
    text += strspn(text, " ");
    for (size_t at = 0; text[at]; at++) {
        if (text[at] == '<' && strncmp(text + at, "<= ", 3) != 0) {
            fputs("&lt;", out);
            continue;
        }
        if (is_markup(text, at))
            fputc('\\', out);
        fputc(text[at], out);
    }
}

static void write_bold(FILE *out, const char *text)
{
    fputs("**", out);
    write_text(out, text);
    fputs("**", out);
}

static void write_cell(FILE *out, const struct document_cell *cell)
{
    bool stands_out = cell->grade >= GRADE_WARN;
    if (cell->kind == CELL_CURVE) {
        for (const char *point = cell->text; *point; point++)
            fputs(curve_glyph(*point), out);
    } else if (cell->kind == CELL_BLANK) {
        fputs(cell->text, out);
    } else if (cell->kind == CELL_COMMAND && !strpbrk(cell->text, "`<|")) {
        fprintf(out, "`%s`", cell->text);
    } else if (cell->kind == CELL_GRADE && stands_out) {
        write_bold(out, cell->text);
    } else {
        write_text(out, cell->text);
        if (cell->kind == CELL_READING && stands_out)
            fprintf(out, " **%s**", grade_name(cell->grade));
    }
}

static void write_table(FILE *out, const struct block *table)
{
    for (size_t c = 0; c < table->column_count; c++) {
        if (!table->columns[c].used)
            continue;
        fputs("| ", out);
        write_text(out, table->columns[c].title);
        fputc(' ', out);
    }
    fputs("|\n", out);
    for (size_t c = 0; c < table->column_count; c++)
        if (table->columns[c].used)
            fputs(table->columns[c].flags & COLUMN_RIGHT ? "|--:" : "|---", out);
    fputs("|\n", out);
    for (size_t row = 0; row < table->cell_count; row += table->column_count) {
        for (size_t c = 0; c < table->column_count; c++) {
            if (!table->columns[c].used)
                continue;
            fputs("| ", out);
            write_cell(out, &table->cells[row + c]);
            fputc(' ', out);
        }
        fputs("|\n", out);
    }
}

static void write_items(FILE *out, const struct block *block)
{
    for (size_t i = 0; i < block->cell_count; i++) {
        fputs("- ", out);
        if (block->kind == BLOCK_FIELDS) {
            bool warns = block->grade >= GRADE_WARN && !*block->text; /* with no title to do so */
            (warns ? write_bold : write_text)(out, block->cells[i++].text);
            fputs(": ", out);
        }
        write_cell(out, &block->cells[i]);
        fputc('\n', out);
    }
}

static void write_block(FILE *out, const struct block *block)
{
    if (block->kind == BLOCK_TITLE || block->kind == BLOCK_HEADING)
        fprintf(out, "%.*s ", block->kind == BLOCK_TITLE ? 1 : block->level + 1, "######");
    if (block->kind == BLOCK_VERDICT || (block->kind == BLOCK_FIELDS && *block->text))
        write_bold(out, block->text);
    else
        write_text(out, block->text);
    if (*block->text)
        fputs(block->cell_count > 0 ? "\n\n" : "\n", out);

    if (block->kind == BLOCK_TABLE)
        write_table(out, block);
    else
        write_items(out, block);
}

void markdown_write(FILE *out, const struct document *document)
{
    for (size_t i = 0; i < document->block_count; i++) {
        if (block_is_empty(document->blocks[i]))
            continue;
        if (i > 0)
            fputc('\n', out);
        write_block(out, document->blocks[i]);
    }
}
