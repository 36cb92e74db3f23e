/* What the library may ask of a keeper. The arguments have been checked by the operations. */
#include <sys/socket.h>

#include "base/text.h"
#include "keeper/command.h"

static int exec(struct client *client, const json_t *args, struct cloche_error *err)
{
    int r = command_start(client->keeper, args, &client->command, err);
    if (r < 0)
        return r;
    client->role = CLIENT_STARTING;
    client->command->foreground = client;
    return 0;
}

static int find_running(const struct client *client, const json_t *args, struct command **out,
                        struct cloche_error *err)
{
    const char *id = get_text(args, "command");
    *out = command_find(client->keeper, id);
    if (!*out || (*out)->finished)
        return error_typed(err, -ENOENT, "command_not_running", "command '%s' is not running", id);
    return 0;
}

static int signal_command(struct client *client, const json_t *args, struct cloche_error *err)
{
    struct command *command = NULL;
    int r = find_running(client, args, &command, err);
    if (r < 0)
        return r;
    command_tell(command, GUEST_SIGNAL, (uint32_t)get_integer(args, "signal", 0),
                 get_flag(args, "process_only") ? TARGET_PROCESS : TARGET_GROUP);
    client_reply(client, NULL);
    return 0;
}

static int resize(struct client *client, const json_t *args, struct cloche_error *err)
{
    struct command *command = NULL;
    int r = find_running(client, args, &command, err);
    if (r < 0)
        return r;
    if (!command->terminal)
        return error_invalid(err, "command", "the command has no terminal to resize");
    command_tell(command, GUEST_RESIZE, (uint32_t)get_integer(args, "rows", 0),
                 (uint32_t)get_integer(args, "columns", 0));
    client_reply(client, NULL);
    return 0;
}

static int open_stdin(struct client *client, const json_t *args, struct cloche_error *err)
{
    struct command *command = NULL;
    int r = find_running(client, args, &command, err);
    if (r < 0)
        return r;
    if (command->stdin_fd < 0)
        return error_invalid(err, "command",
                             "the command has no stdin; start it with -i, or open_stdin");
    client_hand_over(client, command->stdin_fd);
    client_reply(client, NULL);
    return 0;
}

static int stop(struct client *client, const json_t *args, struct cloche_error *err)
{
    (void)err;
    struct keeper *keeper = client->keeper;
    enum cause cause = lifecycle_find_cause(get_text(args, "reason"));
    keeper->remove_at_end |= cause == CAUSE_REMOVED;
    client->role = CLIENT_WAITING;
    lifecycle_stop(keeper, cause, get_text(args, "by"), get_integer(args, "grace_ms", 0));
    return 0;
}

#define IN(name) (1U << STATE_##name)
#define UNTIL_STOPPED (~(IN(STOPPED) | IN(CRASHED)))

static const struct request {
    const char *verb;
    int (*handle)(struct client *client, const json_t *args, struct cloche_error *err);
    unsigned states;
    bool hands_over;
} requests[] = {
    { "exec", exec, IN(RUNNING), false },       { "signal", signal_command, UNTIL_STOPPED, false },
    { "resize", resize, UNTIL_STOPPED, false }, { "stdin", open_stdin, UNTIL_STOPPED, true },
    { "stop", stop, UNTIL_STOPPED, false },
};

void request_dispatch(struct client *client, const char *verb, const json_t *args)
{
    const struct request *request = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
        if (text_equal(requests[i].verb, verb))
            request = &requests[i];
    enum state state = client->keeper->state;
    struct cloche_error error;
    if (!request)
        error_say(&error, -EOPNOTSUPP,
                  "the sandbox was started by an older Cloche, which cannot do that; stop it and "
                  "start it again");
    else if (!(request->states & 1U << state))
        error_say(&error, -ESRCH, "the sandbox is %s", state_names[state]);
    else if (request->handle(client, args, &error) == 0)
        return;
    if (!request || request->hands_over)
        client_hand_over(client, -1);
    client_refuse(client, &error);
}
