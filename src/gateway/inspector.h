/* Finding the hosts that a stream names: in a TLS ClientHello, or in each plain HTTP request.
 *
 * Bytes may be passed on as soon as they have been fed, since a server acts only on a whole hello
 * or head or at its end, and the piece that completes one is refused if it names the wrong host. */
#pragma once

#include <llhttp.h>

#include "base/buffer.h"
#include "model/policy.h"

enum stream_kind { STREAM_UNKNOWN, STREAM_TLS, STREAM_HTTP, STREAM_OTHER };
enum { MAX_HEAD_BYTES = 128 << 10, TLS_HANDSHAKE = 22 };

struct inspector {
    /* host is a normal name, or an address. */
    bool (*approve)(struct inspector *self, const char *host);
    enum stream_kind kind;
    bool done; /* nothing more can be learned */
    bool named;

    struct buffer start;
    size_t searched;
    llhttp_t parser;
    struct buffer target;
    struct buffer field;
    struct buffer host;
    size_t head_bytes;
    bool in_head;
    bool in_host;
    unsigned host_count;
    bool refused;
};

/* -EACCES if a host is not approved, -EBADMSG if it is malformed. A size of 0 is its end. */
MUST_CHECK int inspector_feed(struct inspector *self, const uint8_t *data, size_t size);
void inspector_clear(struct inspector *self);

/* The host of HOST[:PORT], as approve() gets it. */
MUST_CHECK int authority_host(const char *text, size_t length, char out[MAX_HOST_NAME + 1]);

/* hello.c: reads the start of a TLS stream. Returns -EAGAIN until that holds a whole ClientHello.
 * name becomes "" if it has none. */
MUST_CHECK int hello_read(const uint8_t *data, size_t size, char name[MAX_HOST_NAME + 1]);
