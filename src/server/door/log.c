/* The server's log. It has no query, header or body in it, since any may hold a secret. */
#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "server/door/door.h"

/* Rather than wait for a reader that has stalled, a line is dropped and counted. */
void server_log(struct server *server, const char *level, const char *message, json_t *fields)
{
    auto_json json_t *taken = fields;
    auto_json json_t *line = json_pack("{s:o,s:s,s:s}", "time", time_to_json(clock_wall_ms()),
                                       "level", level, "message", message);
    auto_buffer struct buffer text = { 0 };
    json_object_update(line, taken);
    json_write(line, &text);
    buffer_add_text(&text, "\n");
    pthread_mutex_lock(&server->mutex);
    server->dropped_lines += text.failed || fd_wait(STDERR_FILENO, POLLOUT, -1, 0) < 0 ||
                             write_all(STDERR_FILENO, text.data, text.size) < 0;
    pthread_mutex_unlock(&server->mutex);
}

/* A signed URL has its token in its path. */
static json_t *shown(const char *text)
{
    char printable[256];
    auto_buffer struct buffer plain = { 0 };
    bool hidden = http_decode(text, strlen(text), false, &plain) < 0 || text_has_credential(text) ||
                  text_has_credential((char *)plain.data);
    text_printable(printable, sizeof(printable), text, strlen(text));
    return json_string(hidden ? "(hidden)" : printable);
}

void visit_log(const struct visit *visit)
{
    const struct exchange *exchange = visit->exchange;
    const struct principal *principal = &visit->principal;
    bool ours = exchange->status == 500 && visit->error.code;
    if (visit->server->quiet && !ours)
        return;
    server_log(
        visit->server, ours ? "error" : "info", "request",
        json_pack("{s:s,s:o,s:o,s:s,s:i,s:I,s:s,s:s*,s:s*,s:s*,s:s*,s:s*}", "request_id",
                  exchange->id, "method", shown(exchange->method), "path", shown(exchange->path),
                  "operation", visit->label, "status", (int)exchange->status, "duration_us",
                  (json_int_t)(clock_wall_us() - exchange->started_us), "peer", exchange->peer,
                  "key", *principal->key_id ? principal->key_id : NULL, "owner",
                  principal_realm(principal), "error", visit->error.code ? visit->error.type : NULL,
                  "detail", ours ? visit->error.message : NULL, "sent_to",
                  *visit->detour.to.name.text ? visit->detour.to.name.text : NULL));
}
