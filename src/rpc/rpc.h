/* What the library and a keeper say to each other. A keeper outlives the programs that started it,
 * upgrades included, so this may only be added to.
 *
 * A connection carries one REQUEST, {"verb": ..., "args": {...}}. The answer is any number of ITEM
 * and OUTPUT frames, and then one REPLY or ERROR. To a request for a stream into the sandbox, the
 * answer starts with one byte, with the stream attached unless an ERROR follows. */
#pragma once

#include "base/error.h"
#include "model/json.h"
#include "model/source.h"
#include "wire/channel.h"

/* The descriptors that a keeper is started with. */
enum {
    KEEPER_FD_LAUNCHER = 3, /* carries the first request, "launch" or "release" */
    KEEPER_FD_LOCK = 4,     /* holds the sandbox's lock */
    KEEPER_FD_CREATOR = 5,  /* a pidfd of the process that the sandbox dies with */
    KEEPER_FD_COUNT,
};

/* Follows the id in a keeper's arguments if its creator is about to exit. */
#define KEEPER_BRIEF "--brief"

enum rpc_frame {
    RPC_REQUEST = 1,
    RPC_REPLY = 2,
    RPC_ERROR = 3,
    RPC_ITEM = 4,
    RPC_OUTPUT = 5,
    RPC_RECORDED = 6, /* follows the launch request, once the record has been written */
};

enum { RPC_MAX_BYTES = 32 << 20 };

/* A piece of what a command wrote. offset counts both of its streams together. */
struct chunk {
    enum source source;
    uint64_t offset;
    int64_t time_us;
    const uint8_t *data;
    size_t size;
};

MUST_CHECK int rpc_send_json(struct channel *channel, enum rpc_frame type, const json_t *value);
MUST_CHECK int rpc_send_request(struct channel *channel, const char *verb, const json_t *args);
MUST_CHECK int rpc_send_error(struct channel *channel, const struct cloche_error *error);
/* What goes before its data in a frame. */
void rpc_chunk_head(const struct chunk *chunk, struct buffer *out);
MUST_CHECK int rpc_send_chunk(struct channel *channel, const struct chunk *chunk);

/* Reads a frame that holds JSON. An ERROR frame is returned as that error. */
MUST_CHECK int rpc_read_json(struct frame *frame, json_t **out, struct cloche_error *err);
MUST_CHECK int rpc_read_chunk(struct frame *frame, struct chunk *out, struct cloche_error *err);
