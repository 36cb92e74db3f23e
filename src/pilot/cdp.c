/* The link to Chromium. Much of what it says comes from pages, so none of it is trusted. */
#include <stdarg.h>
#include <sys/socket.h>

#include "pilot/pilot.h"

#define READ_BYTES (256 * KIB)
#define MAX_UNSENT_BYTES (128 * MIB)

static void finish(struct call *call, int failure)
{
    LIST_REMOVE(call, entry);
    call->pending = false;
    call->failure = failure;
}

static struct call *find_call(const struct cdp *cdp, int64_t id)
{
    struct call *call = NULL;
    LIST_FOREACH(call, &cdp->calls, entry)
        if (call->id == id)
            break;
    return call;
}

/* Of a message that cannot be used, the start still says whose answer it was. */
static void give_up_on(struct cdp *cdp, const char *text, int failure)
{
    const char *id = text_after(text, "{\"id\":");
    struct call *call = id ? find_call(cdp, strtoll(id, NULL, 10)) : NULL;
    if (call)
        finish(call, failure);
}

static void take_message(struct cdp *cdp, char *text, size_t size)
{
    const char *id = text_after(text, "{\"id\":");
    struct call *call = id ? find_call(cdp, strtoll(id, NULL, 10)) : NULL;
    if (id && !call)
        return;
    auto_json json_t *message = cdp_parse(text, size);
    if (call) {
        call->reply = take_ptr(&message);
        finish(call, get_member(call->reply, "result") ? 0 : -EPROTO);
    } else if (get_text(message, "method")) {
        cdp->event(cdp, get_text(message, "sessionId"), get_text(message, "method"),
                   get_member(message, "params"));
    }
}

static bool receive(struct cdp *cdp)
{
    struct buffer *in = &cdp->in;
    uint8_t *fresh = buffer_reserve(in, READ_BYTES);
    ssize_t got = fresh ? recv(cdp->fd, fresh, READ_BYTES, MSG_DONTWAIT) : 0;
    if (got <= 0)
        return got < 0 && (errno == EAGAIN || errno == EINTR);
    in->size += (size_t)got;
    uint8_t *start = in->data, *end = NULL;
    while ((end = memchr(fresh, '\0', (size_t)(in->data + in->size - fresh)))) {
        if (!cdp->skipping)
            take_message(cdp, (char *)start, (size_t)(end - start));
        cdp->skipping = false;
        start = fresh = end + 1;
    }
    buffer_drop_front(in, (size_t)(start - in->data));
    if (in->size > CDP_MAX_MESSAGE_BYTES) {
        in->data[in->size - 1] = '\0';
        give_up_on(cdp, (char *)in->data, -EMSGSIZE);
        cdp->skipping = true;
    }
    if (cdp->skipping || (in->size == 0 && in->capacity > 4 * MIB))
        buffer_clear(in);
    return true;
}

static void flush(struct cdp *cdp)
{
    ssize_t sent = send(cdp->fd, cdp->out.data, cdp->out.size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent > 0 && (size_t)sent == cdp->out.size) {
        explicit_bzero(cdp->out.data, cdp->out.size); /* it may be what a person typed */
        buffer_clear(&cdp->out);
    } else if (sent > 0) {
        buffer_drop_front(&cdp->out, (size_t)sent);
    }
    loop_watch(cdp->loop, &cdp->watch, cdp->fd, EPOLLIN | (cdp->out.size ? EPOLLOUT : 0));
}

static void ready(struct watch *watch, uint32_t events)
{
    struct cdp *cdp = CONTAINER_OF(watch, struct cdp, watch);
    if (events & EPOLLOUT)
        flush(cdp);
    if ((events & ~(uint32_t)EPOLLOUT) && !receive(cdp))
        cdp->lost(cdp);
}

void cdp_open_take(struct cdp *cdp, int fd)
{
    cdp->fd = fd;
    cdp->watch.ready = ready;
    loop_watch(cdp->loop, &cdp->watch, fd, EPOLLIN);
}

void cdp_close(struct cdp *cdp)
{
    loop_watch(cdp->loop, &cdp->watch, cdp->fd, 0);
    close_fd(&cdp->fd);
    buffer_clear(&cdp->in);
    buffer_clear(&cdp->out);
    cdp->skipping = false;
    cdp_drop_link(cdp, NULL);
}

void cdp_drop_link(struct cdp *cdp, const char *link)
{
    for (struct call *call = LIST_FIRST(&cdp->calls), *next = NULL; call; call = next) {
        next = LIST_NEXT(call, entry);
        if (!link || text_equal(call->link, link))
            finish(call, -EPROTO);
    }
}

/* Returns the command's id, or 0 if it was not sent. */
static int64_t transmit(struct cdp *cdp, const char *link, const char *method, const char *format,
                        va_list values)
{
    /* Chromium's ids are 32 bits wide. */
    cdp->last_id = cdp->last_id % INT32_MAX + 1;
    auto_json json_t *message =
        json_pack("{sI ss ss* so}", "id", (json_int_t)cdp->last_id, "method", method, "sessionId",
                  link, "params", json_vpack_ex(NULL, 0, format, values));
    if (!message || cdp->fd < 0 || cdp->out.size > MAX_UNSENT_BYTES)
        return 0;
    size_t before = cdp->out.size;
    json_write(message, &cdp->out);
    buffer_add(&cdp->out, "", 1);
    if (cdp->out.failed) {
        cdp->out.size = before;
        cdp->out.failed = false;
        return 0;
    }
    flush(cdp);
    return cdp->last_id;
}

static void expect(struct cdp *cdp, struct call *call, const char *link, const char *method,
                   int64_t id)
{
    cdp_forget(call);
    *call = (struct call){ .id = id, .method = method, .pending = id != 0, .failure = -EPROTO };
    KEEP(call->link, link);
    if (call->pending)
        LIST_INSERT_HEAD(&cdp->calls, call, entry);
}

void cdp_post(struct cdp *cdp, const char *link, const char *method, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    transmit(cdp, link, method, format, values);
    va_end(values);
}

void cdp_send(struct cdp *cdp, struct call *call, const char *link, const char *method,
              const char *format, ...)
{
    va_list values;
    va_start(values, format);
    expect(cdp, call, link, method, transmit(cdp, link, method, format, values));
    va_end(values);
}

int cdp_await(struct task *task, struct call *call, int64_t patience)
{
    int r = task_until(task, !call->pending, patience);
    if (r < 0 || call->failure == 0)
        return r;
    const char *said = get_text(get_member(call->reply, "error"), "message");
    if (call->failure == -EMSGSIZE)
        said = "its answer is too large";
    return error_typed(&task->err, call->failure, "internal", "the browser failed at %s: %.200s",
                       call->method, said ? said : "the page has gone");
}

json_t *cdp_result(const struct call *call)
{
    return get_member(call->reply, "result");
}

void cdp_forget(struct call *call)
{
    if (call->pending)
        finish(call, -EPROTO);
    json_decref(take_ptr(&call->reply));
}

int cdp_call(struct task *task, json_t **out, const char *link, const char *method,
             const char *format, ...)
{
    struct cdp *cdp = &task->pilot->cdp;
    int r = task_check(task);
    if (r < 0)
        return r;
    auto_call struct call call = { 0 };
    va_list values;
    va_start(values, format);
    expect(cdp, &call, link, method, transmit(cdp, link, method, format, values));
    va_end(values);
    r = cdp_await(task, &call, NO_DEADLINE);
    if (r == 0 && out)
        *out = json_incref(cdp_result(&call));
    return r;
}
