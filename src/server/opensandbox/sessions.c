/* Shell sessions. Each is a named context, and exists for as long as the file with its state. */
#include <signal.h>

#include "base/random.h"
#include "model/spec.h"
#include "server/opensandbox/internal.h"

#define CONTEXTS GUEST_FOLDER "/contexts"
enum { ID_DIGITS = 16, PATIENCE_MS = 10000 };

/* A context has a file for each user. Returns them, kept; NULL is a failure. */
static json_t *find_files(struct parley *self, const char *id, struct cloche_error *err)
{
    const char *digits = text_after(id, SESSION_PREFIX);
    bool possible = digits && strspn(digits, "0123456789abcdef") == ID_DIGITS && !digits[ID_DIGITS];
    json_t *found = possible
                        ? ask_file(self, "file.find", CONTEXTS,
                                   json_pack("{s:s+,s:i}", "pattern", id, ".*", "depth", 1), err)
                        : NULL;
    if (possible && !found)
        return NULL;
    if (json_array_size(items_of(found)) > 0)
        return items_of(found);
    error_typed(err, -ENOENT, "CONTEXT_NOT_FOUND", "there is no session '%.64s'", id);
    return NULL;
}

static const struct field create_fields[] = { { "cwd", .type = FIELD_TEXT, .max = MAX_PATH_BYTES },
                                              { 0 } };

PARLEY_HANDLER(osb_session_create)
{
    char digits[ID_DIGITS + 1];
    if (schema_check(create_fields, self->body, err) < 0)
        return negative(err->code);
    int r = random_hex(digits, sizeof(digits));
    if (r < 0)
        return error_set(err, r, "name the session");
    const char *cwd = get_text(self->body, "cwd");
    cwd = cwd && *cwd ? cwd : NULL;
    if (cwd && (!(cwd = path_expand(self, cwd, NULL, err)) ||
                !ask_file(self, "file.mkdir", cwd, json_pack("{s:b}", "parents", true), err)))
        return negative(err->code);
    auto_json json_t *command =
        json_pack("{s:s,s:s+,s:s*,s:i}", "script", ":", "context", SESSION_PREFIX, digits, "cwd",
                  cwd, "timeout_ms", PATIENCE_MS);
    if (!command)
        return error_oom(err);
    if (command_add_env_file(self, command, err) < 0 ||
        command_choose_shell(self, command, err) < 0 ||
        !ask_sandbox(self, "command.exec", json_incref(command), err))
        return negative(err->code);
    if (!find_files(self, get_text(command, "context"), err))
        return error_typed(err, -EIO, "RUNTIME_ERROR",
                           "the sandbox's shell could not save a session in " CONTEXTS);
    return parley_answer(self, 200,
                         json_pack("{s:O}", "session_id", get_member(command, "context")), err);
}

PARLEY_HANDLER(osb_session_run)
{
    static const struct field fields[] = {
        { .fields = create_fields },
        { "command", .type = FIELD_TEXT, .required = true, .min = 1, .max = INT32_MAX },
        { "timeout", .type = FIELD_DURATION, .max = MAX_DURATION_MS },
        { 0 },
    };
    const char *id = get_text(self->parts, "session");
    if (schema_check(fields, self->body, err) < 0 || !find_files(self, id, err))
        return negative(err->code);
    /* The command is a script already. With one pipe for both, its lines keep their order. */
    auto_json json_t *command = json_pack("{s:s,s:s+,s:s,s:O*}", "sandbox", id_of(self), "script",
                                          "exec 2>&1; ", get_text(self->body, "command"), "context",
                                          id, "timeout_ms", get_member(self->body, "timeout"));
    if (!command)
        return error_oom(err);
    if (command_set_cwd(self, command, err) < 0 || command_choose_shell(self, command, err) < 0 ||
        parley_open(self, "command.exec", take_ptr(&command), err) < 0)
        return negative(err->code);
    return events_relay(self, id, err);
}

/* A run that was left to end would save the session again. */
static int kill_runs(struct parley *self, const char *id, struct cloche_error *err)
{
    const json_t *commands =
        items_of(ask_sandbox(self, "command.list", json_pack("{s:b}", "running", true), err));
    for (size_t i = 0; i < json_array_size(commands); i++) {
        const json_t *command = json_array_get(commands, i);
        if (text_equal(get_text(command, "context"), id) &&

            (!ask_sandbox(
                 self, "command.signal",
                 json_pack("{s:O,s:i}", "command", get_member(command, "id"), "signal", SIGKILL),
                 err) ||
             command_await(self, get_text(command, "id"), PATIENCE_MS, err) < 0) &&
            err->code != -ENOENT)
            return negative(err->code);
    }
    return commands ? 0 : negative(err->code);
}

int session_destroy(struct parley *self, const char *id, struct cloche_error *err)
{
    const json_t *files = find_files(self, id, err);
    if (!files || kill_runs(self, id, err) < 0)
        return negative(err->code);
    for (size_t i = 0; i < json_array_size(files); i++)
        if (!ask_file(self, "file.remove", get_text(json_array_get(files, i), "path"),
                      json_pack("{s:b}", "force", true), err))
            return negative(err->code);
    return 0;
}

PARLEY_HANDLER(osb_session_delete)
{
    int r = session_destroy(self, get_text(self->parts, "session"), err);
    return r < 0 ? r : parley_acknowledge(self, 200);
}
