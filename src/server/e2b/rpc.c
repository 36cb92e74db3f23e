/* Connect's streams, in JSON: each frame is a byte of flags, a big-endian length, and a message. */
#include <endian.h>

#include "base/clock.h"
#include "model/spec.h"
#include "server/e2b/internal.h"

enum { HEAD_BYTES = 5, END_FLAG = 2, DEFAULT_BEAT_S = 90, SETTLE_MS = 2000 };

static void write_frame(struct buffer *out, uint8_t flags, json_t *value)
{
    auto_json json_t *message = value;
    size_t start = out->size;
    buffer_add(out, (uint8_t[HEAD_BYTES]){ flags }, HEAD_BYTES);
    json_write(message, out);
    out->failed |= !message;
    uint32_t length = htobe32((uint32_t)(out->size - start - HEAD_BYTES));
    if (!out->failed)
        memcpy(out->data + start + 1, &length, sizeof(length));
}

void rpc_write(struct buffer *out, json_t *message)
{
    write_frame(out, 0, message);
}

void rpc_write_end(struct buffer *out, const struct cloche_error *error)
{
    write_frame(out, END_FLAG,
                error ? json_pack("{s:o}", "error", rpc_describe_error(error)) : json_object());
}

int rpc_take(const struct visit *visit, struct span *in, json_t **out, struct cloche_error *err)
{
    uint32_t length = 0;
    if (in->size < HEAD_BYTES)
        return 0;
    memcpy(&length, in->data + 1, sizeof(length));
    length = be32toh(length);
    if (in->data[0] != 0)
        return error_say(err, -EINVAL, "a frame has flags; send messages without compression");
    if (length > visit->server->max_body_bytes)
        return error_say(err, -E2BIG, "a message is longer than %lld bytes",
                         (long long)visit->server->max_body_bytes);
    if (length > in->size - HEAD_BYTES)
        return 0;
    int r = json_read_bounded(in->data + HEAD_BYTES, length, out, err);
    *in = (struct span){ in->data + HEAD_BYTES + length, in->size - HEAD_BYTES - length };
    return r < 0 ? r : 1;
}

static int64_t header_number(const struct parley *self, const char *name, uint64_t most)
{
    const char *text = http_header(self->visit->exchange, name);
    uint64_t value = 0;
    return text && text_to_u64(text, UINT64_MAX, &value) == 0 ? (int64_t)LESSER(value, most) : 0;
}

int rpc_begin_stream(struct parley *self, struct cloche_error *err)
{
    if (!http_header_lists(self->visit->exchange, "Content-Type", RPC_STREAM_TYPE))
        return error_say(err, -EOPNOTSUPP, "only " RPC_STREAM_TYPE " is spoken here");
    json_t *message = NULL;
    struct span body = { self->visit->body.data, self->visit->body.size };
    int r = rpc_take(self->visit, &body, &message, err);
    self->body = parley_keep(self, message);
    buffer_clear(&self->visit->body);
    if (r < 0 || !self->body || body.size > 0)
        return r < 0 ? r : error_say(err, -EINVAL, "the body must be one whole frame");
    int64_t beat_s = header_number(self, "Keepalive-Ping-Interval", DEFAULT_BEAT_S);
    int64_t timeout_ms = header_number(self, "Connect-Timeout-Ms", MAX_DURATION_MS);
    self->beat_ms = (beat_s ? beat_s : DEFAULT_BEAT_S) * 1000;
    self->deadline = timeout_ms ? deadline_after(timeout_ms) : 0;
    return 0;
}

int rpc_cut(struct parley *self)
{
    struct cloche_error ignored;
    parley_ask(self, "sandbox.wait",
               json_pack("{s:s,s:[s,s,s,s,s,s],s:i}", "sandbox", sandbox_id(self), "states",
                         "stopping", "stopped", "crashed", "failed", "removing", "removed",
                         "timeout_ms", SETTLE_MS),
               &ignored);
    return -EPIPE;
}

int rpc_end_in_failure(struct parley *self, const struct cloche_error *error, struct buffer *out)
{
    if (error->code == -ECANCELED || error->code == -ESRCH)
        return error->code == -ESRCH ? rpc_cut(self) : -ECANCELED;
    rpc_write_end(out, error);
    return 0;
}
