/* The one way into the operations. Trusts nothing that a door passes in. */
#include <signal.h>

#include "base/clock.h"
#include "base/text.h"
#include "manager/serving.h"
#include "model/network.h"
#include "ops/handlers.h"

#define MAX_GATHERED_BYTES (64 * MIB)
enum { MAX_GATHERED_ITEMS = 200000 };

static int forbid(const char *who, const char *what, struct cloche_error *err)
{
    return error_typed(err, -EACCES, "forbidden", "%s is not allowed %s", what, who);
}

/* Whose a computer and a session are shows as they are looked for. */
static bool pass_admits(const struct pass *pass, const struct operation *operation)
{
    switch (pass->kind) {
    case PASS_COMPUTER:
        return operation->scope >= SCOPE_COMPUTER && !operation->owners_only;
    case PASS_SESSION:
        return operation->scope == SCOPE_SESSION;
    case PASS_DESKTOP:
        return operation->desktop;
    default:
        return true;
    }
}

/* Whose a sandbox is shows as it is looked for. */
static int authorize(const struct request *request, struct cloche_error *err)
{
    const struct operation *operation = request->operation;
    const struct principal *principal = request->call->principal;
    const char *owner = operation->owner_use ? get_text(request->args, "owner") : NULL;
    if (!principal)
        return operation->served_only
                   ? error_say(err, -EOPNOTSUPP, "%s needs a server; set CLOCHE_URL",
                               operation->name)
                   : 0;
    /* A request's body, or the next step of a batch, can come long after its key was read. */
    if (manager_reauthenticate(request->call->manager, principal, err) < 0)
        return negative(err->code);
    if (!pass_admits(&principal->pass, operation))
        return error_typed(err, -EACCES, "forbidden", "%s is not allowed with a %s token",
                           operation->name, pass_kind_names[principal->pass.kind]);
    if (principal->port)
        return forbid("with the token of a port's URL", operation->name, err);
    if (*principal->sandbox &&
        (operation->scope != SCOPE_SANDBOX || (operation->owners_only && !principal->manages)))
        return forbid("with a token for one sandbox or volume", operation->name, err);
    if (operation->scope == SCOPE_MACHINE && !principal_is_operator(principal))
        return forbid("without the operator's key", operation->name, err);
    if (!owner || realm_equal(owner, request->call->realm))
        return 0;
    error_typed(err, -EACCES, "forbidden",
                "owner: a key acts for its own owner only; leave it out");
    return negative(error_blame(err, "owner"));
}

static int check_unsealed(const struct record *record, struct cloche_error *err)
{
    const char *computer = get_text(record->fields, "computer");
    return computer ? error_typed(err, -EACCES, "forbidden",
                                  "the sandbox is the runtime of computer %s; use that", computer)
                    : 0;
}

int request_find_sandbox(const struct request *request, struct cloche_error *err)
{
    int64_t version = request->call->if_version;
    int r = manager_find(request->call, get_text(request->args, "sandbox"),
                         request->operation->finds_removed, request->record, err);
    if (r == 0 && version && version != request->record->version)
        return error_say(err, -ESTALE, "the sandbox is at version %lld, not %lld; read it again",
                         (long long)request->record->version, (long long)version);
    /* Ending it discards sign-ins, which only the machine's own user may do behind its back. */
    bool ends = text_has_word("sandbox.kill sandbox.remove", " ", request->operation->name);
    return r < 0 || (request->operation->outside && !(ends && request->call->principal))
               ? r
               : check_unsealed(request->record, err);
}

/* Nobody could come back for its result, since nobody has been told its id. */
static void abandon(const struct request *request, struct stream *stream)
{
    const struct call *call = request->call;
    auto_json json_t *args = json_pack("{s:i}", "signal", SIGKILL);
    struct cloche_error ignored;
    if (call->principal && !call->principal->service->stopping && !call->chosen_id &&
        request->operation->commands && request->operation->once)
        BEST_EFFORT(stream_control(stream, "signal", args, &ignored));
}

int request_gather(const struct request *request, struct stream *stream, json_t **out,
                   struct cloche_error *err)
{
    enum gather what = request->operation->gather;
    auto_json json_t *items = json_array();
    auto_buffer struct buffer content = { 0 };
    struct event event = { .kind = EVENT_ITEM };
    /* Any other operation's timeout_ms is for what it runs. */
    int64_t deadline = request->operation->open == op_command_wait
                           ? deadline_after(get_integer(request->args, "timeout_ms", 0))
                           : NO_DEADLINE;
    while (event.kind != EVENT_END) {
        int r = stream_next(stream, &event, request->call->cancel_fd, deadline, err);
        /* A flood of output would never come to a wait. */
        if (deadline != NO_DEADLINE && clock_now_ms() >= deadline &&
            (r == -ETIMEDOUT || (r == 0 && event.kind != EVENT_END)))
            return error_say(err, -ETIMEDOUT, "the command has not given its result yet");
        if (r == -ECANCELED)
            abandon(request, stream);
        if (r < 0)
            return r;
        if (event.kind == EVENT_DATA && what != GATHER_NOTHING)
            buffer_add(&content, event.chunk.data, event.chunk.size);
        if (event.kind == EVENT_ITEM && what == GATHER_ITEMS &&
            json_array_append(items, event.json) < 0)
            return error_oom(err);
        if (content.size > MAX_GATHERED_BYTES || json_array_size(items) > MAX_GATHERED_ITEMS)
            return error_say(
                err, -E2BIG,
                "the result has more than 64 MiB or %d items; ask for a part, or stream it",
                MAX_GATHERED_ITEMS);
    }
    if (content.failed ||
        (what == GATHER_ITEMS && json_object_set(event.json, "items", items) < 0) ||
        ((what == GATHER_CONTENT || content.size) &&
         set_bytes(event.json, "content", content.data, content.size) < 0))
        return error_oom(err);
    *out = json_incref(event.json);
    return 0;
}

int request_perform(const struct request *request, struct answer answer, struct cloche_error *err)
{
    const struct call *call = request->call;
    if (!call->remote && manager_node(call->manager))
        return fleet_perform(request, answer, err);
    int r = call->remote || request->operation->scope != SCOPE_SANDBOX || request_volume(request)
                ? 0
                : request_find_sandbox(request, err);
    return r < 0 ? r : request_perform_here(request, answer, err);
}

int request_perform_here(const struct request *request, struct answer answer,
                         struct cloche_error *err)
{
    const struct operation *operation = request->operation;
    const struct call *call = request->call;
    if (answer.result && (operation->task || operation->call))
        return call->remote ? remote_call(request, answer.result, err)
               : operation->task
                   ? operation->task(call, request->record, request->args, answer.result, err)
                   : operation->call(request, answer.result, err);
    auto_stream struct stream *stream = NULL;
    int r = (call->remote ? remote_open
                          : operation->open)(request, answer.stream ? answer.stream : &stream, err);
    return r < 0 || answer.stream ? r : request_gather(request, stream, answer.result, err);
}

static bool needs_home(const struct operation *operation)
{
    return operation->call == op_doctor || operation->scope >= SCOPE_COMPUTER ||
           (operation->task && operation->scope != SCOPE_SANDBOX &&
            operation->task != task_provider_list);
}

int ops_check(const struct call *call, const char *name, const json_t *args,
              struct cloche_error *err)
{
    const struct operation *operation = ops_find(name);
    if (!operation)
        return error_invalid(err, "operation", "unknown operation '%s'", name);
    int r = schema_check(operation->fields, args, err);
    if (r == 0 && !call->remote)
        r = authorize(&(struct request){ operation, call, args }, err);
    return r == 0 && !call->remote && needs_home(operation)
               ? manager_require_home(call->manager, name, err)
               : r;
}

static int dispatch(struct call call, const char *name, const json_t *args, bool collect,
                    struct answer answer, struct cloche_error *err)
{
    const struct operation *operation = ops_find(name);
    auto_json json_t *none = args ? NULL : json_object();
    auto_record struct record record = { 0 };
    struct request request = { operation, &call, args ? args : none, &record, collect };
    if (ops_check(&call, name, request.args, err) < 0)
        return negative(err->code);
    if (answer.stream && !operation->open)
        return error_invalid(err, "operation", "the operation '%s' does not stream", name);
    if (call.remote)
        return request_perform(&request, answer, err);
    if (operation->owner_use == OWNER_AS_REALM && !call.principal)
        call.realm = get_text(args, "owner");
    if (!operation->starts)
        manager_sweep(call.manager);
    return call.idempotency_key && operation->once && operation->once != ONCE_OWN
               ? request_perform_once(&request, answer, err)
               : request_perform(&request, answer, err);
}

int ops_call(const struct call *call, const char *name, const json_t *args, json_t **out,
             struct cloche_error *err)
{
    return dispatch(*call, name, args, true, (struct answer){ .result = out }, err);
}

int ops_open(const struct call *call, const char *name, const json_t *args, bool collect,
             struct stream **out, struct cloche_error *err)
{
    return dispatch(*call, name, args, collect, (struct answer){ .stream = out }, err);
}

int ops_dial(const struct call *call, const char *sandbox, uint16_t port, struct tunnel *out,
             struct cloche_error *err)
{
    auto_record struct record record = { 0 };
    if (call->principal && call->principal->port > EVERY_PORT && call->principal->port != port)
        return forbid("with the token of another's URL", "that port", err);
    if (call->principal && call->principal->pass.kind)
        return forbid("with a computer's token", "a port", err);
    int r = manager_find(call, sandbox, false, &record, err);
    if (r < 0 || check_unsealed(&record, err) < 0 || fleet_reach(call, &record, err) < 0 ||
        manager_dial(call, &record, port, out, err) < 0)
        return negative(err->code);
    const char *mask = get_text(get_member(get_member(record.fields, "spec"), "ingress"), "host");
    const char *slot = mask ? strstr(mask, PORT_SLOT) : NULL;
    if (slot)
        snprintf(out->host, sizeof(out->host), "%.*s%u%s", (int)(slot - mask), mask, port,
                 slot + strlen(PORT_SLOT));
    else
        snprintf(out->host, sizeof(out->host), "%s", mask ? mask : "");
    return 0;
}
