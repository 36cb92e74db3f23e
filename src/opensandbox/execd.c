/* Running a script in the sandbox, and reading its events, of which each line has one. */
#include "base/text.h"
#include "opensandbox/client.h"

enum { MAX_EVENT_BYTES = 2 << 20, MAX_COMPLAINT_BYTES = 2000, INTERRUPT_TIMEOUT_MS = 5000 };

struct reading {
    struct exchange exchange;
    struct client *client;
    struct execution *execution;
    struct buffer line;
    struct buffer complaint;
    char interrupt[160]; /* the path for that */
    bool ended;
};

static void release(struct reading *self)
{
    buffer_clear(&self->line);
    buffer_clear(&self->complaint);
}

static int on_output(struct reading *self, bool is_stderr, const char *text,
                     struct cloche_error *err)
{
    struct execution *execution = self->execution;
    int r = execution->hear ? execution->hear(execution, is_stderr, text, err) : 0;
    if (r == 0 && self->complaint.size < MAX_COMPLAINT_BYTES)
        buffer_add_format(&self->complaint, "%s\n", text);
    return LESSER(r, 0);
}

/* The server holds its answer open for a second after the last event, so that is not waited for. */
static int on_event(struct reading *self, const json_t *event, struct cloche_error *err)
{
    const char *type = get_text(event, "type");
    const char *text = get_text(event, "text");
    if (text && (text_equal(type, "stdout") || text_equal(type, "stderr")))
        return on_output(self, text_equal(type, "stderr"), text, err);
    if (text_equal(type, "init") && is_plain_id(text))
        return text_format(self->interrupt, sizeof(self->interrupt), "/command?id=%s", text);
    self->ended = text_equal(type, "execution_complete") || text_equal(type, "error");
    if (!text_equal(type, "error"))
        return self->ended;
    error_say(err, -EIO, "a script in the sandbox failed");
    return http_quote(self->client,
                      self->complaint.size ? buffer_text(&self->complaint)
                                           : get_text(get_member(event, "error"), "evalue"),
                      err);
}

static int on_line(struct reading *self, struct cloche_error *err)
{
    const char *line = buffer_text(&self->line);
    self->line.size = 0;
    if (!line)
        return error_oom(err);
    line = text_after(line, "data:") ? text_after(line, "data:") : line;
    auto_json json_t *event = NULL;
    if (line[strspn(line, " ")] != '{')
        return 0;
    return json_read_bounded(line, strlen(line), &event, err) < 0
               ? error_wrap(err, -EBADMSG, "an event of the server's cannot be read")
               : on_event(self, event, err);
}

static int take(struct exchange *exchange, const char *data, size_t size, struct cloche_error *err)
{
    struct reading *self = CONTAINER_OF(exchange, struct reading, exchange);
    int r = 0;
    for (size_t at = 0, length = 0; r == 0 && at < size; at += length + 1) {
        const char *end = memchr(data + at, '\n', size - at);
        length = end ? (size_t)(end - data) - at : size - at;
        if (length > MAX_EVENT_BYTES - self->line.size)
            return error_say(err, -EBADMSG, "an event of the server's is too long");
        buffer_add(&self->line, data + at, length);
        r = end ? on_line(self, err) : 0;
    }
    return r;
}

int execd_run(struct client *client, struct execution *execution, struct cloche_error *err)
{
    auto_json json_t *body = json_pack("{s:s,s:b,s:O}", "command", execution->script, "background",
                                       false, "envs", execution->env);
    if (!body)
        return error_oom(err);
    AUTO(release)
    struct reading self = { { "POST", "/command", TO_SANDBOX, EXECD_PORT, body,
                              .timeout_ms = NO_TIMEOUT, execution->cancel_fd, take },
                            client,
                            execution };
    int r = http_ask(client, &self.exchange, NULL, err);
    if (self.ended)
        return r;
    /* To hang up does not stop it. */
    struct exchange interrupt = { "DELETE", self.interrupt, TO_SANDBOX, EXECD_PORT,
                                  .timeout_ms = INTERRUPT_TIMEOUT_MS };
    if (*self.interrupt)
        BEST_EFFORT(http_ask(client, &interrupt, NULL, &(struct cloche_error){ 0 }));
    return r < 0 ? r : error_say(err, -EPIPE, "the server broke off a command's output");
}
