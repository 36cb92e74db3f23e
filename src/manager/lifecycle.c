/* Acting on a sandbox that exists. */
#include "base/clock.h"
#include "manager/internal.h"

enum { SETTLE_TIMEOUT_MS = 120000 };

int manager_stop(const struct call *call, struct record *record, const char *reason,
                 int64_t grace_ms, struct cloche_error *err)
{
    const struct provider *provider = NULL;
    struct target target = target_of(call, record->id);
    auto_json json_t *args = json_pack("{s:s,s:s,s:I}", "reason", reason, "by", call->caller,
                                       "grace_ms", (json_int_t)grace_ms);
    int r = args ? provider_of(record, &provider, err) : error_oom(err);
    struct backoff backoff = { .deadline = deadline_after(SETTLE_TIMEOUT_MS) };
    while (r == 0 && state_is_live(record->state)) {
        auto_json json_t *status = NULL;
        r = provider->call(&target, "stop", args, &status, err);
        if (r == 0)
            return record_reconcile(call->manager, record, status, err);
        if (r == -ESRCH && backoff_pause(&backoff) &&
            record_reload(call->manager, record, err) == 0)
            r = record_reconcile(call->manager, record, NULL, err);
    }
    return r;
}

int manager_open_stream(const struct call *call, struct record *record, const char *verb,
                        const json_t *args, struct stream **out, struct cloche_error *err)
{
    const struct provider *provider = NULL;
    struct target target = target_of(call, record->id);
    int r = provider_of(record, &provider, err);
    return r < 0 ? r : provider->open(&target, verb, args, out, err);
}
