/* The arguments of the operations on templates. */
#include "base/text.h"
#include "model/network.h"
#include "ops/builder.h"

enum { MAX_STEPS = 500, MAX_SCRIPT_BYTES = 100 << 10 };

#define WORD(name, about, ...)                                                                     \
    {                                                                                              \
        name, about, FIELD_TEXT, __VA_ARGS__, .min = 1, .max = MAX_NAME_BYTES, .check = check_name \
    }
#define TAGS(about, ...) WORD("tags", about, SHAPE_LIST, .max_items = MAX_TAGS, __VA_ARGS__)

const struct field template_fields[] = {
    WORD("template", "The template's name.", .required = true),
    { .fields = realm_fields },
    { 0 },
};

const struct field template_reserve_fields[] = {
    { .fields = template_fields },
    TAGS("Moved to the build once it is ready. Default: default.", .required = false),
    { "cpus", "For its steps, and the default for its sandboxes.", FIELD_NUMBER, .min = 10,
      .max = 1024000 },
    { "memory_bytes", "For its steps, and the default for its sandboxes.", FIELD_SIZE,
      .min = 4 * MIB, .max = 65536 * GIB },
    { 0 },
};

static int check_step(const char *key, const json_t *step, struct cloche_error *err)
{
    const struct step_kind *kind = step_kind_of(step);
    for (const char *const *need = kind->needs; *need; need++)
        if (!get_member(step, *need))
            return error_say(err, -EINVAL, "a step of type %s needs '%s'", kind->type, *need);
    json_t *value = NULL;
    json_object_foreach((json_t *)step, key, value)
        if (!json_is_null(value) && text_index(kind->needs, key) < 0 &&
            !text_has_word(kind->takes, " ", key) && !text_has_word("type force", " ", key))
            return error_say(err, -EINVAL, "a step of type %s takes no '%s'", kind->type, key);
    const char *source = get_text(step, "source");
    return source && (*source == '/' || text_has_word(source, "/", ".."))
               ? error_say(err, -EINVAL, "the source '%s' is outside its archive", source)
               : 0;
}

static const struct field step_fields[] = {
    { "type", "What it does.", FIELD_TEXT, .required = true,
      .choices = (const char *const[]){ "run", "copy", "env", "workdir", "user", NULL } },
    { "script", "What to run, in a login shell.", FIELD_TEXT, .max = MAX_SCRIPT_BYTES },
    { "user", "Who runs it, who owns the copies, or who does the steps that follow.", FIELD_TEXT,
      .min = 1, .max = 127 },
    WORD("archive", "The hash of an upload to copy from.", .required = false),
    { "source", "A path in that archive, or the glob that filled it.", FIELD_TEXT, .min = 1,
      .max = MAX_PATH_BYTES },
    { "target", "Where the copies go.", FIELD_TEXT, .min = 1, .max = MAX_PATH_BYTES },
    { "mode", "The copies' permission bits, as a number.", FIELD_INTEGER, .max = 07777 },
    { "env", "Variables for the steps that follow, and the start command.", FIELD_TEXT, SHAPE_MAP,
      .max = MAX_SCRIPT_BYTES, .max_items = 1000, .check = check_variable },
    { "path", "The working directory from here on; it is made if need be.", FIELD_TEXT, .min = 1,
      .max = MAX_PATH_BYTES },
    { "force", "From this step on, do not read the cache.", .type = FIELD_FLAG },
    { 0 },
};

static const struct field login_fields[] = {
    { "username", "Who signs in.", FIELD_TEXT, .required = true, .max = 1024 },
    { "password", "Or a token.", FIELD_TEXT, .required = true, .min = 1, .max = 16 * KIB },
    { 0 },
};

const struct field template_build_fields[] = {
    { .fields = template_reserve_fields },
    WORD("build", "The id of a reserved build. Default: a new one.", .required = false),
    { "image", "What it starts from, as a sandbox would; also template:NAME[:TAG].", FIELD_TEXT,
      .required = true, .min = 1, .max = MAX_PATH_BYTES },
    { "pull", "When to ask the image's registry. Default: if-missing.", FIELD_TEXT,
      .choices = (const char *const[]){ "if-missing", "always", "never", NULL } },
    { "login", "For that registry. It is used for this pull, and never stored.", FIELD_OBJECT,
      .fields = login_fields },
    { "user", "Who does the first step; the account is made if need be. Default: the image's.",
      FIELD_TEXT, .min = 1, .max = 127 },
    { "sudo", "Let its users become root by sudo, in its steps and its sandboxes.",
      .type = FIELD_FLAG },
    { "open_folders", "Folders to make first, for anybody to write to.", FIELD_TEXT, SHAPE_LIST,
      .min = 1, .max = MAX_PATH_BYTES, .max_items = 64, .check = check_absolute },
    { "network", "The network policy of its steps.", FIELD_OBJECT, .fields = network_fields },
    { "steps", "In order. Each is cached.", FIELD_OBJECT, SHAPE_LIST, .max_items = MAX_STEPS,
      .fields = step_fields, .check = check_step },
    { "timeout_ms", "The limit for each step. Default: an hour. 0 is none.", FIELD_DURATION,
      .max = MAX_DURATION_MS },
    { "start", "A script to be the main process of its sandboxes.", FIELD_TEXT, .min = 1,
      .max = MAX_SCRIPT_BYTES },
    { "ready", "A script that is run until it passes, before a create returns.", FIELD_TEXT,
      .min = 1, .max = MAX_SCRIPT_BYTES },
    { "ready_timeout_ms", "How long that may take. Default: 5 minutes.", FIELD_DURATION, .min = 1,
      .max = 86400000 },
    { "force", "Do not read the cache.", .type = FIELD_FLAG },
    { "no_wait", "Return once it has begun. This needs a server.", .type = FIELD_FLAG },
    { 0 },
};

const struct field template_status_fields[] = {
    { .fields = template_fields },
    WORD("build", "The build's id.", .required = true),
    { "offset", "How many entries of its log to pass over.", FIELD_INTEGER, .max = INT64_MAX },
    { "limit", "The most entries to give. Default: 1000.", FIELD_INTEGER, .max = 10000 },
    { 0 },
};

const struct field template_untag_fields[] = {
    { .fields = template_fields },
    TAGS("The tags.", .required = true),
    { 0 },
};

const struct field template_tag_fields[] = {
    { .fields = template_untag_fields },
    WORD("source", "A tag that the build has, or its id. Default: default.", .required = false),
    { 0 },
};

const struct field template_archive_fields[] = {
    WORD("hash", "The caller's name for it, which must change whenever its files do.",
         .required = true),
    { .fields = realm_fields },
    { 0 },
};

const struct field template_upload_fields[] = {
    { .fields = template_archive_fields },
    { "content", "A tar, which may be gzipped, unless it is streamed.", FIELD_BYTES,
      .max = 64 * MIB },
    { 0 },
};

STREAM_HANDLER(op_template_receive)
{
    const json_t *given = get_member(request->args, "content");
    auto_buffer struct buffer content = { 0 };
    auto_stream struct stream *stream = NULL;
    if (given && bytes_from_json(given, &content) < 0)
        return error_oom(err);
    if (build_archive_receive(request->call, get_text(request->args, "hash"), &stream, err) < 0 ||
        stream_write_all(stream, content.data, content.size, request->call->cancel_fd, err) < 0)
        return negative(err->code);
    *out = take_ptr(&stream);
    return 0;
}
