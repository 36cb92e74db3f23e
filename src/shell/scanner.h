/* Telling remote.sh's marks from the bytes around them. The input is hostile. */
#pragma once

#include "base/buffer.h"

enum { NONCE_SIZE = 25, MAX_MARK_LINE = 32 };

struct scanner {
    char start[1 + NONCE_SIZE]; /* of every mark */
    struct buffer in;           /* the caller appends to it */
    size_t consumed;
};

/* Bytes, which last until the scanner is next used; or with a letter, a mark. */
struct token {
    char letter;
    char line[MAX_MARK_LINE];
    const uint8_t *data;
    size_t size;
};

void scanner_begin(struct scanner *scanner, const char *nonce);
/* What may yet turn out to be a mark is held back. */
bool scanner_next(struct scanner *scanner, struct token *out);
