/* The mock provider's answers, faults and record of calls. */
#include "provider/mock/mock.h"

#include <fnmatch.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "model/mock.h"
#include "model/spec.h"

enum {
    MAX_CALLS = 10000,
    MAX_RECORDED_BYTES = 64 << 10,
    FIRST_FREE_PORT = 49152,
    FREE_PORTS = 16384
};

static json_t *own_of(const struct ledger *ledger)
{
    return get_member(ledger->json, "own");
}

/* Returns a copy of the first rule that applies. */
static json_t *apply_rules(struct ledger *ledger, const char *key, const char *subject)
{
    size_t i = 0;
    json_t *rule = NULL;
    json_array_foreach(get_member(own_of(ledger), key), i, rule) {
        const char *pattern = get_text(rule, "match");
        if (pattern && !text_equal(pattern, subject) && fnmatch(pattern, subject, 0) != 0)
            continue;
        int64_t seen = get_integer(rule, "seen", 0);
        int64_t used = seen - get_integer(rule, "skip", 0);
        ledger->changed |= set_integer(rule, "seen", seen + 1) == 0;
        if (used >= 0 && used < get_integer(rule, "times", INT64_MAX))
            return json_deep_copy(rule);
    }
    return NULL;
}

static int set_script(struct ledger *ledger, const json_t *script)
{
    auto_json json_t *selected = schema_select(mock_script_fields, script);
    auto_json json_t *copy = json_deep_copy(selected);
    ledger->changed = true;
    return json_object_update(own_of(ledger), copy);
}

/* Without a spec, which its record has, and without large contents. */
static json_t *args_to_record(const json_t *args)
{
    static const char *const bulky[] = { "content", "items", "stdin", "data" };
    auto_json json_t *kept =
        args && !get_member(args, "spec") ? json_copy((json_t *)args) : json_object();
    json_object_del(kept, "sandbox");
    for (size_t i = 0; i < ARRAY_SIZE(bulky); i++)
        if (json_dumpb(get_member(kept, bulky[i]), NULL, 0, JSON_ENCODE_ANY) > MAX_RECORDED_BYTES)
            set_member(kept, bulky[i], json_null());
    return json_deep_copy(kept);
}

static int intercept(const struct target *target, const char *operation, const json_t *args,
                     struct cloche_error *err)
{
    auto_ledger struct ledger ledger = NO_LEDGER;
    if (ledger_open(target, false, &ledger, err) < 0)
        return err->code == -ESRCH ? 0 : negative(err->code);
    if (get_flag(args, "first") &&
        set_script(&ledger, get_member(get_member(args, "spec"), "mock")) < 0)
        return error_oom(err);
    auto_json json_t *fault = apply_rules(&ledger, "faults", operation);
    const char *type = get_text(fault, "error");
    json_t *calls = member_or_new(own_of(&ledger), "calls", json_array);
    json_t *shown = args_to_record(args);
    if (json_array_size(calls) >= MAX_CALLS)
        json_array_remove(calls, 0);
    ledger.changed = true;
    if (add_item(calls, json_pack("{s:s,s:o,s:o,s:s?}", "operation", operation, "args", shown,
                                  "time", time_to_json(clock_wall_ms()), "fault", type)) < 0)
        return error_oom(err);
    if (ledger_commit(&ledger, err) < 0)
        return negative(err->code);
    int64_t due = clock_now_ms() + get_integer(fault, "delay_ms", 0);
    int r = get_member(fault, "delay_ms")
                ? fd_wait(-1, 0, target->cancel_fd, LESSER(due, target->deadline))
                : 0;
    if (r == -ECANCELED || (r < 0 && target->deadline < due))
        return error_set(err, r, "wait for the sandbox");
    if (!type)
        return 0;
    const char *message = get_text(fault, "message");
    int code = error_code_of(type);
    return error_typed(err, code == -ESRCH || code == -ESTALE ? -EIO : code, type, "%s%s",
                       message ? message : operation,
                       message ? "" : " failed, as the mock was told");
}

static int answer_command(const struct target *target, struct ledger *ledger, const json_t *args,
                          json_t **out, struct cloche_error *err)
{
    auto_buffer struct buffer line = { 0 };
    const json_t *argv = get_member(args, "argv");
    BEST_EFFORT(bytes_from_json(get_member(args, "script"), &line));
    for (size_t i = 0; i < json_array_size(argv); i++) {
        buffer_add_text(&line, i ? " " : "");
        BEST_EFFORT(bytes_from_json(json_array_get(argv, i), &line));
    }
    if (!buffer_text(&line))
        return error_oom(err);
    *out = apply_rules(ledger, "commands", buffer_text(&line));
    const struct callback *callback = target->site->mock_callback;
    if (ledger_commit(ledger, err) < 0 ||
        (!*out && callback &&
         callback->call(callback, target->id, "command.exec", args, out, err) < 0))
        return negative(err->code);
    /* A server is expected to stay. */
    auto_json json_t *usual = json_pack("{s:b}", "running",
                                        get_flag(args, "main") && !get_flag(args, "foreground") &&
                                            !get_member(*out, "exit_code"));
    *out = *out ? *out : json_object();
    return json_object_update_missing(*out, usual) < 0 ? error_oom(err) : 0;
}

/* Nothing listens there. */
static json_t *bind_port(const json_t *wanted)
{
    int64_t guest_port = get_integer(wanted, "guest_port", 0);
    int64_t host_port = get_integer(wanted, "host_port", 0);
    const char *address = get_text(wanted, "host_address");
    const char *protocol = get_text(wanted, "protocol");
    return json_pack(
        "{s:s,s:I,s:I,s:s}", "host_address", address ? address : "127.0.0.1", "host_port",
        (json_int_t)(host_port ? host_port : FIRST_FREE_PORT + guest_port % FREE_PORTS),
        "guest_port", (json_int_t)guest_port, "protocol", protocol ? protocol : "tcp");
}

static int make_files(struct ledger *ledger, const json_t *spec, struct cloche_error *err)
{
    auto_json json_t *usual = json_string(DEFAULT_WORKDIR);
    json_t *workdir = get_member(spec, "workdir") ? get_member(spec, "workdir") : usual;
    auto_json json_t *tmp = json_pack("{s:s,s:i}", "path", "/tmp", "mode", 01777);
    auto_json json_t *work = json_pack("{s:O,s:b}", "path", workdir, "parents", true);
    if (mock_use_files(ledger, "file.mkdir", tmp, NULL, err) < 0 ||
        mock_use_files(ledger, "file.mkdir", work, NULL, err) < 0)
        return negative(err->code);
    const char *path = NULL;
    json_t *content = NULL;
    json_object_foreach(get_member(get_member(spec, "mock"), "files"), path, content) {
        auto_json json_t *file = json_pack("{s:s,s:O,s:O,s:b}", "path", path, "content", content,
                                           "cwd", workdir, "parents", true);
        if (mock_use_files(ledger, "file.write", file, NULL, err) < 0)
            return error_wrap(err, error_blame(err, "mock"), "mock.files");
    }
    return 0;
}

static int start(struct ledger *ledger, const json_t *args, json_t **out, struct cloche_error *err)
{
    const json_t *spec = get_member(args, "spec");
    if (get_flag(own_of(ledger), "deleted"))
        return error_typed(err, -EHOSTDOWN, "missing", "the machine is missing");
    if (get_flag(args, "first") && make_files(ledger, spec, err) < 0)
        return negative(err->code);
    *out = json_pack("{s:[]}", "ports");
    for (size_t i = 0; i < json_array_size(get_member(spec, "ports")); i++)
        add_item(get_member(*out, "ports"),
                 bind_port(json_array_get(get_member(spec, "ports"), i)));
    return 0;
}

static json_t *find_port(const struct ledger *ledger, const json_t *args)
{
    auto_json json_t *wanted = json_pack("{s:O}", "guest_port", get_member(args, "port"));
    size_t i = 0;
    json_t *port = NULL;
    json_array_foreach(get_member(get_member(ledger->json, "status"), "ports"), i, port)
        if (json_equal(get_member(port, "guest_port"), get_member(args, "port")) &&
            text_equal(get_text(port, "protocol"), "tcp"))
            return json_deep_copy(port);
    return bind_port(wanted);
}

static json_t *measure(const struct ledger *ledger)
{
    json_int_t running = 0;
    const json_t *commands = get_member(ledger->json, "commands");
    for (size_t i = 0; i < json_array_size(commands); i++)
        running += command_is_running(json_array_get(commands, i));
    json_int_t limit =
        get_integer(get_member(ledger->json, "spec"), "memory_bytes", DEFAULT_MEMORY_BYTES);
    return json_pack("{s:i,s:I,s:I,s:I}", "cpu_count", 1, "processes", running,
                     "memory_limit_bytes", limit, "memory_available_bytes", limit);
}

static int simulate(struct ledger *ledger, const json_t *args, struct cloche_error *err)
{
    const char *event = get_text(args, "event");
    bool deleted = text_equal(event, "delete");
    ledger->changed = true;
    if (deleted)
        set_member(own_of(ledger), "deleted", json_true());
    if (deleted || text_equal(event, "stop")) {
        if (state_is_live(ledger_state(ledger)))
            ledger_stop(ledger, deleted ? "missing" : "stopped_outside", NULL, true);
        return 0;
    }
    json_t *command = NULL;
    const char *id = get_text(args, "command");
    if (ledger_find_command(ledger, id ? id : "main", true, &command, err) < 0)
        return negative(err->code);
    ledger_add_output(ledger, command, args);
    if (text_equal(event, "exit"))
        ledger_finish_command(
            ledger, command,
            (struct outcome){ .exit_code = (int)get_integer(args, "exit_code", 0) });
    return 0;
}

static int carry_out(struct ledger *ledger, const char *operation, const json_t *args, json_t **out,
                     struct cloche_error *err)
{
    if (text_after(operation, "file."))
        return mock_use_files(ledger, operation, args, out, err);
    if (text_equal(operation, "command.exec"))
        return answer_command(ledger->target, ledger, args, out, err);
    if (text_equal(operation, "sandbox.start"))
        return start(ledger, args, out, err);
    if (text_equal(operation, "mock.simulate"))
        return simulate(ledger, args, err);
    if (text_equal(operation, "mock.script"))
        return set_script(ledger, args) < 0 ? error_oom(err) : 0;
    if (text_equal(operation, "sandbox.url"))
        *out = find_port(ledger, args);
    if (text_equal(operation, "sandbox.metrics"))
        *out = measure(ledger);
    if (text_equal(operation, "mock.calls")) {
        json_t *calls = member_or_new(own_of(ledger), "calls", json_array);
        *out = json_pack("{s:o}", "items", json_deep_copy(calls));
        ledger->changed |= get_flag(args, "clear") && json_array_clear(calls) == 0;
    }
    return 0;
}

static int perform(const struct target *target, const char *operation, const json_t *args,
                   json_t **out, struct cloche_error *err)
{
    auto_ledger struct ledger ledger = NO_LEDGER;
    if (ledger_open(target, false, &ledger, err) < 0 ||
        carry_out(&ledger, operation, args, out, err) < 0)
        return negative(err->code);
    return ledger_commit(&ledger, err);
}

static uint64_t features_for(const struct provider *provider, const json_t *spec)
{
    const json_t *listed = get_member(get_member(spec, "mock"), "networks");
    uint64_t networks = FEATURES_BELOW(PORTS) & ~FEATURES_BELOW(NETWORK_NONE);
    uint64_t features = listed ? provider->features & ~networks : provider->features;
    for (size_t i = 0; i < json_array_size(listed); i++)
        features |= FEATURE(NETWORK_NONE) << (unsigned)text_index(
                        mock_network_names, json_string_value(json_array_get(listed, i)));
    return features;
}

static const struct driver mock_driver = {
    { "mock", "Runs nothing, and answers as it is told. For your own tests.",
      (FEATURES_BELOW(SNAPSHOTS) & ~FEATURE(WATCH)) | FEATURE(MOCK), .homeless = true,
      .features_for = features_for, DIRECT_METHODS },
    perform,
    intercept,
    .pretends = true,
};

const struct provider *const mock_provider = &mock_driver.provider;
