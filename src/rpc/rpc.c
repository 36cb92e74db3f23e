/* What the library and a keeper say to each other. Both are on the host and trust each other. */
#include "rpc/rpc.h"

#include "wire/guest.h"

int rpc_send_json(struct channel *channel, enum rpc_frame type, const json_t *value)
{
    auto_buffer struct buffer text = { 0 };
    json_write(value, &text);
    return text.size > RPC_MAX_BYTES ? -E2BIG : channel_send_buffer(channel, type, &text);
}

int rpc_send_request(struct channel *channel, const char *verb, const json_t *args)
{
    auto_json json_t *request = json_pack("{s:s,s:O?}", "verb", verb, "args", args);
    return request ? rpc_send_json(channel, RPC_REQUEST, request) : -ENOMEM;
}

int rpc_send_error(struct channel *channel, const struct cloche_error *error)
{
    auto_buffer struct buffer payload = { 0 };
    guest_error_encode(error, &payload);
    return channel_send_buffer(channel, RPC_ERROR, &payload);
}

void rpc_chunk_head(const struct chunk *chunk, struct buffer *out)
{
    put_u32(out, chunk->source);
    put_u64(out, chunk->offset);
    put_u64(out, (uint64_t)chunk->time_us);
}

int rpc_send_chunk(struct channel *channel, const struct chunk *chunk)
{
    auto_buffer struct buffer head = { 0 };
    rpc_chunk_head(chunk, &head);
    struct iovec parts[] = { { head.data, head.size }, { (void *)chunk->data, chunk->size } };
    return head.failed ? -ENOMEM : channel_send_parts(channel, RPC_OUTPUT, parts, 2);
}

int rpc_read_json(struct frame *frame, json_t **out, struct cloche_error *err)
{
    if (frame->type == RPC_ERROR) {
        guest_error_decode(&frame->payload, err);
        return negative(err->code);
    }
    json_t *value = json_read(frame->payload.next, frame->payload.left);
    if (!value)
        return error_say(err, -EBADMSG, "a message to or from the keeper is not JSON");
    *out = value;
    return 0;
}

int rpc_read_chunk(struct frame *frame, struct chunk *out, struct cloche_error *err)
{
    struct reader *reader = &frame->payload;
    out->source = read_below(reader, SOURCE_COUNT);
    out->offset = read_u64(reader);
    out->time_us = (int64_t)read_u64(reader);
    out->size = reader->left;
    out->data = read_bytes(reader, out->size);
    return read_end(reader) < 0 ? error_say(err, -EBADMSG, "the keeper sent damaged output") : 0;
}
