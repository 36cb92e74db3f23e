/* Making, listing, restarting and removing contexts. */
#include <signal.h>

#include "base/clock.h"
#include "base/random.h"
#include "base/text.h"
#include "code/internal.h"
#include "model/spec.h"

static const char *workdir_of(const struct record *record)
{
    const char *workdir = get_text(get_member(record->fields, "spec"), "workdir");
    return workdir ? workdir : DEFAULT_WORKDIR;
}

static json_t *choose_cwd(const struct record *record, const json_t *args)
{
    const char *cwd = get_text(args, "cwd");
    return !cwd          ? json_string(workdir_of(record))
           : *cwd == '/' ? json_string(cwd)
                         : json_sprintf("%s/%s", workdir_of(record), cwd);
}

/* Code that ran as another user or in another folder than was asked for would mislead. */
static int check_same(const json_t *context, const json_t *wanted, const json_t *args,
                      struct cloche_error *err)
{
    static const char *const fixed[] = { "language", "user", "cwd" };
    for (size_t i = 0; i < ARRAY_SIZE(fixed); i++) {
        const char *has = get_text(context, fixed[i]);
        if (get_member(args, fixed[i]) && !text_equal(has, get_text(wanted, fixed[i])))
            return error_invalid(
                err, fixed[i], "%s: context '%s' was made with %s; name another, or remove it",
                fixed[i], get_text(context, "name"), has ? has : "the sandbox's own");
    }
    return 0;
}

int context_choose(struct roster *roster, const struct record *record, const json_t *args,
                   json_t **out, struct cloche_error *err)
{
    const char *name = get_text(args, "context");
    const char *language = code_language_name(get_text(args, "language"));
    bool is_default = name && text_equal(code_language_name(name), name);
    if (is_default && language && !text_equal(language, name))
        return error_invalid(err, "context", "context: the name '%s' is kept for that language",
                             name);
    language = is_default ? name : language ? language : "python";
    auto_json json_t *wanted =
        json_pack("{s:s,s:s,s:O*,s:o,s:o}", "name", name ? name : language, "language", language,
                  "user", get_member(args, "user"), "cwd", choose_cwd(record, args), "created_at",
                  time_to_json(clock_wall_ms()));
    if (!wanted)
        return error_oom(err);
    if ((*out = roster_find(roster, get_text(wanted, "name"), NULL)))
        return check_same(*out, wanted, args, err);
    *out = wanted;
    int r = roster_add(roster, take_ptr(&wanted), err);
    return r < 0 ? r : 1;
}

int context_wake(const struct call *call, struct record *record, struct cloche_error *err)
{
    auto_close int folder_fd = manager_open_folder(call, record, err);
    int r = folder_fd == -EOPNOTSUPP
                ? folder_fd
                : manager_call(call, record, NEED_AWAKE, "touch", NULL, NULL, err);
    return r == 0 && record->state == STATE_DRAINING
               ? error_say(err, -ESRCH, "the sandbox is draining, and takes no more code")
               : r;
}

/* Some that have finished may be among them. */
static int list_commands(const struct call *call, struct record *record, json_t **out,
                         struct cloche_error *err)
{
    auto_json json_t *args = json_pack("{s:b}", "running", true);
    return manager_call(call, record, NEED_LIVE, "commands", args, out, err);
}

static bool is_running(const json_t *command)
{
    return text_equal(get_text(command, "state"), "running");
}

int context_start(const struct call *call, struct record *record, const json_t *context,
                  json_t **out, struct cloche_error *err)
{
    auto_json json_t *args = language_command(context);
    auto_json json_t *commands = NULL;
    auto_json json_t *started = NULL;
    if (!args)
        return error_oom(err);
    int r = list_commands(call, record, &commands, err);
    for (size_t i = 0; !started && i < json_array_size(commands); i++) {
        json_t *command = json_array_get(commands, i);
        if (is_running(command) &&
            text_equal(get_text(command, "context"), get_text(args, "context")) &&
            set_member(command, "adopted", json_true()) == 0)
            started = json_incref(command);
    }
    if (r == 0 && !started)
        r = manager_call(call, record, NEED_LIVE, "exec", args, &started, err);
    if (r == 0 && !get_member(started, "pid"))
        return language_refuse(context, started, err);
    if (r == 0)
        *out = take_ptr(&started);
    return r;
}

int context_signal(const struct call *call, struct record *record, const char *command, int signal,
                   struct cloche_error *err)
{
    auto_json json_t *args = json_pack("{s:s,s:i}", "command", command, "signal", signal);
    int r =
        args ? manager_call(call, record, NEED_LIVE, "signal", args, NULL, err) : error_oom(err);
    return r == -ENOENT ? 0 : r;
}

/* Waits, or the next run could take the dying interpreter for a live one. */
static int end_interpreter(const struct call *call, struct record *record, const json_t *context,
                           struct cloche_error *err)
{
    const char *command = get_text(context, "command");
    if (!command || !state_is_live(record->state))
        return 0;
    auto_json json_t *args =
        json_pack("{s:s,s:I,s:b}", "command", command, "offset",
                  (json_int_t)get_integer(context, "offset", 0), "skip_gaps", true);
    auto_stream struct stream *stream = NULL;
    int r = args ? context_signal(call, record, command, SIGKILL, err) : error_oom(err);
    if (r == 0)
        r = manager_open_stream(call, record, NEED_NOTHING, "attach", args, &stream, err);
    if (r == 0)
        r = stream_finish(stream, call->cancel_fd, NULL, err);
    return r == -ENOENT ? 0 : r;
}

static json_t *describe(const json_t *context)
{
    return json_pack("{s:s,s:s,s:s?,s:s,s:I,s:s}", "name", get_text(context, "name"), "language",
                     get_text(context, "language"), "user", get_text(context, "user"), "cwd",
                     get_text(context, "cwd"), "execution_count",
                     (json_int_t)get_integer(context, "execution_count", 0), "created_at",
                     get_text(context, "created_at"));
}

enum change { CHANGE_NOTHING, CHANGE_RESET, CHANGE_DROP };

/* Gives the context as it was before. */
static int fetch(const struct call *call, const struct record *record, const json_t *args,
                 enum change change, json_t **out, struct cloche_error *err)
{
    auto_roster struct roster roster = NO_ROSTER;
    json_t *context = NULL;
    if (roster_open(call, record, &roster, err) < 0 ||
        !(context = roster_find(&roster, get_text(args, "context"), err)))
        return negative(err->code);
    if (!(*out = json_deep_copy(context)))
        return error_oom(err);
    static const char *const forgotten[] = { "command", "offset", "mark", "execution_count" };
    for (size_t i = 0; change == CHANGE_RESET && i < ARRAY_SIZE(forgotten); i++)
        json_object_del(context, forgotten[i]);
    if (change == CHANGE_DROP)
        roster_drop(&roster, context);
    return change == CHANGE_NOTHING ? 0 : roster_save(&roster, err);
}

static int answer(const struct call *call, const struct record *record, const json_t *args,
                  json_t **out, struct cloche_error *err)
{
    auto_json json_t *context = NULL;
    int r = fetch(call, record, args, CHANGE_NOTHING, &context, err);
    return r == 0 && !(*out = describe(context)) ? error_oom(err) : r;
}

CODE_TASK(code_create)
{
    auto_json json_t *named = json_copy((json_t *)args);
    char name[13];
    int r = random_hex(name, sizeof(name));
    if (r < 0)
        return error_set(err, r, "name the context");
    if (set_text(named, "context", get_text(args, "name") ? get_text(args, "name") : name) < 0)
        return error_oom(err);
    auto_stream struct stream *probe = NULL;
    r = code_run(call, record, named, true, &probe, err);
    if (r == 0)
        r = stream_finish(probe, call->cancel_fd, NULL, err);
    return r < 0 ? r : answer(call, record, named, out, err);
}

CODE_TASK(code_list)
{
    (void)args;
    auto_roster struct roster roster = NO_ROSTER;
    auto_json json_t *items = json_array();
    int r = roster_open(call, record, &roster, err);
    for (size_t i = 0; r == 0 && i < json_array_size(roster.contexts); i++)
        if (add_item(items, describe(json_array_get(roster.contexts, i))) < 0)
            return error_oom(err);
    return r == 0 && !(*out = json_pack("{s:O}", "items", items)) ? error_oom(err) : r;
}

/* The interpreter goes first, so that no run finds it again; and once more after the change, in
 * case a waiting run has started another meanwhile. */
static int end_and_change(const struct call *call, struct record *record, const json_t *args,
                          enum change change, json_t **out, struct cloche_error *err)
{
    auto_json json_t *before = NULL;
    auto_json json_t *after = NULL;
    if (fetch(call, record, args, CHANGE_NOTHING, &before, err) < 0 ||
        (record->state == STATE_PAUSED && context_wake(call, record, err) < 0) ||
        end_interpreter(call, record, before, err) < 0 ||
        fetch(call, record, args, change, &after, err) < 0 ||
        (!text_equal(get_text(before, "command"), get_text(after, "command")) &&
         end_interpreter(call, record, after, err) < 0))
        return negative(err->code);
    if (change == CHANGE_RESET)
        json_object_del(after, "execution_count");
    return (*out = describe(after)) ? 0 : error_oom(err);
}

CODE_TASK(code_restart)
{
    return end_and_change(call, record, args, CHANGE_RESET, out, err);
}

CODE_TASK(code_remove)
{
    return end_and_change(call, record, args, CHANGE_DROP, out, err);
}

CODE_TASK(code_interrupt)
{
    auto_json json_t *context = NULL;
    int r = fetch(call, record, args, CHANGE_NOTHING, &context, err);
    if (r == 0 && get_text(context, "command") && get_text(context, "mark"))
        r = context_signal(call, record, get_text(context, "command"), SIGINT, err);
    return r == 0 && !(*out = describe(context)) ? error_oom(err) : r;
}

void code_dismiss(const struct call *call, struct record *record)
{
    struct cloche_error ignored;
    auto_json json_t *commands = NULL;
    auto_close int folder_fd = manager_open_folder(call, record, &ignored);
    if (folder_fd >= 0)
        BEST_EFFORT(list_commands(call, record, &commands, &ignored));
    for (size_t i = 0; i < json_array_size(commands); i++) {
        const json_t *command = json_array_get(commands, i);
        const char *context = get_text(command, "context");
        if (!is_running(command) || !context || !text_after(context, CODE_COMMAND_PREFIX))
            continue;
        auto_json json_t *args = json_pack("{s:s}", "command", get_text(command, "id"));
        auto_stream struct stream *stream = NULL;
        if (args &&
            manager_open_stream(call, record, NEED_LIVE, "attach", args, &stream, &ignored) == 0)
            BEST_EFFORT(stream_end_input(stream, &ignored));
    }
}
