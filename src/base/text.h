/* C strings and UTF-8. */
#pragma once

#include <string.h>

#include "base/cleanup.h"

/* False if either is NULL. */
static inline bool text_equal(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

/* What follows prefix in text, or NULL if text starts otherwise. */
static inline const char *text_after(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

/* The position of word in a NULL-terminated list, or -1. */
int text_index(const char *const *list, const char *word);

/* Whether word is one of the items that separators divide list into. */
bool text_has_word(const char *list, const char *separators, const char *word);

/* snprintf() for which truncation is -ENAMETOOLONG. */
MUST_CHECK int text_format(char *out, size_t size, const char *format, ...) PRINTF_LIKE(3, 4);

/* Reads the whole of text as decimal digits. Returns -EINVAL, or -ERANGE above max. */
MUST_CHECK int text_to_u64(const char *text, uint64_t max, uint64_t *out);

/* Copies data as one line of valid UTF-8 that is safe on a terminal, cut to fit. */
void text_printable(char *out, size_t out_size, const void *data, size_t size);

/* The same for a program's complaint: its lines are joined, and the space around it is dropped. */
void text_one_line(char *out, size_t out_size, const void *data, size_t size);
/* The length of the well-formed character at the start of data, or 0. */
size_t utf8_character(const uint8_t *data, size_t size);
bool utf8_is_valid(const void *data, size_t size);
/* How many bytes at the end are the start of a character that has more. */
size_t utf8_unfinished(const uint8_t *data, size_t size);
