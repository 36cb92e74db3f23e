/* The port proxy: HTTP and WebSocket, to a port inside a sandbox. What answers there is hostile. */
#pragma once

#include "server/door/door.h"

/* Where a request goes, once it has been allowed. Each string must last as long as the visit, but
 * for sandbox and host. */
struct passage {
    const char *sandbox;
    uint16_t port;
    const char *path; /* what is left of the request's; "" is "/" */
    /* The page has a host name to itself. If not, it shares ours, and is confined. */
    bool own_origin;
    const char *host;                      /* for the Host header, or NULL for the usual one */
    void (*on_reply)(struct visit *visit); /* adds to the sandbox's reply, unless it is NULL */
};

/* forward.c */
MUST_CHECK int proxy_forward(struct visit *visit, const struct passage *passage,
                             struct cloche_error *err);

/* entrances.c */

struct port_name {
    uint16_t port;
    char sandbox[64];
};

/* Whether its Host is PORT-SANDBOX under the server's domain, or with a whole id under any. */
bool proxy_read_name(const struct visit *visit, struct port_name *out);
/* Whether it has one of the kinds that proxy_by_name() takes. */
bool proxy_has_credential(const struct visit *visit);
MUST_CHECK int proxy_by_name(struct visit *visit, const struct port_name *name,
                             struct cloche_error *err);
bool proxy_has_path(const char *path);
MUST_CHECK int proxy_by_path(struct visit *visit, struct cloche_error *err);
