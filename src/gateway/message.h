/* One direction of an HTTP/1.1 connection, parsed strictly and written anew. What comes out is
 * always framed as this says it is, so the far side cannot read it another way. */
#pragma once

#include <llhttp.h>
#include <zlib.h>

#include "gateway/replacer.h"

enum { HEAD_HAS_NO_BODY = 1 };
enum framing { FRAMING_LENGTH, FRAMING_HELD, FRAMING_CHUNKED, FRAMING_CLOSE };

struct message {
    /* Writes the start line and headers to head, but for the framing; and may set the fields under
     * "how". Returns 0, HEAD_HAS_NO_BODY or a negative errno. */
    int (*write_start)(struct message *self);
    llhttp_t parser;
    struct buffer start;  /* the target, or the reason */
    struct buffer fields; /* names and values by turns, each ended by a NUL */
    struct buffer head;
    struct buffer out;

    /* How the body is to be passed on. */
    const struct patterns *patterns; /* NULL to leave it as it is */
    bool inflates;
    bool may_chunk;

    enum framing framing;
    size_t field_ends;
    bool in_body;
    bool closes;        /* only the end of the connection can show that of the body */
    bool ended;         /* such a body has */
    struct buffer body; /* while it is held */
    struct buffer undecided;
    z_stream inflater;
    int failure;
};

void message_init(struct message *self, llhttp_type_t type,
                  int (*write_start)(struct message *self));
/* Returns how much it took, which is less than size only after a change of protocol. Sets
 * *upgraded. */
MUST_CHECK ssize_t message_feed(struct message *self, const uint8_t *data, size_t size,
                                bool *upgraded);
/* Call when the sender has closed. */
MUST_CHECK int message_finish(struct message *self);
void message_clear(struct message *self);

struct field_cursor {
    const char *name;
    const char *value;
};

/* Steps through the fields, from a zeroed cursor. */
bool message_next_field(const struct message *self, struct field_cursor *cursor);
/* The last such field's value, or NULL; *count, unless NULL, is how many there are. */
const char *message_field(const struct message *self, const char *name, size_t *count);
/* Whether name is in a list of names with spaces between. */
bool field_is_among(const char *name, const char *list);
#define FRAMING_FIELDS "content-length transfer-encoding trailer"
