/* Commands that are printed for people to paste. Assay itself runs none through a shell. */
#pragma once

/* Adds `before` as it is, and then the word, quoted for a shell, to an allocated command. */
void shell_add_word(char **command, const char *before, const char *word);
