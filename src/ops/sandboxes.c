/* The operations on sandboxes as a whole. */
#include "base/clock.h"
#include "base/text.h"
#include "model/network.h"
#include "ops/handlers.h"

enum { DEFAULT_PAGE = 100, MAX_PAGE = 1000 };

const struct field sandbox_fields[] = {
    { "sandbox", "A name, an id, or a unique start of an id.", FIELD_TEXT, .required = true,
      .min = 1, .max = MAX_KEY_BYTES },
    { 0 },
};

static const struct field no_wait_fields[] = {
    { "no_wait", "Only ask; do not wait until the state is reached.", .type = FIELD_FLAG },
    { 0 },
};

static const struct field grace_fields[] = {
    { "grace_ms", "The time between SIGTERM and SIGKILL. Default: 10 s.", FIELD_DURATION,
      .max = MAX_DURATION_MS },
    { 0 },
};

const struct field detached_fields[] = {
    { "detached", "Let it outlive this process, as a server's always do. no_wait needs this.",
      .type = FIELD_FLAG },
    { 0 },
};

const struct field replace_fields[] = {
    { "replace", "First stop and remove the sandbox that has the name.", .type = FIELD_FLAG },
    { .fields = grace_fields },
    { 0 },
};

const struct field create_fields[] = {
    { .fields = identity_fields }, { .fields = spec_fields },    { .fields = replace_fields },
    { .fields = detached_fields }, { .fields = no_wait_fields }, { 0 },
};
const struct field change_fields[] = {
    { .fields = sandbox_fields },
    { .fields = no_wait_fields },
    { 0 },
};
const struct field start_fields[] = {
    { .fields = change_fields },
    { .fields = detached_fields },
    { 0 },
};
const struct field pause_fields[] = {
    { .fields = change_fields },
    { "save", "Move its memory to the disk, and free the RAM.", .type = FIELD_FLAG },
    { 0 },
};

const struct field stop_fields[] = {
    { .fields = change_fields },
    { .fields = grace_fields },
    { 0 },
};

const struct field remove_fields[] = {
    { .fields = change_fields },
    { "force", "Kill it first if it is live.", .type = FIELD_FLAG },
    { 0 },
};

const struct field wait_fields[] = {
    { .fields = sandbox_fields },
    { "timeout_ms", "Give up after this long.", FIELD_DURATION, .max = MAX_DURATION_MS },
    { 0 },
};

const struct field await_fields[] = {
    { .fields = wait_fields },
    { "states", "Until it is in one of these instead.", FIELD_TEXT, SHAPE_LIST, .max_items = 64,
      .choices = state_names },
    { "after_version", "Until its version is above this instead.", FIELD_INTEGER,
      .max = INT64_MAX },
    { 0 },
};

const struct field list_fields[] = {
    { "states", "Any of these. Default: all but removed.", FIELD_TEXT, SHAPE_LIST, .max_items = 64,
      .choices = state_names },
    { "labels", "All of these.", FIELD_TEXT, SHAPE_MAP, .max = MAX_LABEL_BYTES, .max_items = 16 },
    { "owner", "Only this owner's.", FIELD_TEXT, .min = 1, .max = 256 },
    { "provider", "Only this provider's.", FIELD_TEXT, .min = 1, .max = 64 },
    { "limit", "The size of a page. Default: 100.", FIELD_INTEGER, .min = 1, .max = MAX_PAGE },
    { "cursor", "The next_cursor of the page before.", FIELD_TEXT, .min = 1, .max = 32 },
    { 0 },
};

const struct field update_fields[] = {
    { .fields = sandbox_fields },
    { .fields = setting_fields },
    { "extend_ms", "Add this to the deadline, if there is one.", FIELD_DURATION,
      .max = MAX_DURATION_MS },
    { "expires_in_ms",
      "Move the deadline to this long from now, and leave ttl_ms for later starts. With 0 it has "
      "none until it next starts or resumes.",
      FIELD_DURATION, .max = MAX_DURATION_MS },
    { .fields = relabel_fields },
    { "metadata", "Takes the place of the old.", FIELD_ANY, .max = MAX_METADATA_BYTES },
    { "network", "Takes the place of the old policy.", FIELD_OBJECT, .fields = network_fields },
    { "allow", "From now on, allow only these.", FIELD_TEXT, SHAPE_LIST, .min = 1, .max = 300,
      .max_items = MAX_RULES, .check = check_destination },
    { "deny", "Also deny these.", FIELD_TEXT, SHAPE_LIST, .min = 1, .max = 300,
      .max_items = MAX_RULES, .check = check_destination },
    { "secrets", "Secrets to add or replace, or with null to remove.", FIELD_OBJECT, SHAPE_MAP,
      .nullable_items = true, .max_items = (size_t)2 * MAX_SECRETS, .fields = secret_fields,
      .check = check_secret },
    { "injections", "Take the place of the old.", FIELD_OBJECT, SHAPE_LIST,
      .max_items = MAX_INJECTIONS, .fields = injection_fields, .check = check_injection },
    { "proxy", "A new proxy's URL; empty for the default. Every connection is cut.", FIELD_ANY,
      .max = MAX_PROXY_URL, .check = check_new_proxy },
    { "if_version", "Refuse unless the sandbox is at this version.", FIELD_INTEGER, .min = 1,
      .max = INT64_MAX },
    { 0 },
};

const struct field url_fields[] = {
    { .fields = sandbox_fields },
    { "port", "A TCP port inside.", FIELD_INTEGER, .required = true, .min = 2, .max = UINT16_MAX },
    { "ttl_ms", "How long a server's URL is good for. Default: an hour.", FIELD_DURATION, .min = 1,
      .max = 7L * 86400000 },
    { 0 },
};

static int describe(const struct record *record, json_t *warnings, json_t **out,
                    struct cloche_error *err)
{
    auto_json json_t *sandbox = record_to_json(record);
    if (!sandbox ||
        (json_array_size(warnings) && json_object_set(sandbox, "warnings", warnings) < 0))
        return error_oom(err);
    *out = take_ptr(&sandbox);
    return 0;
}

/* Nobody would be left to learn that such a sandbox depends on them. */
static int check_unattended(const struct request *request, struct cloche_error *err)
{
    if (get_flag(request->args, "no_wait") && !get_flag(request->args, "detached") &&
        !request->call->principal)
        return error_invalid(err, "no_wait", "a sandbox that is not waited for must be detached");
    return 0;
}

CALL_HANDLER(op_create)
{
    auto_record struct record record = { 0 };
    auto_json json_t *warnings = json_array();
    if (check_unattended(request, err) < 0 ||
        manager_create(request->call, &(struct creation){ request->args, .warnings = warnings },
                       &record, err) < 0)
        return negative(err->code);
    return describe(&record, warnings, out, err);
}

CALL_HANDLER(op_get)
{
    return describe(request->record, NULL, out, err);
}

static unsigned states_of(const json_t *args)
{
    const json_t *states = get_member(args, "states");
    unsigned mask = 0;
    for (size_t i = 0; i < json_array_size(states); i++)
        mask |=
            1U << (unsigned)text_index(state_names, json_string_value(json_array_get(states, i)));
    return mask;
}

static int read_query(const struct request *request, struct query *query, struct cloche_error *err)
{
    const struct call *call = request->call;
    const json_t *args = request->args;
    *query = (struct query){ .states = states_of(args),
                             .provider = get_text(args, "provider"),
                             .owner = call->principal ? call->realm : get_text(args, "owner"),
                             .unowned = call->principal && !call->realm,
                             .labels = get_member(args, "labels"),
                             .limit = (size_t)get_integer(args, "limit", DEFAULT_PAGE) };
    uint64_t before = 0;
    const char *cursor = get_text(args, "cursor");
    if (cursor && (text_to_u64(cursor, INT64_MAX, &before) < 0 || before == 0))
        return error_invalid(err, "cursor", "cursor: '%s' is not one that a list gave", cursor);
    query->before = (int64_t)before;
    return 0;
}

CALL_HANDLER(op_list)
{
    struct query query;
    AUTO(record_list_clear) struct record_list list = { 0 };
    int r = read_query(request, &query, err);
    /* One more says whether there is another page. */
    size_t page = query.limit++;
    if (r < 0 || manager_list(request->call->manager, &query, &list, err) < 0)
        return negative(err->code);
    auto_json json_t *items = json_array();
    for (size_t i = 0; i < LESSER(list.count, page); i++)
        r |= add_item(items, record_to_json(&list.items[i]));
    json_t *next = list.count > page
                       ? json_sprintf("%lld", (long long)list.items[page - 1].sequence)
                       : json_null();
    auto_json json_t *result = json_pack("{s:O,s:o}", "items", items, "next_cursor", next);
    if (r < 0 || !result)
        return error_oom(err);
    *out = take_ptr(&result);
    return 0;
}

CALL_HANDLER(op_update)
{
    auto_json json_t *changes = json_copy((json_t *)request->args);
    int64_t version = request->call->if_version;
    int r = !changes || (version && !get_member(changes, "if_version") &&
                         set_integer(changes, "if_version", version) < 0)
                ? error_oom(err)
                : manager_update(request->call, request->record, changes, err);
    return r < 0 ? r : describe(request->record, NULL, out, err);
}

static struct call with_timeout(const struct request *request)
{
    struct call call = *request->call;
    int64_t timeout_ms = get_integer(request->args, "timeout_ms", 0);
    call.deadline = timeout_ms ? deadline_after(timeout_ms) : call.deadline;
    return call;
}

static const struct {
    const char *name;
    int (*change)(const struct call *call, struct record *record, const struct order *order,
                  struct cloche_error *err);
    const char *reason;
    int64_t grace_ms;
} changes[] = {
    { "sandbox.start", manager_start },
    { "sandbox.stop", manager_stop, "stopped", DEFAULT_GRACE_MS },
    { "sandbox.kill", manager_stop, "killed" },
    { "sandbox.drain", drain_with_contexts, "drained", DEFAULT_GRACE_MS },
    { "sandbox.pause", manager_pause },
    { "sandbox.resume", manager_resume },
    { "sandbox.detach", manager_detach },
    { "sandbox.remove", manager_remove, "removed" },
    { "sandbox.wait", manager_wait },
};

CALL_HANDLER(op_change)
{
    const json_t *args = request->args;
    size_t row = 0;
    while (row + 1 < ARRAY_SIZE(changes) &&
           !text_equal(changes[row].name, request->operation->name))
        row++;
    auto_json json_t *warnings = json_array();
    struct order order = {
        changes[row].reason,        get_integer(args, "grace_ms", changes[row].grace_ms),
        get_flag(args, "no_wait"),  get_flag(args, "force"),
        get_flag(args, "detached"), warnings,
        get_flag(args, "save")
    };
    struct call call = with_timeout(request);
    if (states_of(args) || get_member(args, "after_version")) {
        int r = manager_await(&call, request->record, states_of(args),
                              get_integer(args, "after_version", 0), err);
        return r < 0 ? r : describe(request->record, NULL, out, err);
    }
    if ((changes[row].change == manager_start && check_unattended(request, err) < 0) ||
        changes[row].change(&call, request->record, &order, err) < 0)
        return negative(err->code);
    return describe(request->record, warnings, out, err);
}

/* A file request goes all the way through init and back, and needs no program in the image. */
CALL_HANDLER(op_ping)
{
    struct call call = with_timeout(request);
    auto_json json_t *args = json_pack("{s:s}", "path", "/");
    auto_stream struct stream *stream = NULL;
    int r =
        manager_open_stream(&call, request->record, NEED_AWAKE, "file.stat", args, &stream, err);
    int64_t start_us = clock_wall_us();
    for (struct event event = { .kind = EVENT_ITEM }; r == 0 && event.kind != EVENT_END;)
        r = stream_next(stream, &event, call.cancel_fd, call_deadline(&call), err);
    if (r < 0)
        return r;
    *out = json_pack("{s:s,s:I}", "id", request->record->id, "round_trip_us",
                     (json_int_t)(clock_wall_us() - start_us));
    return *out ? 0 : error_oom(err);
}
