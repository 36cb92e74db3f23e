/* cloche-serve: the parts that put the doors together. */
#pragma once

#include "server/door/door.h"

struct setup {
    struct http_settings http;
    struct http_address addresses[MAX_ADDRESSES];
    size_t address_count;
    struct capacity capacity;
};

/* setup.c: binds the addresses, and fills in both from args, which must outlive them. */
MUST_CHECK int setup_read(json_t *args, struct setup *setup, struct server *server,
                          struct cloche_error *err);

/* front.c */
void front_handle(struct exchange *exchange);

/* announce.c: says where it listens, and the first key if there is one. */
void announce(struct server *server, const struct setup *setup, const json_t *key, bool as_json);
/* Tells systemd, if that has asked. */
void notify_supervisor(const char *state);
