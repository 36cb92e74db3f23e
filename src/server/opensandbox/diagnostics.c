/* How a sandbox is doing: its health, its metrics and its logs. */
#include <sys/sysinfo.h>

#include "base/clock.h"
#include "server/opensandbox/internal.h"

enum { PING_TIMEOUT_MS = 10000, LOG_ENTRIES = 1000 };

PARLEY_HANDLER(osb_ping)
{
    return ask_sandbox(self, "sandbox.ping", json_pack("{s:i}", "timeout_ms", PING_TIMEOUT_MS), err)
               ? parley_acknowledge(self, 200)
               : negative(err->code);
}

PARLEY_HANDLER(osb_metrics)
{
    const json_t *metrics = ask_sandbox(self, "sandbox.metrics", json_object(), err);
    if (!metrics)
        return negative(err->code);
    /* Without a cgroup, the machine's memory is the limit. */
    struct sysinfo machine = { 0 };
    sysinfo(&machine);
    int64_t used = get_integer(metrics, "memory_used_bytes", 0);
    int64_t total =
        get_integer(metrics, "memory_limit_bytes", (int64_t)(machine.totalram * machine.mem_unit));
    double cpus = (double)GREATER(get_integer(metrics, "cpu_count", 0), 1);
    double percent = json_number_value(get_member(metrics, "cpu_percent")) / cpus;
    return parley_answer(self, 200,
                         json_pack("{s:f,s:f,s:f,s:f,s:I}", "cpu_count", cpus, "cpu_used_pct",
                                   LESSER(percent, 100.0), "mem_total_mib",
                                   (double)GREATER(total, used) / (double)MIB, "mem_used_mib",
                                   (double)used / (double)MIB, "timestamp",
                                   (json_int_t)clock_wall_ms()),
                         err);
}

PARLEY_HANDLER(osb_diagnose_context)
{
    return parley_answer(self, 200,
                         json_pack("{s:s,s:s,s:s,s:{s:s,s:O}}", "sandboxId", id_of(self), "state",
                                   sandbox_state_word(self->sandbox), "backendType", "cloche",
                                   "backendIdentifiers", "id", id_of(self), "provider",
                                   get_member(self->sandbox, "provider")),
                         err);
}

/* Takes over args, which are for sandbox.logs. */
static int answer_log(struct parley *self, const char *kind, const char *own_scope, json_t *args,
                      struct cloche_error *err)
{
    auto_json json_t *taken = args;
    const char *scope = parley_query(self, "scope");
    if (!text_equal(scope, own_scope) && !text_equal(scope, "all"))
        return error_typed(err, -EINVAL, "DIAGNOSTICS_SCOPE_UNSUPPORTED", "scope: give %s or all",
                           own_scope);
    if (set_integer(taken, "tail", LOG_ENTRIES + 1) < 0)
        return error_oom(err);
    const json_t *entries = items_of(ask_sandbox(self, "sandbox.logs", take_ptr(&taken), err));
    if (!entries)
        return negative(err->code);
    bool truncated = json_array_size(entries) > LOG_ENTRIES;
    auto_buffer struct buffer text = { 0 };
    for (size_t i = truncated; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        const char *data = get_text(entry, "data");
        buffer_add_format(&text, "%s %.*s\n", get_text(entry, "time"), (int)strcspn(data, "\n"),
                          data);
    }
    return parley_answer(self, 200,
                         json_pack("{s:s,s:s,s:s,s:s,s:s,s:b,s:s}", "sandboxId", id_of(self),
                                   "kind", kind, "scope", scope, "delivery", "inline",
                                   "contentType", "text/plain; charset=utf-8", "truncated",
                                   truncated, "content", buffer_text(&text)),
                         err);
}

PARLEY_HANDLER(osb_diagnose_logs)
{
    return answer_log(self, "logs", "container", json_pack("{s:s}", "command", "main"), err);
}

PARLEY_HANDLER(osb_diagnose_events)
{
    return answer_log(self, "events", "runtime", json_pack("{s:[s]}", "sources", "system"), err);
}
