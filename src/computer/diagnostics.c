/* Reports on a computer, to be passed around. So they name no site, variable, label or token. */
#include <sys/utsname.h>

#include "base/random.h"
#include "computer/internal.h"

enum { MAX_REPORTS = 20, STATUS_TIMEOUT_MS = 5000, MAX_STATUS_BYTES = 64 << 10 };

static json_t *outcome(int r, json_t *found, const struct cloche_error *error)
{
    return r < 0 ? json_pack("{s:s}", "error", error->type)
           : json_dumpb(found, NULL, 0, JSON_COMPACT) > MAX_STATUS_BYTES
               ? json_pack("{s:s}", "error", "too_large")
               : json_incref(found);
}

static int add_runtime(struct computer *self, json_t *report)
{
    struct cloche_error error;
    auto_json json_t *metrics = NULL;
    auto_json json_t *status = NULL;
    self->call.deadline = deadline_after(STATUS_TIMEOUT_MS);
    int r = manager_call(&self->call, &self->sandbox, NEED_LIVE, "metrics", NULL, &metrics, &error);
    int failed = set_member(report, "metrics", outcome(r, metrics, &error));
    r = pilot_ask(self, json_pack("{s:s}", "op", "status"), &status, &error);
    self->call.deadline = 0;
    return failed | set_member(report, "browser", outcome(r, status, &error));
}

static json_t *compose(struct computer *self, const json_t *described, const json_t *sessions)
{
    static const char *const shown[] = { "id",         "state",   "reason",     "retryable",
                                         "version",    "runtime", "saved",      "width",
                                         "height",     "idle_ms", "max_age_ms", "stops_at",
                                         "created_at", NULL };
    static const char *const limits[] = { "cpus", "memory_bytes", "disk_bytes",
                                          "pids", "shm_bytes",    NULL };
    char id[COMPUTER_ID_LENGTH + 1];
    struct utsname system = { 0 };
    uname(&system);
    auto_json json_t *report =
        random_hex(id, sizeof(id)) < 0
            ? NULL
            : json_pack("{s:s,s:o,s:s,s:{},s:{},s:b,s:I,s:n,s:n}", "id", id, "created_at",
                        time_to_json(clock_wall_ms()), "kernel", system.release, "computer",
                        "limits", "has_location", get_member(self->note, "location") != NULL,
                        "sessions", (json_int_t)json_array_size(sessions), "metrics", "browser");
    int r = copy_members(get_member(report, "computer"), described, shown) |
            copy_members(get_member(report, "limits"), get_member(self->note, "spec"), limits);
    return r < 0 || (self->sandbox.fields && add_runtime(self, report) < 0) ? NULL
                                                                            : take_ptr(&report);
}

MANAGER_TASK(task_diagnostics_create)
{
    COMPUTER(self);
    auto_json json_t *described = NULL;
    auto_json json_t *sessions = NULL;
    if (computer_find(&self, call, args, err) < 0 ||
        computer_describe(&self, &described, err) < 0 ||
        notes_read(call->manager, computer_label(&self, SESSION_PREFIX).text, &sessions, err) < 0)
        return negative(err->code);
    struct phrase kind = computer_label(&self, DIAGNOSTICS_PREFIX);
    auto_json json_t *report = compose(&self, described, sessions);
    auto_close int lock_fd = report ? computer_lock(&self, err) : error_oom(err);
    int r =
        lock_fd < 0 ? lock_fd : notes_trim(call->manager, kind.text, "id", MAX_REPORTS - 1, err);
    if (r == 0 &&
        (r = note_write(call->manager,
                        (struct note){ kind.text, get_text(report, "id"), report, .durable = true },
                        err)) == 0)
        *out = take_ptr(&report);
    return r;
}

MANAGER_TASK(task_diagnostics_list)
{
    COMPUTER(self);
    auto_json json_t *reports = NULL;
    if (computer_find(&self, call, args, err) < 0 ||
        notes_read(call->manager, computer_label(&self, DIAGNOSTICS_PREFIX).text, &reports, err) <
            0)
        return negative(err->code);
    return (*out = json_pack("{s:O}", "items", reports)) ? 0 : error_oom(err);
}

MANAGER_TASK(task_diagnostics_get)
{
    COMPUTER(self);
    if (computer_find(&self, call, args, err) < 0)
        return negative(err->code);
    int r = note_read(call->manager, computer_label(&self, DIAGNOSTICS_PREFIX).text,
                      get_text(args, "report"), out, err);
    return r == -ENOENT ? error_typed(err, r, "report_not_found",
                                      "there is no such report; the last %d are kept", MAX_REPORTS)
                        : r;
}
