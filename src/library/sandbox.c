/* Typed calls on sandboxes. */
#include <stdio.h>

#include "library/library.h"

_Static_assert(sizeof(struct cloche_sandbox_options) == 112, "a public layout");
_Static_assert(sizeof(struct cloche_change_options) == 32, "a public layout");
_Static_assert(sizeof(struct cloche_sandbox_info) == 72, "a public layout");

static int make_handle(struct cloche_client *client, const char *operation, const struct args *args,
                       struct cloche_sandbox **out, struct cloche_error *err)
{
    auto_free struct cloche_sandbox *sandbox = calloc(1, sizeof(*sandbox));
    auto_json json_t *found = NULL;
    if (!sandbox)
        return error_oom(err);
    if (args_check(args, err) < 0 ||
        client_run(client, operation, args->json, NULL, &found, err) < 0)
        return negative(err->code);
    sandbox->client = client_hold(client);
    snprintf(sandbox->id, sizeof(sandbox->id), "%s", get_text(found, "id"));
    *out = take_ptr(&sandbox);
    return 0;
}

int cloche_sandbox_create(struct cloche_client *client, const char *image,
                          const struct cloche_sandbox_options *options, struct cloche_sandbox **out,
                          struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    auto_args struct args args = { 0 };
    struct cloche_sandbox_options chosen;
    args_take_options(&args, options, &chosen, sizeof(chosen));
    args_begin(&args, chosen.json);
    args_add_flags(
        &args, chosen.flags,
        (const char *const[]){ "detached", "ephemeral", "replace", "", "auto_resume", NULL });
    args_add_text(&args, "security",
                  chosen.flags & CLOCHE_SANDBOX_RESTRICTED ? "restricted" : NULL);
    args_add_text(&args, "image", image);
    args_add_text(&args, "name", chosen.name);
    args_add_text(&args, "user", chosen.user);
    args_add_text(&args, "workdir", chosen.workdir);
    args_add_pairs(&args, "env", chosen.env);
    args_add_pairs(&args, "labels", chosen.labels);
    args_add_number(&args, "memory_bytes", chosen.memory_bytes);
    args_add_number(&args, "pids", chosen.pids);
    args_add_number(&args, "ttl_ms", chosen.ttl_ms);
    args_add_number(&args, "idle_ms", chosen.idle_ms);
    if (chosen.millicpus)
        args_add(&args, "cpus", json_real((double)chosen.millicpus / 1000));
    if (chosen.main)
        args_add(&args, "main", json_pack("{s:o}", "argv", args_list(chosen.main)));
    int r = make_handle(client, "sandbox.create", &args, out, err);
    if (r == 0 && !get_flag(args.json, "detached"))
        (*out)->owner = getpid();
    return r;
}

int cloche_sandbox_open(struct cloche_client *client, const char *key, struct cloche_sandbox **out,
                        struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    auto_args struct args args = { 0 };
    args_begin(&args, NULL);
    args_add_text(&args, "sandbox", key);
    return make_handle(client, "sandbox.get", &args, out, err);
}

/* key, unless NULL, is set to number. */
static int ask(const struct cloche_sandbox *sandbox, const char *operation, const char *key,
               uint64_t number, json_t **out, struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    auto_json json_t *args = json_pack("{s:s}", "sandbox", sandbox->id);
    if (key && set_integer(args, key, (int64_t)LESSER(number, INT64_MAX)) < 0)
        return error_oom(err);
    return client_run(sandbox->client, operation, args, NULL, out, err);
}

void cloche_sandbox_free(struct cloche_sandbox *sandbox)
{
    if (!sandbox)
        return;
    /* Somebody else may have detached it, or have stopped it and started it as their own. */
    auto_json json_t *now = NULL;
    if (cloche_sandbox_owns_lifetime(sandbox) &&
        ask(sandbox, "sandbox.get", NULL, 0, &now, NULL) == 0 && !get_flag(now, "detached"))
        cloche_sandbox_kill(sandbox, NULL, NULL);
    cloche_client_free(sandbox->client);
    free(sandbox);
}

const char *cloche_sandbox_id(const struct cloche_sandbox *sandbox)
{
    return sandbox->id;
}

bool cloche_sandbox_owns_lifetime(const struct cloche_sandbox *sandbox)
{
    return sandbox->owner == getpid();
}

int cloche_sandbox_detach(struct cloche_sandbox *sandbox, struct cloche_error *err)
{
    int r = ask(sandbox, "sandbox.detach", NULL, 0, NULL, err);
    if (r == 0)
        sandbox->owner = 0;
    return r;
}

static int change(struct cloche_sandbox *sandbox, const char *operation,
                  const struct cloche_change_options *options, json_t **out,
                  struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    auto_args struct args args = { 0 };
    struct cloche_change_options chosen;
    args_take_options(&args, options, &chosen, sizeof(chosen));
    args_begin(&args, NULL);
    args_add_text(&args, "sandbox", sandbox->id);
    args_add_flags(&args, chosen.flags,
                   (const char *const[]){ "no_wait", "force", "detached", NULL });
    args_add_number(&args, "grace_ms", chosen.grace_ms);
    auto_json json_t *now = NULL;
    if (args_check(&args, err) < 0 ||
        client_run(sandbox->client, operation, args.json, chosen.cancel, &now, err) < 0)
        return negative(err->code);
    if (get_member(now, "stopped_at"))
        sandbox->owner = 0;
    if (out)
        *out = take_ptr(&now);
    return 0;
}

int cloche_sandbox_start(struct cloche_sandbox *sandbox,
                         const struct cloche_change_options *options, struct cloche_error *err)
{
    auto_json json_t *before = NULL;
    auto_json json_t *after = NULL;
    int r = ask(sandbox, "sandbox.get", NULL, 0, &before, err);
    if (r == 0)
        r = change(sandbox, "sandbox.start", options, &after, err);
    if (r == 0 && get_member(before, "stopped_at"))
        sandbox->owner = get_flag(after, "detached") ? 0 : getpid();
    return r;
}

#define DEFINE_CHANGE(verb)                                                \
    int cloche_sandbox_##verb(struct cloche_sandbox *sandbox,              \
                              const struct cloche_change_options *options, \
                              struct cloche_error *err)                    \
    {                                                                      \
        return change(sandbox, "sandbox." #verb, options, NULL, err);      \
    }

DEFINE_CHANGE(stop)
DEFINE_CHANGE(kill)
DEFINE_CHANGE(drain)
DEFINE_CHANGE(pause)
DEFINE_CHANGE(resume)
DEFINE_CHANGE(remove)

static int describe(const json_t *sandbox, struct cloche_sandbox_info **out,
                    struct cloche_error *err)
{
    ERR_MAY_BE_NULL;
    struct cloche_sandbox_info *info = result_new(sizeof(*info));
    if (!info)
        return error_oom(err);
    *info = (struct cloche_sandbox_info){
        .json = result_json(info, sandbox),
        .state = result_bytes(info, sandbox, "state", NULL),
        .reason = result_bytes(info, sandbox, "reason", NULL),
        .message = result_bytes(info, sandbox, "message", NULL),
        .stopped_by = result_bytes(info, sandbox, "stopped_by", NULL),
        .stopped_at_ms = result_time_ms(sandbox, "stopped_at"),
        .expires_at_ms = result_time_ms(sandbox, "expires_at"),
        .version = get_integer(sandbox, "version", 0),
        .exit_code = (int32_t)get_integer(sandbox, "exit_code", -1),
        .signal = (int32_t)get_integer(sandbox, "signal", 0),
    };
    int r = result_check(info, err);
    if (r == 0)
        *out = info;
    return r;
}

int cloche_sandbox_inspect(struct cloche_sandbox *sandbox, struct cloche_sandbox_info **out,
                           struct cloche_error *err)
{
    auto_json json_t *now = NULL;
    int r = ask(sandbox, "sandbox.get", NULL, 0, &now, err);
    return r < 0 ? r : describe(now, out, err);
}

int cloche_sandbox_wait(struct cloche_sandbox *sandbox, uint64_t timeout_ms,
                        struct cloche_sandbox_info **out, struct cloche_error *err)
{
    auto_json json_t *now = NULL;
    int r = ask(sandbox, "sandbox.wait", "timeout_ms", timeout_ms, &now, err);
    return r < 0 || !out ? r : describe(now, out, err);
}

void cloche_sandbox_info_free(struct cloche_sandbox_info *info)
{
    result_free(info);
}

int cloche_sandbox_ping(struct cloche_sandbox *sandbox, uint64_t timeout_ms,
                        struct cloche_error *err)
{
    return ask(sandbox, "sandbox.ping", "timeout_ms", timeout_ms, NULL, err);
}

int cloche_sandbox_set_ttl(struct cloche_sandbox *sandbox, uint64_t ttl_ms,
                           struct cloche_error *err)
{
    return ask(sandbox, "sandbox.update", "ttl_ms", ttl_ms, NULL, err);
}
