/* Finding a process. Each is one of the core's commands, with its config in its metadata. */
#include "base/clock.h"
#include "server/e2b/internal.h"

enum { REMEMBERED_MS = 30000 };

static json_t *list_commands(struct parley *self, bool running, struct cloche_error *err)
{
    return get_member(
        parley_ask(self, "command.list",
                   json_pack("{s:s,s:b}", "sandbox", sandbox_id(self), "running", running), err),
        "items");
}

static json_t *select_from(const json_t *commands, const json_t *selector)
{
    for (size_t i = json_array_size(commands); i-- > 0;) {
        json_t *command = json_array_get(commands, i);
        if (get_member(selector, "pid")
                ? json_equal(get_member(selector, "pid"), get_member(command, "pid"))
                : text_equal(get_text(selector, "tag"), get_text(facts_of(command), "tag")))
            return command;
    }
    return NULL;
}

json_t *process_find(struct parley *self, const json_t *message, bool or_just_ended,
                     struct cloche_error *err)
{
    const json_t *selector = get_member(message, "process");
    const json_t *commands = list_commands(self, true, err);
    json_t *found = select_from(commands, selector);
    if (commands && !found && or_just_ended) {
        commands = list_commands(self, false, err);
        found = select_from(commands, selector);
        found = time_in(found, "finished_at") + REMEMBERED_MS > clock_wall_ms() ? found : NULL;
    }
    if (commands && !found && get_text(selector, "tag"))
        error_say(err, -ENOENT, "process with tag %s not found", get_text(selector, "tag"));
    else if (commands && !found)
        error_say(err, -ENOENT, "process with pid %lld not found",
                  (long long)get_integer(selector, "pid", 0));
    return found;
}

json_t *process_arguments(const struct parley *self, const json_t *command, json_t *more)
{
    auto_json json_t *args = more;
    return set_text(args, "sandbox", sandbox_id(self)) < 0 ||
                   set_text(args, "command", get_text(command, "id")) < 0
               ? NULL
               : take_ptr(&args);
}

PARLEY_HANDLER(process_list)
{
    const json_t *commands = list_commands(self, true, err);
    if (!commands)
        return negative(err->code);
    json_t *processes = json_array();
    size_t i = 0;
    json_t *command = NULL;
    json_array_foreach(commands, i, command) {
        const json_t *facts = facts_of(command);
        if (get_member(facts, "config") && get_member(command, "pid"))
            add_item(processes,
                     json_pack("{s:O,s:O,s:O*}", "pid", get_member(command, "pid"), "config",
                               get_member(facts, "config"), "tag", get_member(facts, "tag")));
    }
    return parley_answer(self, 200, json_pack("{s:o}", "processes", processes), err);
}
