/* The operations on many sandboxes at once. */
#include "ops/handlers.h"

enum { MAX_BATCH = 1000 };

const struct field create_batch_fields[] = {
    { "count", "How many. With a name, they are called NAME-1, NAME-2 and so on.", FIELD_INTEGER,
      .required = true, .min = 1, .max = MAX_BATCH },
    { .fields = identity_fields },
    { .fields = spec_fields },
    { .fields = detached_fields },
    { 0 },
};

const struct field remove_all_fields[] = {
    { "labels", "All of these; at least one.", FIELD_TEXT, SHAPE_MAP, .required = true,
      .max = MAX_LABEL_BYTES, .max_items = 16 },
    { "owner", "Only this owner's.", FIELD_TEXT, .min = 1, .max = 256 },
    { "force", "Kill those that are live.", .type = FIELD_FLAG },
    { 0 },
};

CALL_HANDLER(op_create_batch)
{
    auto_json json_t *items = json_array();
    auto_json json_t *args = schema_select(create_fields, request->args);
    const char *name = get_text(request->args, "name");
    int r = 0;
    if (request->call->detour) /* each is placed by itself */
        request->call->detour->committed = true;
    for (int64_t number = 1; r == 0 && number <= get_integer(request->args, "count", 0); number++) {
        json_t *sandbox = NULL;
        r = name && set_member(args, "name", json_sprintf("%s-%lld", name, (long long)number)) < 0
                ? error_oom(err)
                : call_check(request->call, err);
        if (r == 0)
            r = ops_call(request->call, "sandbox.create", args, &sandbox, err);
        if (r == 0 && add_item(items, sandbox) < 0)
            r = error_oom(err);
    }
    if (r == 0 && !(*out = json_pack("{s:O}", "items", items)))
        r = error_oom(err);
    if (r < 0)
        manager_take_back(request->call, items);
    return r;
}

int ops_each_sandbox(const struct call *call, const json_t *filter,
                     int (*visit)(json_t *sandbox, void *context), void *context,
                     struct cloche_error *err)
{
    auto_json json_t *args = json_copy((json_t *)filter);
    int r = set_integer(args, "limit", MAX_BATCH);
    for (bool more = true; r == 0 && more;) {
        auto_json json_t *page = NULL;
        if (ops_call(call, "sandbox.list", args, &page, err) < 0)
            return negative(err->code);
        more = get_member(page, "next_cursor");
        r = set_text(args, "cursor", get_text(page, "next_cursor"));
        size_t i = 0;
        json_t *sandbox = NULL;
        json_array_foreach(get_member(page, "items"), i, sandbox)
            r |= visit(sandbox, context);
    }
    return r < 0 ? error_oom(err) : 0;
}

static int choose_unless_computer(json_t *sandbox, void *chosen)
{
    return get_member(sandbox, "computer") ? 0 : json_array_append(chosen, sandbox);
}

CALL_HANDLER(op_remove_all)
{
    auto_json json_t *chosen = json_array();
    auto_json json_t *removed = json_array();
    if (json_object_size(get_member(request->args, "labels")) == 0)
        return error_invalid(err, "labels", "labels: give at least one, or every sandbox would go");
    auto_json json_t *filter = schema_select(list_fields, request->args);
    if (ops_each_sandbox(request->call, filter, choose_unless_computer, chosen, err) < 0 ||
        manager_remove_each(request->call, chosen, get_flag(request->args, "force"), removed, err) <
            0)
        return negative(err->code);
    *out = json_pack("{s:O}", "items", removed);
    return *out ? 0 : error_oom(err);
}
