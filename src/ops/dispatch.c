/* The one way into the operations. Trusts nothing that a door passes in. */
#include "base/clock.h"
#include "base/text.h"
#include "ops/handlers.h"

#define MAX_GATHERED_BYTES (64 * MIB)
enum { MAX_GATHERED_ITEMS = 200000 };

static int admit(const char *name, struct request *request, struct cloche_error *err)
{
    const struct operation *operation = operations;
    while (operation->name && !text_equal(operation->name, name))
        operation++;
    if (!operation->name)
        return error_invalid(err, "operation", "unknown operation '%s'", name);
    int r = schema_check(operation->fields, request->args, err);
    bool stores = operation->task && operation->scope != SCOPE_SANDBOX &&
                  operation->task != task_provider_list;
    if (r == 0 && (stores || operation->call == op_doctor))
        r = manager_require_home(request->call->manager, name, err);
    if (r < 0)
        return r;
    if (!operation->starts)
        manager_sweep(request->call->manager);
    request->operation = operation;
    if (operation->scope != SCOPE_SANDBOX)
        return 0;
    return manager_find(request->call, get_text(request->args, "sandbox"), operation->finds_removed,
                        request->record, err);
}

static int gather(const struct request *request, struct stream *stream, json_t **out,
                  struct cloche_error *err)
{
    enum gather what = request->operation->gather;
    auto_json json_t *items = json_array();
    auto_buffer struct buffer content = { 0 };
    struct event event = { .kind = EVENT_ITEM };
    while (event.kind != EVENT_END) {
        int r = stream_next(stream, &event, request->call->cancel_fd, NO_DEADLINE, err);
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

int ops_call(const struct call *call, const char *name, const json_t *args, json_t **out,
             struct cloche_error *err)
{
    auto_json json_t *none = args ? NULL : json_object();
    auto_record struct record record = { 0 };
    struct request request = {
        .call = call, .args = args ? args : none, .record = &record, .collect = true
    };
    int r = admit(name, &request, err);
    if (r == 0 && request.operation->task)
        return request.operation->task(call, &record, request.args, out, err);
    if (r < 0 || request.operation->call)
        return r < 0 ? r : request.operation->call(&request, out, err);
    auto_stream struct stream *stream = NULL;
    r = request.operation->open(&request, &stream, err);
    return r < 0 ? r : gather(&request, stream, out, err);
}

int ops_open(const struct call *call, const char *name, const json_t *args, bool collect,
             struct stream **out, struct cloche_error *err)
{
    auto_record struct record record = { 0 };
    struct request request = { .call = call, .args = args, .record = &record, .collect = collect };
    int r = admit(name, &request, err);
    if (r == 0 && !request.operation->open)
        return error_invalid(err, "operation", "the operation '%s' does not stream", name);
    return r < 0 ? r : request.operation->open(&request, out, err);
}
