/* JSON-RPC, and the methods of MCP that a server of tools has. */
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/queue.h>

#include "base/text.h"
#include "mcp/internal.h"

/* The newest first. */
static const char *const versions[] = { "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05",
                                        NULL };

struct running {
    const char *tag;
    const char *caller;
    const json_t *id;
    int cancel_fd;
    LIST_ENTRY(running) link;
};

struct mcp_calls {
    pthread_mutex_t mutex;
    LIST_HEAD(, running) all;
};

struct mcp_calls *mcp_calls_new(void)
{
    struct mcp_calls *calls = calloc(1, sizeof(*calls));
    if (calls)
        pthread_mutex_init(&calls->mutex, NULL);
    return calls;
}

bool mcp_knows_version(const char *version)
{
    return text_index(versions, version) >= 0;
}

json_t *mcp_error(const json_t *id, enum rpc_code code, const char *message)
{
    return json_pack("{s:s,s:O?,s:{s:i,s:s}}", "jsonrpc", "2.0", "id", id, "error", "code", code,
                     "message", message);
}

static json_t *success(const json_t *id, json_t *result)
{
    return json_pack("{s:s,s:O,s:o}", "jsonrpc", "2.0", "id", id, "result", result);
}

static json_t *introduce(const struct mcp_session *session, const json_t *params)
{
    const char *asked = get_text(params, "protocolVersion");
    return json_pack(
        "{s:s,s:{s:{}},s:{s:s,s:s,s:s},s:s++}", "protocolVersion",
        mcp_knows_version(asked) ? asked : versions[0], "capabilities", "tools", "serverInfo",
        "name", "cloche", "title", "Cloche", "version", CLOCHE_VERSION, "instructions",
        "These tools work in an isolated Linux sandbox, which needs no set-up. Files and "
        "background commands last from call to call.",
        get_member(session->spec, "workspace")
            ? " The user's project is at /workspace, as a copy whose changes the user reviews."
            : "",
        " Its mounts, network and limits are the user's choice, and no tool changes them.");
}

static void cancel(const struct mcp_session *session, const struct call *call, const json_t *id)
{
    struct running *each = NULL;
    bool found = false;
    pthread_mutex_lock(&session->calls->mutex);
    LIST_FOREACH(each, &session->calls->all, link)
        if (text_equal(each->tag, session->tag) && text_equal(each->caller, call->caller) &&
            json_equal(each->id, id))
            found = eventfd_write(each->cancel_fd, 1) == 0;
    pthread_mutex_unlock(&session->calls->mutex);
    if (!found && call->detour)
        mcp_pass_on(session, call);
}

/* The call ends if its caller leaves, or cancels it. Then it gets no answer. */
static json_t *call_tool(const struct mcp_session *session, struct call call, const json_t *id,
                         const json_t *params)
{
    auto_close int own_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    auto_close int either_fd = epoll_create1(EPOLL_CLOEXEC);
    if (epoll_ctl(either_fd, EPOLL_CTL_ADD, own_fd, &(struct epoll_event){ EPOLLIN }) < 0 ||
        epoll_ctl(either_fd, EPOLL_CTL_ADD, call.cancel_fd, &(struct epoll_event){ EPOLLIN }) < 0)
        return mcp_error(id, RPC_INTERNAL, "too many calls are in hand");
    call.cancel_fd = either_fd;
    struct running running = { session->tag, call.caller, id, own_fd };
    pthread_mutex_lock(&session->calls->mutex);
    LIST_INSERT_HEAD(&session->calls->all, &running, link);
    pthread_mutex_unlock(&session->calls->mutex);
    auto_json json_t *result =
        tools_use(session, &call, get_text(params, "name"), get_member(params, "arguments"));
    pthread_mutex_lock(&session->calls->mutex);
    LIST_REMOVE(&running, link);
    pthread_mutex_unlock(&session->calls->mutex);
    if (eventfd_read(own_fd, &(eventfd_t){ 0 }) == 0)
        return NULL;
    return result ? success(id, take_ptr(&result))
                  : mcp_error(id, RPC_BAD_PARAMS, "there is no such tool; tools/list lists them");
}

static json_t *answer_one(const struct mcp_session *session, const struct call *call,
                          const json_t *message)
{
    const char *method = get_text(message, "method");
    const json_t *id = get_member(message, "id");
    const json_t *params = get_member(message, "params");
    bool is_reply = !method && (json_object_get(message, "result") || get_member(message, "error"));
    if (!is_reply && (!method || !text_equal(get_text(message, "jsonrpc"), "2.0")))
        return mcp_error(id, RPC_NOT_A_REQUEST, "this is not a JSON-RPC 2.0 request");
    if (text_equal(method, "notifications/cancelled"))
        cancel(session, call, get_member(params, "requestId"));
    if (is_reply || !id)
        return NULL;
    if (text_equal(method, "initialize"))
        return success(id, introduce(session, params));
    if (text_equal(method, "ping"))
        return success(id, json_object());
    if (text_equal(method, "tools/list"))
        return success(id, json_pack("{s:o}", "tools", tools_describe(session)));
    return text_equal(method, "tools/call")
               ? call_tool(session, *call, id, params)
               : mcp_error(id, RPC_NO_METHOD, "this server has only tools");
}

/* One version of the protocol has batches. */
json_t *mcp_answer(const struct mcp_session *session, const struct call *call,
                   const json_t *message)
{
    enum { MAX_BATCH = 100 };
    size_t count = json_array_size(message);
    if (count == 0 || count > MAX_BATCH)
        return answer_one(session, call, message);
    auto_json json_t *answers = json_array();
    for (size_t i = 0; i < count; i++)
        add_item(answers, answer_one(session, call, json_array_get(message, i)));
    return json_array_size(answers) ? take_ptr(&answers) : NULL;
}
