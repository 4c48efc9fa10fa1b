/* A report as people read it, before it has a format: compose/ builds one, a writer lays it out.
 * All text in it is printable and on one line, but is not escaped for any markup. */
#pragma once

#include "report/chart.h"

enum document_cell_kind {
    CELL_TEXT,
    CELL_READING, /* a figure among others: the writer marks it if its grade is WARN or worse */
    CELL_GRADE,   /* words that state the grade */
    CELL_COMMAND,
    CELL_BLANK, /* a line of underscores, to write on */
    CELL_CURVE, /* a digit for each point, its level from '0', or a space for none */
};

enum { CURVE_LEVELS = 7 };

struct document_cell {
    char *text;
    enum document_cell_kind kind;
    enum grade grade;
};

enum {
    COLUMN_RIGHT = 1,    /* aligned as numbers are */
    COLUMN_OPTIONAL = 2, /* may go where width is short */
};

struct column {
    char *title;
    unsigned flags;
    bool used; /* some cell has text; writers leave out the other columns */
};

enum block_kind {
    BLOCK_TITLE,
    BLOCK_VERDICT,
    BLOCK_HEADING, /* in a drawn document it may have a cell, a short name, and then has a grade */
    BLOCK_PARAGRAPH,
    BLOCK_CHART,  /* drawn only; `text` is a title, or empty */
    BLOCK_TABLE,  /* `text` is a caption, or empty */
    BLOCK_FIELDS, /* `text` is a title, or empty; the cells are pairs of name and value */
    BLOCK_LIST,   /* a cell an item */
    BLOCK_BADGES, /* drawn only: a list of short items, side by side */
    BLOCK_TILES,  /* drawn only; the cells are triples of name, value and note */
};

struct block {
    enum block_kind kind;
    enum grade grade;
    int level; /* of a heading, from 1 */
    char *text;
    struct column *columns;
    struct document_cell *cells; /* row after row */
    size_t column_count, cell_count;
    struct chart *chart;
    const char *fold;
};

enum depth {
    DEPTH_BRIEF, /* what an operator needs on a screen or two */
    DEPTH_FULL,
};

struct document {
    struct block **blocks;
    size_t block_count;
    int level; /* of the headings being added */
    enum depth depth;
    bool drawn;           /* for a writer that can show pictures */
    bool certificate;     /* it must fit its pages */
    json_object *records; /* borrowed by a drawn document, for the order in which things happened */
    /* A literal, or NULL. A writer may fold the blocks being added away under these words. */
    const char *fold;
};

struct part_report;

struct document_form {
    enum depth depth;
    bool drawn;
    json_object *records;
};

/* What the table of nodes says of one. It owns its texts. */
struct document_row {
    char *node, *gpus, *findings, *worst;
    enum grade grade;
    bool partial, host_only;
};

struct document_row document_row_of(const struct node_verdict *node);
void document_row_free(struct document_row *row);

/* Start from the grade that no node at all would have. */
struct document_totals {
    enum grade grade;
    bool partial, host_only;
    size_t node_count, nodes[GRADE_FAIL + 1], cases[GRADE_FAIL + 1];
};

void document_count(struct document_totals *totals, enum grade grade, bool partial, bool host_only);

struct document document_compose_node(const struct node_verdict *node, struct document_form form);

/* A report on several nodes is an overview, of rows that are worst first, and then its members:
 * each `whole`, or only with its findings. */
struct document document_compose_overview(const struct document_totals *totals,
                                          const struct document_row *rows, enum depth depth);
struct document document_compose_member(const struct node_verdict *node, struct document_form form,
                                        bool whole);

/* Its size grows with the bad nodes and the metrics, not with the good nodes. */
struct document document_compose_fleet(const void *fleet, struct document_form form);
struct document document_compose_comparison(const void *comparison, struct document_form form);
struct document document_compose_part(const struct part_report *part_report,
                                      struct document_form form);

struct document document_new(struct document_form form);
void document_free(struct document *document); /* leaves it empty */

/* Moves the blocks of `more` to the end. */
void document_append(struct document *document, struct document *more);

/* `text` may be NULL. Writers leave out a table, fields or list with no cells. */
struct block *document_add(struct document *document, enum block_kind kind, const char *text);
struct block *document_addf(struct document *document, enum block_kind kind, const char *format,
                            ...) PRINTF_LIKE(3);

struct chart *document_chart(struct document *document, enum chart_kind kind, enum grade grade,
                             char *owned_title);

/* `heading` may be NULL. A title starts with '>' for numbers, and then with '?' if it may go. */
struct block *document_table(struct document *document, const char *heading,
                             const char *const *titles);
#define TITLES(...) ((const char *const[]){__VA_ARGS__, NULL})

void block_column(struct block *table, const char *title, unsigned flags);

/* `text` may be NULL. A table's columns come before its cells. */
struct document_cell *block_cell(struct block *block, enum document_cell_kind kind,
                                 const char *text);
struct document_cell *block_cellf(struct block *block, enum document_cell_kind kind,
                                  const char *format, ...) PRINTF_LIKE(3);
struct document_cell *block_take(struct block *block, char *owned_text);
void block_grade(struct block *block, enum grade grade);

/* Adds nothing if there is no value. */
void block_field(struct block *fields, const char *name, enum document_cell_kind kind,
                 const char *value);

bool block_is_empty(const struct block *block);

/* The character that draws one point of a CELL_CURVE. */
const char *curve_glyph(char point);
