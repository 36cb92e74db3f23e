/* The one way into the operations. Trusts nothing that a door passes in. */
#include "base/clock.h"
#include "base/text.h"
#include "ops/handlers.h"

static int admit(const char *name, struct request *request, const struct operation **out,
                 struct cloche_error *err)
{
    const struct operation *operation = operations;
    while (operation->name && !text_equal(operation->name, name))
        operation++;
    if (!operation->name)
        return error_invalid(err, "operation", "unknown operation '%s'", name);
    int r = schema_check(operation->fields, request->args, err);
    if (r < 0)
        return r;
    if (!operation->starts)
        manager_sweep(request->call->manager);
    *out = operation;
    if (operation->scope != SCOPE_SANDBOX)
        return 0;
    return manager_find(request->call, get_text(request->args, "sandbox"), request->record, err);
}

static int await_end(struct stream *stream, int cancel_fd, json_t **out, struct cloche_error *err)
{
    struct event event;
    do {
        int r = stream_next(stream, &event, cancel_fd, NO_DEADLINE, err);
        if (r < 0)
            return r;
    } while (event.kind != EVENT_END);
    *out = json_incref(event.json);
    return 0;
}

int ops_call(const struct call *call, const char *name, const json_t *args, json_t **out,
             struct cloche_error *err)
{
    auto_json json_t *none = args ? NULL : json_object();
    auto_record struct record record = { 0 };
    struct request request = { call, args ? args : none, &record, .collect = true };
    const struct operation *operation = NULL;
    int r = admit(name, &request, &operation, err);
    if (r < 0 || operation->call)
        return r < 0 ? r : operation->call(&request, out, err);
    auto_stream struct stream *stream = NULL;
    r = operation->open(&request, &stream, err);
    return r < 0 ? r : await_end(stream, call->cancel_fd, out, err);
}

int ops_open(const struct call *call, const char *name, const json_t *args, bool collect,
             struct stream **out, struct cloche_error *err)
{
    auto_record struct record record = { 0 };
    struct request request = { call, args, &record, collect };
    const struct operation *operation = NULL;
    int r = admit(name, &request, &operation, err);
    if (r == 0 && !operation->open)
        return error_invalid(err, "operation", "the operation '%s' does not stream", name);
    return r < 0 ? r : operation->open(&request, out, err);
}
