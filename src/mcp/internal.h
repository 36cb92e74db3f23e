/* Shared by the parts of the MCP door. */
#pragma once

#include "mcp/mcp.h"

/* Of each stream or file, in one answer: about 4,000 tokens. */
enum { MAX_SHOWN_BYTES = 16000 };
/* The longest that one call waits. A session over HTTP outlasts it. */
enum { MAX_WAIT_MS = 20 * 60 * 1000, DEFAULT_TIMEOUT_MS = 60000 };
/* What the usual models take, once it is in base64. */
enum { MAX_IMAGE_BYTES = 3 << 20 };
#define NOT_TEXT "[some bytes are not text, and are shown as \xef\xbf\xbd]"
#define DEFAULT_SANDBOX "default"

/* One use of a tool. */
struct use {
    const struct tool *tool;
    const struct mcp_session *session;
    const struct call *call;
    const json_t *given;
    json_t *args;       /* for the operation: what is given of its fields, and the sandbox */
    struct buffer text; /* for the model */
    json_t *images;     /* as content */
    bool failed;        /* although the operation did not */
};

#define TOOL(name) int name(struct use *use, struct cloche_error *err)

struct tool {
    const char *name;
    const char *operation;
    const char *about;
    const char *borrowed;    /* the names of those of the operation's fields that it takes */
    const struct field *own; /* and its own */
    TOOL((*run));
    bool in_sandbox;
    bool in_session; /* of a computer */
    bool manages;    /* sandboxes, and so is left out where one is given */
};

/* tools.c */
json_t *tools_describe(const struct mcp_session *session);
/* NULL if there is no such tool. */
json_t *tools_use(const struct mcp_session *session, const struct call *call, const char *name,
                  const json_t *given);
/* Calls the tool's operation with use->args. */
MUST_CHECK int use_call(struct use *use, json_t **out, struct cloche_error *err);

/* computer.c */
bool mcp_can_browse(const struct mcp_session *session);
/* The arguments that name its computer. */
json_t *mcp_computer_key(const struct mcp_session *session);
/* Sets the computer and its session in use->args. */
MUST_CHECK int use_find_session(struct use *use, struct cloche_error *err);
/* Calls operation with use->args; if need be it first makes or starts the computer. */
MUST_CHECK int use_call_computer(struct use *use, const char *operation, json_t **out,
                                 struct cloche_error *err);

/* browser.c */
extern const struct field browser_tool_fields[];
TOOL(tool_browser);

/* sandboxes.c */
/* Takes over args. out may be NULL. */
MUST_CHECK int mcp_ask(const struct call *call, const char *operation, json_t *args, json_t **out,
                       struct cloche_error *err);
/* Has the request sent to the next node of the fleet on which the session has something. */
void mcp_pass_on(const struct mcp_session *session, const struct call *call);
/* Sets the sandbox in use->args, and makes the default one if need be. */
MUST_CHECK int use_find_sandbox(struct use *use, struct cloche_error *err);
TOOL(tool_create_sandbox);
TOOL(tool_list_sandboxes);
TOOL(tool_remove_sandbox);

/* commands.c */
TOOL(tool_run_command);
TOOL(tool_read_output);
TOOL(tool_signal_command);

/* code.c */
TOOL(tool_run_code);

/* files.c */
/* The media type of an image that models take, or NULL. */
const char *image_type(const struct buffer *bytes);
MUST_CHECK int use_add_image(struct use *use, const char *type, const struct buffer *bytes);
TOOL(tool_read_file);
TOOL(tool_write_file);
TOOL(tool_edit_file);
TOOL(tool_list_files);

/* text.c */

/* Adds data as text, with its middle left out if it is long, and a line break. Returns how many
 * bytes were left out. */
size_t text_add_cut(struct buffer *out, const void *data, size_t size);
/* Adds data, with U+FFFD for what is not UTF-8. Returns whether all of it was. */
bool text_add_lossy(struct buffer *out, const void *data, size_t size);
/* Ends the last line, if there is one. */
void text_end_line(struct buffer *out);
