/* What each kind of step does. */
#include <ctype.h>

#include "base/path.h"
#include "base/text.h"
#include "ops/builder.h"

enum { DEFAULT_STEP_MS = 60 * 60 * 1000, MAX_VALUE_BYTES = 100 << 10 };

/* A login shell, bash if there is one. Its profile may set PATH afresh, so the old one is put back
 * in front. */
static const char login_script[] =
    "shell=/bin/bash; [ -x $shell ] || shell=/bin/sh; exec $shell -l -c "
    "'case $PATH in *\"$1\"*) ;; *) PATH=$1:$PATH ;; esac; eval \"set --; $2\"' "
    "$shell \"$PATH\" \"$1\"";

int step_find_account(struct builder *self, const char *user, json_t **out,
                      struct cloche_error *err)
{
    auto_json json_t *args = json_pack("{s:s,s:s*}", "sandbox", self->sandbox.id, "user", user);
    int r = args ? ops_call(&self->call, "sandbox.account", args, out, err) : error_oom(err);
    if (r < 0 && user && text_equal(err->field, "user"))
        set_text(self->failure, "unknown_user", user);
    /* It comes from the image, and may become a working directory. */
    const char *home = r < 0 ? NULL : get_text(*out, "home");
    return home && *home != '/' && set_text(*out, "home", "/") < 0 ? error_oom(err) : r;
}

int step_make_command(struct builder *self, const char *script, const char *user, json_t **out,
                      struct cloche_error *err)
{
    auto_json json_t *account = NULL;
    if (step_find_account(self, user, &account, err) < 0)
        return negative(err->code);
    json_t *workdir = get_member(self->context, "workdir");
    *out = json_pack("{s:[s,s,s,s,s],s:O,s:s*,s:O}", "argv", "/bin/sh", "-c", login_script, "sh",
                     script, "env", get_member(self->context, "env"), "user",
                     user ? user : get_text(self->context, "user"), "cwd",
                     workdir ? workdir : get_member(account, "home"));
    return *out ? 0 : error_oom(err);
}

int step_execute(struct builder *self, json_t *command, struct cloche_error *err)
{
    auto_stream struct stream *stream = NULL;
    int64_t timeout_ms = get_integer(self->args, "timeout_ms", DEFAULT_STEP_MS);
    if (set_integer(command, "timeout_ms", timeout_ms) < 0)
        return error_oom(err);
    int r = builder_open(self, "command.exec", json_incref(command), &stream, err);
    return r < 0 ? r : builder_follow(self, stream, NO_DEADLINE, err);
}

static int run_script(struct builder *self, const json_t *step, struct cloche_error *err)
{
    const char *script = get_text(step, "script");
    auto_json json_t *command = NULL;
    if (step_make_command(self, script, get_text(step, "user"), &command, err) == 0 &&
        step_execute(self, command, err) == 0)
        return 0;
    set_text(self->failure, "script", script);
    return error_wrap(err, err->code, "failed to run command '%.200s'", script);
}

static const char *variable(const struct builder *self, const char *name)
{
    const char *own = get_text(get_member(self->context, "env"), name);
    const char *value = own ? own : get_text(get_member(self->image, "env"), name);
    return value ? value : text_equal(name, "PATH") ? DEFAULT_PATH : NULL;
}

/* Replaces $NAME and ${NAME} where that variable is set, and leaves all else as it is. */
static void expand(const struct builder *self, const char *text, struct buffer *out)
{
    while (*text && out->size <= MAX_VALUE_BYTES) {
        bool braced = text[0] == '$' && text[1] == '{';
        const char *start = text + 1 + braced;
        size_t length = 0;
        while (*text == '$' && (isalnum((unsigned char)start[length]) || start[length] == '_'))
            length++;
        auto_free char *name =
            length && (!braced || start[length] == '}') ? strndup(start, length) : NULL;
        const char *value = name ? variable(self, name) : NULL;
        buffer_add(out, value ? value : text, value ? strlen(value) : 1);
        text = value ? start + length + braced : text + 1;
    }
}

static int note_env(struct builder *self, const json_t *step, struct cloche_error *err)
{
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(get_member(step, "env"), name, value) {
        auto_buffer struct buffer text = { 0 };
        expand(self, json_string_value(value), &text);
        if (text.size > MAX_VALUE_BYTES)
            return error_invalid(err, "env", "env: %s would be longer than 100 KiB", name);
        if (!buffer_text(&text) ||
            set_text(get_member(self->context, "env"), name, buffer_text(&text)) < 0)
            return error_oom(err);
    }
    return 0;
}

static int note_user(struct builder *self, const json_t *step, struct cloche_error *err)
{
    return set_text(self->context, "user", get_text(step, "user")) < 0 ? error_oom(err) : 0;
}

/* As in a Dockerfile, it is relative to the last one, or else to the root. */
static int note_workdir(struct builder *self, const json_t *step, struct cloche_error *err)
{
    const char *given = get_text(step, "path");
    const char *last = get_text(self->context, "workdir");
    char joined[2 * PATH_MAX];
    char path[PATH_MAX];
    snprintf(joined, sizeof(joined), "%s/%s", last && *given != '/' ? last : "", given);
    if (path_normalize(joined, path, sizeof(path)) < 0)
        return error_invalid(err, "path", "the working directory is too long, or holds '..'");
    return set_text(self->context, "workdir", path) < 0 ? error_oom(err) : 0;
}

/* Starting the sandbox has made the account and the folder. This fails if they cannot be used. */
static int try_context(struct builder *self, const json_t *step, struct cloche_error *err)
{
    (void)step;
    auto_json json_t *command = json_pack("{s:[s,s,s]}", "argv", "/bin/sh", "-c", ":");
    return step_execute(self, command, err);
}

/* Where /usr cannot be written, a template does without. */
static int open_folders(struct builder *self, const json_t *step, struct cloche_error *err)
{
    auto_json json_t *changes = json_array();
    size_t i = 0;
    json_t *path = NULL;
    json_array_foreach(get_member(step, "open_folders"), i, path)
        if (add_item(changes, json_pack("{s:s,s:O,s:b}", "op", "mkdir", "path", path, "parents",
                                        true)) < 0 ||
            add_item(changes,
                     json_pack("{s:s,s:O,s:i}", "op", "chmod", "path", path, "mode", 0777)) < 0)
            return error_oom(err);
    auto_json json_t *args =
        json_pack("{s:s,s:s,s:O}", "sandbox", self->sandbox.id, "user", "0", "operations", changes);
    auto_json json_t *result = NULL;
    return args ? ops_call(&self->call, "file.batch", args, &result, err) : error_oom(err);
}

const struct step_kind base_step = { "from", { "image" }, .perform = open_folders };

const struct step_kind *step_kind_of(const json_t *step)
{
    static const struct step_kind kinds[] = {
        { "run", { "script" }, "user", .perform = run_script },
        { "copy", { "source", "target", "archive" }, "user mode", .perform = step_copy },
        { "env", { "env" }, "", note_env },
        { "workdir", { "path" }, "", note_workdir, try_context },
        { "user", { "user" }, "", note_user, try_context },
    };
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        if (text_equal(kinds[i].type, get_text(step, "type")))
            return &kinds[i];
    return NULL;
}
