/* The Model Context Protocol, whatever carries it. What a model asks for is hostile: it chooses
 * among the arguments that a tool lists, and the rest of each sandbox's spec is the user's. */
#pragma once

#include "ops/ops.h"

/* Every sandbox of a session has this label, with the session's tag. */
#define MCP_LABEL "cloche.mcp"

enum rpc_code {
    RPC_NOT_JSON = -32700,
    RPC_NOT_A_REQUEST = -32600,
    RPC_NO_METHOD = -32601,
    RPC_BAD_PARAMS = -32602,
    RPC_INTERNAL = -32603
};

/* It keeps nothing in memory, so that one over HTTP outlives the server. */
struct mcp_session {
    const char *tag;
    const json_t *spec;  /* the arguments that its sandboxes are created with */
    const char *sandbox; /* or the one that it is given, and may not remove */
    struct mcp_calls *calls;
    const char *computer;         /* a lasting one to browse in; else it makes one of its own */
    const char *computer_session; /* of that, the only one that it may use, and all that it has */
    const char *lock;             /* held for as long as it lasts, or NULL */
};

/* protocol.c */

/* The calls in hand, by which they are cancelled. */
struct mcp_calls *mcp_calls_new(void);
/* The answer to one message, or NULL if it needs none. Thread-safe. */
json_t *mcp_answer(const struct mcp_session *session, const struct call *call,
                   const json_t *message);
/* id may be NULL. */
json_t *mcp_error(const json_t *id, enum rpc_code code, const char *message);
bool mcp_knows_version(const char *version);

/* sandboxes.c */

/* The session's own, each as its Sandbox. */
MUST_CHECK int mcp_list_sandboxes(const struct mcp_session *session, const struct call *call,
                                  json_t **out, struct cloche_error *err);
/* Removes it, unless it has changed its workspace: then it is stopped, and this returns 1. */
MUST_CHECK int mcp_release_sandbox(const struct call *call, const json_t *sandbox,
                                   struct cloche_error *err);

/* computer.c */

/* Refuses a lasting computer whose network is not the one in the spec, if that has one. */
MUST_CHECK int mcp_check_computer(const struct mcp_session *session, const struct call *call,
                                  struct cloche_error *err);
/* Removes the one that the session has made for itself, if it has. */
MUST_CHECK int mcp_release_computer(const struct mcp_session *session, const struct call *call,
                                    struct cloche_error *err);

/* stdio.c: serves until stdin ends or a signal comes, and then releases what it has made. Of
 * session it takes the spec, the sandbox and the computer. */
MUST_CHECK int mcp_serve_stdio(const struct call *call, struct mcp_session session,
                               struct cloche_error *err);
