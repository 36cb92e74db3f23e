/* The Chrome DevTools Protocol, over Chromium's pipe. What that calls a session is a link here,
 * and NULL is the link to the browser itself. Parameters are given as json_pack() takes them. */
#pragma once

#include "loop/loop.h"
#include "model/json.h"

enum { CDP_ID_SIZE = 48, CDP_MAX_MESSAGE_BYTES = 32 << 20 };

struct task;

struct call {
    int64_t id;
    const char *method;
    char link[CDP_ID_SIZE];
    bool pending;
    int failure;
    json_t *reply;
    LIST_ENTRY(call) entry;
};

struct cdp {
    struct loop *loop;
    void (*event)(struct cdp *cdp, const char *link, const char *method, const json_t *params);
    void (*lost)(struct cdp *cdp);
    int fd;
    struct watch watch;
    struct buffer in, out;
    bool skipping; /* the rest of a message that is too large */
    int64_t last_id;
    LIST_HEAD(, call) calls;
};

void cdp_open_take(struct cdp *cdp, int fd);
void cdp_close(struct cdp *cdp);
/* Fails the calls that wait on a link which has gone. */
void cdp_drop_link(struct cdp *cdp, const char *link);

/* Sends a command whose answer does not matter. */
void cdp_post(struct cdp *cdp, const char *link, const char *method, const char *format, ...);
/* Sends one, to be awaited later, so that several can be on their way. */
void cdp_send(struct cdp *cdp, struct call *call, const char *link, const char *method,
              const char *format, ...);
/* -EPROTO if the browser refused it, and -EMSGSIZE if the answer is too large. */
MUST_CHECK int cdp_await(struct task *task, struct call *call, int64_t patience);
/* Borrowed from the call; NULL unless it has succeeded. */
json_t *cdp_result(const struct call *call);
void cdp_forget(struct call *call);
#define auto_call AUTO(cdp_forget)

/* Sends and awaits. out may be NULL. */
MUST_CHECK int cdp_call(struct task *task, json_t **out, const char *link, const char *method,
                        const char *format, ...);

/* cdp_text.c */
/* Parses a message, which is changed in place and has a NUL after it. NULL if it is no JSON. */
json_t *cdp_parse(char *text, size_t size);
/* json_write(), but quick for a picture's base64. */
void cdp_write(json_t *value, struct buffer *out);
