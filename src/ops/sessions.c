/* The operations on a computer's sessions: their shells, their files and their control. */
#include "base/text.h"
#include "ops/handlers.h"

const struct field session_fields[] = {
    { .fields = computer_fields },
    { "session", "Its name.", FIELD_TEXT, .required = true, .min = 1,
      .max = MAX_SESSION_NAME_BYTES },
    { 0 },
};

#define LABEL_FIELD                                               \
    {                                                             \
        "label", "What people see it as.", FIELD_TEXT, .max = 256 \
    }
#define FLAG(name, about)               \
    {                                   \
        name, about, .type = FIELD_FLAG \
    }

const struct field session_create_fields[] = {
    { .fields = computer_fields },
    { "name", "Unique in its computer.", FIELD_TEXT, .required = true, .min = 1,
      .max = MAX_SESSION_NAME_BYTES, .check = check_name },
    LABEL_FIELD,
    FLAG("blind", "It has a shell and files, and no browser."),
    FLAG("approves_passkeys", "Its own token may approve its ceremonies, with any passkey."),
    { 0 },
};

const struct field session_update_fields[] = SESSION_AND(LABEL_FIELD);
const struct field session_exec_fields[] = SESSION_AND({ .fields = command_fields });

STREAM_HANDLER(op_session_exec)
{
    if (get_member(request->args, "user"))
        return error_invalid(err, "user", "user: a session has its own; leave it out");
    auto_json json_t *command = schema_select(command_fields, request->args);
    auto_stream struct stream *stream = NULL;
    if ((command ? command_check(command, err) : error_oom(err)) < 0 ||
        session_exec(request->call, request->args, command, &stream, err) < 0 ||
        capture_wrap(request, &stream, err) < 0)
        return negative(err->code);
    *out = take_ptr(&stream);
    return 0;
}

#define PATH_FIELD(...)                                                                      \
    {                                                                                        \
        "path", "Within the session's folder.", FIELD_NAME, .min = 1, .max = MAX_PATH_BYTES, \
                                                            __VA_ARGS__                      \
    }
#define PATH_AND(...) SESSION_AND(PATH_FIELD(.required = true), __VA_ARGS__)
#define CONTENT_FIELD                                                                   \
    {                                                                                   \
        "content", "The bytes, unless they are streamed.", FIELD_BYTES, .max = 64 * MIB \
    }
#define PARENTS_FIELD FLAG("parents", "Make the folders above it too.")
#define FOLLOW_FIELD FLAG("follow", "Describe what a symlink leads to.")
#define RECURSIVE_FIELD FLAG("recursive", "And all that is below it.")

static const struct field range_fields[] = {
    { "offset", "Where to start.", FIELD_INTEGER, .max = INT64_MAX },
    { "length", "At most this many bytes.", FIELD_INTEGER, .max = INT64_MAX },
    { 0 },
};

const struct field session_read_fields[] = PATH_AND({ .fields = range_fields });
const struct field session_write_fields[] =
    PATH_AND(CONTENT_FIELD, PARENTS_FIELD,
             { "mode", "Permission bits, as a number.", FIELD_INTEGER, .max = 0777 });
const struct field session_stat_fields[] = PATH_AND(FOLLOW_FIELD);
const struct field session_list_fields[] = SESSION_AND(PATH_FIELD(), RECURSIVE_FIELD);
const struct field session_mkdir_fields[] = PATH_AND(PARENTS_FIELD);
const struct field session_remove_fields[] =
    PATH_AND(RECURSIVE_FIELD, FLAG("force", "A missing path is no error."));
const struct field session_move_fields[] =
    PATH_AND({ "to", "The new path, or a folder to put it in.", FIELD_NAME, .required = true,
               .min = 1, .max = MAX_PATH_BYTES },
             PARENTS_FIELD);

static int open_file(const struct request *request, const char *verb, json_t *args,
                     struct stream **out, struct cloche_error *err)
{
    auto_json json_t *taken = args;
    auto_buffer struct buffer content = { 0 };
    auto_stream struct stream *stream = NULL;
    if (!taken || (get_member(taken, "content") &&
                   bytes_from_json(get_member(taken, "content"), &content) < 0))
        return error_oom(err);
    json_object_del(taken, "content");
    if (session_open_file(request->call, verb, taken, &stream, err) < 0 ||
        stream_write_all(stream, content.data, content.size, request->call->cancel_fd, err) < 0)
        return negative(err->code);
    *out = take_ptr(&stream);
    return 0;
}

STREAM_HANDLER(op_session_file)
{
    json_t *args = json_copy((json_t *)request->args);
    if (!get_member(args, "path"))
        set_text(args, "path", ".");
    return open_file(request, text_after(request->operation->name, "session."), args, out, err);
}

static int check_artifact(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    const char *name = json_string_value(value);
    return *name == '/' || text_has_word(name, "/", "..")
               ? error_say(err, -EINVAL, "'%s' leaves the artifacts; give a name", name)
               : 0;
}

#define ARTIFACT_FIELD                                                                \
    {                                                                                 \
        "name", "Its path in the session's folder " ARTIFACTS_FOLDER ".", FIELD_TEXT, \
            .required = true, .min = 1, .max = 1024, .check = check_artifact          \
    }
const struct field artifact_read_fields[] = SESSION_AND(ARTIFACT_FIELD, { .fields = range_fields });
const struct field artifact_stat_fields[] = SESSION_AND(ARTIFACT_FIELD, FOLLOW_FIELD);
const struct field artifact_write_fields[] = SESSION_AND(ARTIFACT_FIELD, CONTENT_FIELD);

STREAM_HANDLER(op_artifact)
{
    json_t *args = json_copy((json_t *)request->args);
    set_member(args, "path", json_sprintf(ARTIFACTS_FOLDER "/%s", get_text(args, "name")));
    char verb[32];
    snprintf(verb, sizeof(verb), "file%s", strchr(request->operation->name, '.'));
    set_member(args, "parents", json_true());
    json_object_del(args, "name");
    return open_file(request, verb, args, out, err);
}

CALL_HANDLER(op_artifact_list)
{
    struct request listing = *request;
    listing.operation = ops_find("file.list");
    json_t *args = json_copy((json_t *)request->args);
    auto_stream struct stream *stream = NULL;
    auto_json json_t *found = NULL;
    auto_json json_t *items = json_array();
    json_object_update_new(args,
                           json_pack("{s:s,s:b}", "path", ARTIFACTS_FOLDER, "recursive", true));
    if (open_file(request, "file.list", args, &stream, err) < 0 ||
        (request_gather(&listing, stream, &found, err) < 0 && !error_is(err, "not_found")))
        return negative(err->code);
    size_t i = 0;
    json_t *entry = NULL;
    json_array_foreach(get_member(found, "items"), i, entry) {
        const char *name = text_after(get_text(entry, "path"), ARTIFACTS_FOLDER "/");
        if (name && text_equal(get_text(entry, "type"), "file") &&
            add_item(items,
                     json_pack("{s:s,s:O,s:O,s:O}", "name", name, "path", get_member(entry, "path"),
                               "size_bytes", get_member(entry, "size_bytes"), "modified_at",
                               get_member(entry, "modified_at"))) < 0)
            return error_oom(err);
    }
    return (*out = json_pack("{s:O}", "items", items)) ? 0 : error_oom(err);
}

STREAM_HANDLER(op_artifact_zip)
{
    return artifacts_zip(request->call, request->args, out, err);
}

#define FORCE_FIELD FLAG("force", "Whoever has it. This is recorded.")

const struct field control_get_fields[] = SESSION_AND(
    { "after_version", "Wait until its version is above this.", FIELD_INTEGER, .max = INT64_MAX },
    FLAG("until_agent", "Wait until no person has it, and none is asked for."),
    { "timeout_ms", "Give up waiting after this long.", FIELD_DURATION, .max = MAX_DURATION_MS });
const struct field control_request_fields[] =
    SESSION_AND({ "reason", "What the person is needed for.", FIELD_TEXT, .required = true,
                  .min = 1, .max = 2000 });
const struct field control_take_fields[] =
    SESSION_AND({ .fields = version_fields }, FORCE_FIELD,
                FLAG("record", "Consent to the recording that the request asks for."));
const struct field control_return_fields[] =
    SESSION_AND({ .fields = version_fields }, FORCE_FIELD,
                { "note", "For the agent. It is recorded.", FIELD_TEXT, .max = 2000 });
const struct field desktop_fields[] =
    SESSION_AND(FLAG("control", "It can also take and return control."));
