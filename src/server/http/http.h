/* Serving HTTP, with a thread for each connection, in which a handler may wait. All that is
 * peculiar to libmicrohttpd ends here. Every byte from a client is hostile. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct exchange;
struct http_server;

struct http_settings {
    const char *certificate; /* PEM, or NULL; unix sockets do without */
    const char *private_key;
    unsigned max_connections;
    int64_t patience_ms; /* with a client that sends or takes nothing */
    /* Once the head has come. It replies, or says how to take the body. */
    void (*handle)(struct exchange *exchange);
    /* Once nothing more happens to an exchange that was handled. */
    void (*finish)(struct exchange *exchange);
    void *context;
};

/* One request and its reply. */
struct exchange {
    const struct http_settings *settings;
    const char *method;
    char *path;        /* as it was sent, escapes and all */
    const char *query; /* the same; "" for none */
    const char *fault; /* why it cannot be served whatever it asks for, or NULL */
    char id[65];
    char peer[64];
    bool secure;
    bool has_body;
    int64_t length; /* of the body, or -1 if it is chunked */
    int64_t started_us;
    unsigned status; /* 0 until there is a reply */
    void *state;     /* the handler's */
};

/* listen.c */

enum { MAX_ADDRESSES = 16 };

struct http_address {
    int fd;
    char url[160];
    bool local; /* only this machine can reach it */
    bool is_unix;
};

/* text is HOST:PORT, PORT or unix:PATH. */
MUST_CHECK int http_bind(const char *text, bool secure, struct http_address *out,
                         struct cloche_error *err);

/* daemon.c */

/* Fails if the certificate and the key cannot be served with. */
MUST_CHECK int http_check(const struct http_settings *settings, struct cloche_error *err);
/* settings must outlive it. */
MUST_CHECK int http_start(const struct http_settings *settings,
                          const struct http_address *addresses, size_t count,
                          struct http_server **out, struct cloche_error *err);
/* Takes no more connections, and cancels what is resumable. After grace_ms it cancels the rest.
 * Returns how many exchanges outlasted even that. */
size_t http_stop(struct http_server *server, int64_t grace_ms);

struct http_counts {
    size_t connections;
    size_t exchanges;
};

struct http_counts http_count(struct http_server *server);

/* request.c */

/* NULL if there is none. Not for use after an upgrade. */
const char *http_header(const struct exchange *exchange, const char *name);
void http_each_header(const struct exchange *exchange,
                      void (*visit)(void *context, const char *name, const char *value),
                      void *context);
/* Whether word is in that header's list, whatever its case or parameters. */
bool http_header_lists(const struct exchange *exchange, const char *name, const char *word);
bool http_list_has(const char *list, const char *word);

/* Becomes readable when the client leaves or the server stops. If the client can ask again, that is
 * as soon as the server begins to. The exchange owns it. */
MUST_CHECK int http_cancel_fd(struct exchange *exchange, bool resumable);

/* Once there is a reply, neither is called any more. */
struct http_body {
    void (*take)(struct exchange *exchange, const uint8_t *data, size_t size);
    void (*end)(struct exchange *exchange); /* must reply */
    bool streams;                           /* it may take any time, as long as it keeps coming */
};

void http_take_body(struct exchange *exchange, struct http_body body);

/* reply.c: each takes the place of an earlier reply. */

/* Takes over body, which may be NULL, as may type. */
void http_reply(struct exchange *exchange, unsigned status, const char *type, struct buffer *body);
/* Takes over fd, which is sent from its start. */
void http_reply_file(struct exchange *exchange, unsigned status, const char *type, int fd);
/* Adds more of the body to out. Returns 1, or 0 at the end, or a negative errno to cut it off. */
typedef int http_fill(struct exchange *exchange, struct buffer *out);
/* size may be -1. */
void http_reply_stream(struct exchange *exchange, unsigned status, const char *type, int64_t size,
                       http_fill *fill);
/* Runs in a thread of its own. fd does not block, and is closed afterwards. early came after the
 * head. */
typedef void http_takeover(struct exchange *exchange, int fd, struct buffer *early);
void http_reply_upgrade(struct exchange *exchange, const char *protocol, http_takeover *run);
/* As if there had been none. */
void http_withdraw_reply(struct exchange *exchange);
/* To the reply that there is. One that could split it is left out. */
void http_add_header(struct exchange *exchange, const char *name, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* target.c */

/* Appends text without its escapes; in a query, + is a space. -EINVAL for a broken escape. */
MUST_CHECK int http_decode(const char *text, size_t length, bool in_query, struct buffer *out);

struct http_parameter {
    struct buffer name; /* each has a NUL after it */
    struct buffer value;
    const char *raw; /* all of it, as it was sent */
    size_t raw_length;
};

/* Reads the next of *query, and moves that on. Returns 1, or 0 at the end. */
MUST_CHECK int http_next_parameter(const char **query, struct http_parameter *out);
void http_parameter_clear(struct http_parameter *parameter);
/* Returns whether the query has it. */
bool http_find_parameter(const char *query, const char *name, struct buffer *value);

struct http_range {
    int64_t first;
    int64_t last;
};

/* Returns 1 for a range of a file of that size, 0 if the header is to be ignored, or -ERANGE. */
MUST_CHECK int http_read_range(const char *header, int64_t size, struct http_range *out);

/* websocket.c */

bool http_wants_websocket(const struct exchange *exchange);
MUST_CHECK int http_accept_websocket(struct exchange *exchange, http_takeover *run,
                                     struct cloche_error *err);

/* form.c: a multipart/form-data body, as it comes. */

struct http_form;

struct http_form_reader {
    /* file_name is NULL if the part has none. */
    int (*part)(void *context, const char *name, const char *file_name, struct cloche_error *err);
    int (*data)(void *context, const uint8_t *data, size_t size, struct cloche_error *err);
    void *context;
};

MUST_CHECK int http_form_open(struct exchange *exchange, struct http_form_reader reader,
                              struct http_form **out, struct cloche_error *err);
MUST_CHECK int http_form_feed(struct http_form *form, const uint8_t *data, size_t size,
                              struct cloche_error *err);
/* Fails if the body was cut short. */
MUST_CHECK int http_form_end(struct http_form *form, struct cloche_error *err);
void http_form_free(struct http_form *form);
