/* What execd gives a command, and how it reads a path. The sandbox's answers are hostile. */
#include "base/path.h"
#include "model/env_file.h"
#include "model/spec.h"
#include "server/opensandbox/internal.h"

#define ENV_FILE_VARIABLE "EXECD_ENVS"
#define DEFAULT_ENV_FILE GUEST_FOLDER "/execd.env"
#define BASH "/bin/bash"
#define NAME_START "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_"
enum { MAX_ENV_FILE_BYTES = 1 << 20, MAX_EXPANSIONS = 16, LOOKUP_TIMEOUT_MS = 10000 };

/* Whether a file call failed over the file, and not over the sandbox. */
static bool is_absent(const struct cloche_error *error)
{
    return text_has_word("not_found not_a_directory is_a_directory denied invalid_path", " ",
                         error->type);
}

int command_choose_shell(struct parley *self, json_t *command, struct cloche_error *err)
{
    if (get_member(spec_of(self->sandbox), "shell"))
        return 0;
    if (!ask_sandbox(self, "file.stat", json_pack("{s:s,s:b}", "path", BASH, "follow", true), err))
        return is_absent(err) ? 0 : negative(err->code);
    return set_text(command, "shell", BASH) < 0 ? error_oom(err) : 0;
}

static char *find_nothing(const char *name)
{
    (void)name;
    return NULL;
}

int command_add_env_file(struct parley *self, json_t *command, struct cloche_error *err)
{
    const char *path = get_text(get_member(spec_of(self->sandbox), "env"), ENV_FILE_VARIABLE);
    auto_json json_t *env = json_pack("{s:s}", ENV_FILE_VARIABLE, path ? path : DEFAULT_ENV_FILE);
    const json_t *file =
        ask_sandbox(self, "file.read",
                    json_pack("{s:O,s:i}", "path", get_member(env, ENV_FILE_VARIABLE), "length",
                              MAX_ENV_FILE_BYTES),
                    err);
    if (!file && !is_absent(err))
        return negative(err->code);
    /* A broken line must not stop the command that would mend it. */
    struct cloche_error ignored;
    if (get_text(file, "content"))
        BEST_EFFORT(env_file_parse(get_text(file, "content"), find_nothing, env, &ignored));
    return json_object_update_missing(member_or_new(command, "env", json_object), env) < 0
               ? error_oom(err)
               : 0;
}

/* Only a shell inside knows them all: the image's, the account's and the session's. */
static int add_variable(struct parley *self, const char *name, size_t length, const char *session,
                        struct buffer *out, struct cloche_error *err)
{
    static const char script[] = "eval \"unset CLOCHE_NAME; printf %s \\\"\\${$CLOCHE_NAME?}\\\"\"";
    auto_json json_t *command = json_pack(
        "{s:s,s:{s:s%},s:s*,s:i,s:i}", "script", script, "env", "CLOCHE_NAME", name, length,
        "context", session, "timeout_ms", LOOKUP_TIMEOUT_MS, "max_output_bytes", 2 * PATH_MAX);
    if (!command)
        return error_oom(err);
    int r = (session ? command_choose_shell : command_add_env_file)(self, command, err);
    const json_t *result =
        r < 0 ? NULL : ask_sandbox(self, "command.exec", take_ptr(&command), err);
    if (!result)
        return negative(err->code);
    if (get_integer(result, "exit_code", -1) != 0 || !get_text(result, "stdout"))
        return error_say(err, -EINVAL, "the path has the variable %.*s, which is not set",
                         (int)length, name);
    buffer_add_text(out, get_text(result, "stdout"));
    return 0;
}

/* Returns how much of text is $NAME, ${NAME} or, at the start of a path, ~; or 0. */
static size_t read_variable(const char *text, bool at_start, const char **name, size_t *length)
{
    if (at_start && *text == '~' && (!text[1] || text[1] == '/')) {
        *name = "HOME";
        *length = strlen(*name);
        return 1;
    }
    if (*text != '$')
        return 0;
    bool braced = text[1] == '{';
    *name = text + 1 + braced;
    *length = strspn(*name, NAME_START) ? strspn(*name, NAME_START "0123456789") : 0;
    return *length == 0 || (braced && (*name)[*length] != '}') ? 0 : *length + (braced ? 3 : 1);
}

static const char *keep_absolute(struct parley *self, const char *path, struct cloche_error *err)
{
    const char *workdir = get_text(spec_of(self->sandbox), "workdir");
    char whole[PATH_MAX];
    char normal[PATH_MAX];
    if (!*path || text_format(whole, sizeof(whole), "%s/%s",
                              *path == '/' ? ""
                              : workdir    ? workdir
                                           : DEFAULT_WORKDIR,
                              path + (*path == '/')) < 0) {
        error_typed(err, -EINVAL, "invalid_path", "give a path of 1 to %d bytes", MAX_PATH_BYTES);
        return NULL;
    }
    error_oom(err);
    return json_string_value(parley_keep(
        self, json_string(path_normalize(whole, normal, sizeof(normal)) == 0 ? normal : whole)));
}

const char *path_expand(struct parley *self, const char *path, const char *session,
                        struct cloche_error *err)
{
    auto_buffer struct buffer whole = { 0 };
    int r = path ? 0 : error_typed(err, -EINVAL, "invalid_path", "give the path as text");
    for (size_t at = 0, count = 0; r == 0 && path[at] && at < PATH_MAX;) {
        const char *name = NULL;
        size_t length = 0;
        size_t taken = read_variable(path + at, at == 0, &name, &length);
        if (taken == 0)
            buffer_add(&whole, path + at, 1);
        else if (++count > MAX_EXPANSIONS)
            r = error_say(err, -EINVAL, "the path has more than %d variables", MAX_EXPANSIONS);
        else
            r = add_variable(self, name, length, session, &whole, err);
        at += GREATER(taken, 1);
    }
    if (r == 0 && strlen(path) > MAX_PATH_BYTES)
        r = error_typed(err, -EINVAL, "invalid_path", "give a path of 1 to %d bytes",
                        MAX_PATH_BYTES);
    if (r == 0 && !buffer_text(&whole))
        r = error_oom(err);
    return r < 0 ? NULL : keep_absolute(self, (char *)whole.data, err);
}

int command_set_cwd(struct parley *self, json_t *command, struct cloche_error *err)
{
    const char *given = get_text(self->body, "cwd");
    if (!given || !*given)
        return 0;
    const char *cwd = path_expand(self, given, get_text(command, "context"), err);
    const json_t *entry =
        cwd ? ask_file(self, "file.stat", cwd, json_pack("{s:b}", "follow", true), err) : NULL;
    if (!entry && (!cwd || !is_absent(err)))
        return negative(err->code);
    if (!text_equal(get_text(entry, "type"), "directory"))
        return error_invalid(err, "cwd", "cwd: the working directory '%s' does not exist", cwd);
    return set_text(command, "cwd", cwd) < 0 ? error_oom(err) : 0;
}
