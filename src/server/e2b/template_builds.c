/* Building a template: reserving a build, uploading its files, starting it, and its status. */
#include "model/spec.h"
#include "server/e2b/internal.h"

#define UPLOAD_PATH "/templates/uploads/"
#define STOCK_IMAGES "e2bdev/base e2bdev/base:latest docker.io/e2bdev/base:latest"
enum { UPLOAD_URL_MS = 60 * 60 * 1000, LOG_PAGE = 100 };

static PARLEY_HANDLER(reserve)
{
    const char *given = get_text(self->body, get_text(self->body, "name") ? "name" : "alias");
    json_t *args = template_read_name(self, given, "tag", err);
    if (!args)
        return negative(err->code);
    json_t *more = get_member(self->body, "tags");
    json_t *memory = get_member(self->body, "memoryMB");
    if (more && !json_is_array(more))
        return error_invalid(err, "tags", "tags: give a list");
    if (memory && (!json_is_integer(memory) || json_integer_value(memory) < 0 ||
                   json_integer_value(memory) > INT32_MAX))
        return error_invalid(err, "memoryMB", "memoryMB: give a whole number of MiB");
    json_t *tags = parley_keep(self, json_pack("[O*]", get_member(args, "tag")));
    if (!tags || (more && json_array_extend(tags, more) < 0))
        return error_oom(err);
    json_t *build = parley_ask(
        self, "template.reserve",
        json_pack("{s:O,s:O,s:O*,s:o*}", "template", get_member(args, "template"), "tags", tags,
                  "cpus", get_member(self->body, "cpuCount"), "memory_bytes",
                  memory ? json_integer(json_integer_value(memory) * (int64_t)MIB) : NULL),
        err);
    if (!build)
        return negative(err->code);
    json_t *answer = template_view_names(self, get_text(build, "template"));
    json_object_set(answer, "buildID", get_member(build, "id"));
    json_object_set(answer, "tags", get_member(build, "tags"));
    return parley_answer(self, 202, answer, err);
}

static PARLEY_HANDLER(offer_upload)
{
    json_t *archive = NULL;
    if (!template_fetch(self, err) ||
        !(archive = parley_ask(self, "template.archive",
                               json_pack("{s:O}", "hash", get_member(self->parts, "hash")), err)))
        return negative(err->code);
    const char *hash = get_text(archive, "hash");
    auto_json json_t *ticket = ticket_sign(&self->visit->call, hash, UPLOAD_URL_MS);
    if (!ticket)
        return error_oom(err);
    return parley_answer(
        self, 201,
        json_pack("{s:b,s:o}", "present", get_flag(archive, "present"), "url",
                  json_sprintf("%s" UPLOAD_PATH "%s?ticket=%s", self->visit->origin, hash,
                               json_string_value(ticket))),
        err);
}

static PARLEY_HANDLER(end_upload)
{
    return parley_finish(self, err) ? parley_acknowledge(self, 200) : negative(err->code);
}

static PARLEY_HANDLER(take_upload)
{
    static const struct intake intake = { .data = parley_pour, .end = end_upload };
    const char *hash = get_text(self->parts, "hash");
    if (ticket_redeem(&self->visit->principal, hash ? hash : "", err) < 0 ||
        parley_open(self, "template.upload", json_pack("{s:s*}", "hash", hash), err) < 0)
        return negative(err->code);
    return parley_take_body(self, &intake, err);
}

bool upload_has_path(const char *path)
{
    return text_after(path, UPLOAD_PATH);
}

/* NULL if it is absent or empty. */
static const char *word_at(const json_t *words, size_t index)
{
    const char *word = json_string_value(json_array_get(words, index));
    return word && *word ? word : NULL;
}

static json_t *read_copy(const json_t *step, const json_t *words)
{
    const char *digits = word_at(words, 3);
    if (digits && (strlen(digits) > 6 || digits[strspn(digits, "01234567")]))
        return NULL;
    return json_pack("{s:s,s:s,s:s,s:s,s:s*,s:o*}", "type", "copy", "source", word_at(words, 0),
                     "target", word_at(words, 1), "archive", get_text(step, "filesHash"), "user",
                     word_at(words, 2), "mode",
                     digits ? json_integer(strtol(digits, NULL, 8)) : NULL);
}

static json_t *read_env(const json_t *words)
{
    auto_json json_t *env = json_object();
    for (size_t i = 0; i < json_array_size(words); i += 2)
        if (json_object_set(env, word_at(words, i), json_array_get(words, i + 1)) < 0)
            return NULL;
    return json_pack("{s:s,s:O}", "type", "env", "env", env);
}

/* NULL if it is not understood. */
static json_t *read_step(const json_t *step)
{
    const char *type = get_text(step, "type");
    const json_t *words = get_member(step, "args");
    if (text_equal(type, "RUN"))
        return json_pack("{s:s,s:O,s:s*}", "type", "run", "script", json_array_get(words, 0),
                         "user", word_at(words, 1));
    if (text_equal(type, "WORKDIR"))
        return json_pack("{s:s,s:s}", "type", "workdir", "path", word_at(words, 0));
    if (text_equal(type, "USER"))
        return json_pack("{s:s,s:s}", "type", "user", "user", word_at(words, 0));
    return text_equal(type, "ENV")    ? read_env(words)
           : text_equal(type, "COPY") ? read_copy(step, words)
                                      : NULL;
}

static int read_steps(const json_t *body, json_t *args, struct cloche_error *err)
{
    const json_t *given = get_member(body, "steps");
    if (given && !json_is_array(given))
        return error_invalid(err, "steps", "steps: give a list");
    for (size_t i = 0; i < json_array_size(given); i++) {
        json_t *step = read_step(json_array_get(given, i));
        if (!step)
            return error_invalid(err, "steps",
                                 "steps: number %zu is not a RUN, COPY, ENV, WORKDIR or USER with "
                                 "the args that it needs",
                                 i + 1);
        if (add_item(member_or_new(args, "steps", json_array), step) < 0 ||
            set_member(step, "force", json_boolean(get_flag(json_array_get(given, i), "force"))) <
                0)
            return error_oom(err);
    }
    return 0;
}

static int read_login(const json_t *body, json_t *args, struct cloche_error *err)
{
    const json_t *given = get_member(body, "fromImageRegistry");
    if (given && !text_equal(get_text(given, "type"), "registry"))
        return error_say(err, -EOPNOTSUPP,
                         "fromImageRegistry: aws and gcp credentials are not supported; give "
                         "fromImage a username and a password that the registry takes");
    return given && set_member(args, "login",
                               json_pack("{s:O*,s:O*}", "username", get_member(given, "username"),
                                         "password", get_member(given, "password"))) < 0
               ? error_oom(err)
               : 0;
}

/* A base that is missing fails the build, and not this request, so the SDK can point at its line.
 */
static int read_base(struct parley *self, json_t *args, struct cloche_error *err)
{
    const char *image = get_text(self->body, "fromImage");
    const char *template = get_text(self->body, "fromTemplate");
    if (!image == !template)
        return error_invalid(err, "fromImage", "give one of fromImage and fromTemplate");
    if (image && text_has_word(STOCK_IMAGES, " ", image) &&
        !parley_ask(self, "image.get", json_pack("{s:s}", "image", image), err))
        template = "base";
    const json_t *source = template ? source_find(self, template, err) : NULL;
    if (template && !source && err->code != -ENOENT)
        return negative(err->code);
    int r = source  ? json_object_set(args, "image", get_member(spec_of(source), "image"))
            : image ? set_text(args, "image", image)
                    : set_member(args, "image", json_sprintf("template:%s", template));
    if (!source || get_flag(source, "fresh"))
        r |= json_object_update_new(args, json_pack("{s:s,s:[s,s,s,s]}", "user", E2B_USER,
                                                    "open_folders", "/code", "/usr/local",
                                                    "/usr/local/bin", "/usr/local/lib"));
    return r < 0 ? error_oom(err) : 0;
}

static PARLEY_HANDLER(start)
{
    const json_t *body = self->body;
    json_t *args = template_read_name(self, get_text(self->parts, "id"), NULL, err);
    if (!args || read_steps(body, args, err) < 0 || read_login(body, args, err) < 0 ||
        read_base(self, args, err) < 0)
        return negative(err->code);
    json_t *begin = get_member(body, "startCmd");
    json_t *ready = get_member(body, "readyCmd");
    if (json_object_update_new(
            args,
            json_pack("{s:O,s:b,s:b,s:O*,s:O*,s:O*}", "build", get_member(self->parts, "build"),
                      "no_wait", true, "sudo", true, "force", get_member(body, "force"), "start",
                      text_equal(json_string_value(begin), "") ? NULL : begin, "ready",
                      text_equal(json_string_value(ready), "") ? NULL : ready)) < 0)
        return error_oom(err);
    return parley_ask(self, "template.build", json_incref(args), err)
               ? parley_answer(self, 202, json_object(), err)
               : negative(err->code);
}

/* Programs look for E2B's words about a user who is missing. */
static json_t *view_reason(const json_t *build)
{
    const char *user = get_text(build, "unknown_user");
    const char *script = get_text(build, "script");
    return json_pack("{s:o,s:O*}", "message",
                     user && script ? json_sprintf("failed to run command '%s': command failed: "
                                                   "unauthenticated: invalid username: '%s'",
                                                   script, user)
                                    : json_incref(get_member(build, "message")),
                     "step", get_member(build, "step"));
}

static PARLEY_HANDLER(status)
{
    int64_t offset = 0;
    int64_t limit = LOG_PAGE;
    json_t *args = template_read_name(self, get_text(self->parts, "id"), NULL, err);
    if (!args || parley_number(self, "logsOffset", 0, INT32_MAX, &offset, err) < 0 ||
        parley_number(self, "limit", 0, LOG_PAGE, &limit, err) < 0)
        return negative(err->code);
    json_t *build =
        parley_ask(self, "template.status",
                   json_pack("{s:O,s:O,s:I,s:I}", "template", get_member(args, "template"), "build",
                             get_member(self->parts, "build"), "offset", (json_int_t)offset,
                             "limit", (json_int_t)limit),
                   err);
    if (!build)
        return negative(err->code);
    auto_json json_t *lines = json_array();
    auto_json json_t *entries = json_array();
    size_t i = 0;
    json_t *each = NULL;
    json_array_foreach(get_member(build, "logs"), i, each)
        if (json_array_append(lines, get_member(each, "message")) < 0 ||
            add_item(entries,
                     json_pack("{s:O,s:O,s:O,s:O}", "timestamp", get_member(each, "time"), "level",
                               get_member(each, "level"), "message", get_member(each, "message"),
                               "step", get_member(each, "step"))) < 0)
            return error_oom(err);
    return parley_answer(self, 200,
                         json_pack("{s:O,s:O,s:s,s:O,s:O,s:o*}", "templateID",
                                   get_member(build, "template"), "buildID",
                                   get_member(build, "id"), "status", template_view_status(build),
                                   "logs", lines, "logEntries", entries, "reason",
                                   get_member(build, "message") ? view_reason(build) : NULL),
                         err);
}

const struct dialect_route template_build_routes[] = {
    { "POST /v3/templates", "e2b.template.reserve", reserve },
    { "GET /templates/{id}/files/{hash}", "e2b.template.files", offer_upload },
    { "PUT " UPLOAD_PATH "{hash}", "e2b.template.upload", take_upload, BODY_STREAM },
    { "POST /v2/templates/{id}/builds/{build}", "e2b.template.build", start },
    { "GET /templates/{id}/builds/{build}/status", "e2b.template.status", status },
    { 0 },
};
