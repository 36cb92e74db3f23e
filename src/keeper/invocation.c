/* From a command as it was asked for to the command that init starts. */
#include <stdio.h>

#include "base/rlimits.h"
#include "keeper/command.h"

enum { DEFAULT_ROWS = 24, DEFAULT_COLUMNS = 80 };

static char **build_argv(struct pool *pool, const json_t *argv)
{
    size_t count = json_array_size(argv);
    char **list = pool_take(pool, calloc(count + 1, sizeof(*list)));
    for (size_t i = 0; list && i < count; i++)
        list[i] = pool_text(pool, json_array_get(argv, i));
    return list;
}

static json_t *merge_env(const struct keeper *keeper, const json_t *args)
{
    auto_json json_t *env =
        json_pack("{s:s*,s:s*}", "HOSTNAME", keeper->kind == KIND_SHELL ? NULL : keeper->hostname,
                  "TERM", get_flag(args, "tty") ? "xterm-256color" : NULL);
    auto_json json_t *secrets = json_pack("{s:o}", "env", secrets_environment(keeper));
    const json_t *const layers[] = { keeper->image, secrets, keeper->spec.json, args };
    for (size_t i = 0; i < ARRAY_SIZE(layers); i++)
        if (get_member(layers[i], "env") && json_object_update(env, get_member(layers[i], "env")))
            return NULL;
    if (get_member(keeper->spec.json, "scripts") || keeper->spec.sudo) {
        auto_buffer struct buffer path = { 0 };
        buffer_add_text(&path, GUEST_FOLDER "/bin:");
        if (bytes_from_json(get_member(env, "PATH"), &path) < 0 ||
            set_member(env, "PATH", bytes_to_json(path.data, path.size)) < 0)
            return NULL;
    }
    return take_ptr(&env);
}

static char **build_env(struct pool *pool, json_t *env)
{
    char **list = pool_take(pool, env ? calloc(json_object_size(env) + 1, sizeof(*list)) : NULL);
    if (!list)
        return NULL;
    size_t count = 0;
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(env, name, value) {
        struct buffer variable = { 0 };
        buffer_add_text(&variable, name);
        buffer_add_text(&variable, "=");
        if (bytes_from_json(value, &variable) < 0 || !buffer_text(&variable))
            buffer_clear(&variable);
        list[count++] = pool_take(pool, variable.data);
    }
    return list;
}

static const char *build_cwd(struct pool *pool, const struct keeper *keeper, const json_t *args)
{
    const char *workdir = keeper->spec.workdir ? keeper->spec.workdir : DEFAULT_WORKDIR;
    /* Unlike cwd, start gives way to where a context has last been. */
    const char *cwd = pool_text(pool, get_member(args, get_member(args, "cwd") ? "cwd" : "start"));
    if (!cwd || *cwd == '/')
        return cwd ? cwd : workdir;
    char *joined = NULL;
    return pool_take(pool, asprintf(&joined, "%s/%s", workdir, cwd) < 0 ? NULL : joined);
}

static void build_rlimits(const struct keeper *keeper, const json_t *args, struct guest_exec *exec)
{
    for (size_t i = 0; i < RLIMIT_NAME_COUNT; i++) {
        const json_t *limit = get_member(get_member(args, "ulimits"), rlimit_names[i]);
        if (!limit)
            limit = get_member(get_member(keeper->spec.json, "ulimits"), rlimit_names[i]);
        exec->rlimits[i].set = limit != NULL;
        ulimit_read(limit, &exec->rlimits[i].soft, &exec->rlimits[i].hard);
    }
}

static json_t *choose_argv(const struct keeper *keeper, const json_t *args, json_t *env)
{
    json_t *shell = get_member(args, "shell");
    json_t *script = get_member(args, "script");
    if (!shell)
        shell = get_member(keeper->spec.json, "shell");
    if (!shell)
        shell = get_member(keeper->image, "shell");
    if (get_member(args, "argv"))
        return json_incref(get_member(args, "argv"));
    if (get_member(args, "context"))
        return context_argv(shell, args, env);
    return script ? json_pack("[O,s,O]", shell, "-c", script) : json_pack("[O]", shell);
}

int invocation_encode(const struct keeper *keeper, const json_t *args, struct buffer *out,
                      struct cloche_error *err)
{
    auto_pool struct pool pool = { 0 };
    auto_json json_t *env = merge_env(keeper, args);
    const char *user = get_text(args, "user");
    auto_json json_t *argv = choose_argv(keeper, args, env);
    pool.failed = !argv;
    struct guest_exec exec = {
        .argv = build_argv(&pool, argv),
        .env = build_env(&pool, env),
        .user = user ? user : keeper->spec.user,
        .cwd = build_cwd(&pool, keeper, args),
        .terminal = get_flag(args, "tty"),
        .rows = (uint16_t)get_integer(args, "rows", DEFAULT_ROWS),
        .columns = (uint16_t)get_integer(args, "columns", DEFAULT_COLUMNS),
    };
    build_rlimits(keeper, args, &exec);
    if (pool.failed)
        return error_oom(err);
    guest_exec_encode(&exec, out);
    if (out->size > GUEST_MAX_REQUEST_BYTES)
        return error_say(err, -E2BIG,
                         "the command and its environment take %zu bytes; the limit is %d, so "
                         "pass the rest in a file",
                         out->size, GUEST_MAX_REQUEST_BYTES);
    return out->failed ? error_oom(err) : 0;
}
