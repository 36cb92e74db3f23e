/* Telling remote.sh's marks from the bytes around them. The input is hostile. */
#include "shell/scanner.h"

#include <stdio.h>
#include <string.h>

void scanner_begin(struct scanner *scanner, const char *nonce)
{
    *scanner = (struct scanner){ 0 };
    snprintf(scanner->start, sizeof(scanner->start), "\036%s", nonce);
}

/* Returns the length of the mark at text, 0 if there is none, or -1 if more must come first. */
static ssize_t measure_mark(const struct scanner *scanner, const uint8_t *text, size_t left)
{
    size_t length = strlen(scanner->start);
    if (memcmp(text, scanner->start, LESSER(left, length)) != 0)
        return 0;
    if (left <= length)
        return -1;
    const uint8_t *end = memchr(text + length, '\n', LESSER(left - length, MAX_MARK_LINE));
    if (end)
        return end > text + length && text[length] ? end + 1 - text : 0;
    return left - length < MAX_MARK_LINE ? -1 : 0;
}

bool scanner_next(struct scanner *scanner, struct token *out)
{
    size_t left = scanner->in.size - scanner->consumed;
    const uint8_t *text = left ? scanner->in.data + scanner->consumed : NULL;
    const uint8_t *next = text;
    ssize_t mark = 0;
    while (next && (next = memchr(next, scanner->start[0], left - (size_t)(next - text))) &&
           (mark = measure_mark(scanner, next, left - (size_t)(next - text))) == 0)
        next++;
    *out = (struct token){ .data = text, .size = next ? (size_t)(next - text) : left };
    if (out->size == 0 && mark > 0) {
        size_t length = strlen(scanner->start);
        out->letter = (char)text[length];
        memcpy(out->line, text + length + 1, (size_t)mark - length - 2);
    }
    scanner->consumed += out->letter ? (size_t)mark : out->size;
    if (out->letter || out->size)
        return true;
    buffer_drop_front(&scanner->in, scanner->consumed);
    scanner->consumed = 0;
    return false;
}
