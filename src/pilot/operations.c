/* The table of operations, and what must hold before each runs. Trusts the host. */
#include "pilot/passkeys.h"
#include "pilot/screen.h"

enum needs {
    SESSION = 1,
    BROWSER = 2,
    WINDOW = 4 | SESSION | BROWSER,
    CONTROL = 8 | SESSION | BROWSER,
};

static OPERATION(nothing_more)
{
    (void)task, (void)args, (void)result;
    return 0;
}

static const struct operation {
    const char *name;
    OPERATION((*run));
    unsigned needs;
} operations[] = {
    { "bind", sign_ins_bind },
    { "save", sign_ins_save },
    { "status", browser_status },
    { "session.open", nothing_more, WINDOW },
    { "session.focus", sessions_focus, WINDOW },
    { "session.close", sessions_close },
    { "control", sessions_control, SESSION },
    { "lesson", lesson_take, SESSION },
    { "tab.list", tabs_list, WINDOW | CONTROL },
    { "tab.create", tabs_create, CONTROL },
    { "tab.navigate", tabs_navigate, WINDOW | CONTROL },
    { "tab.label", tabs_label, WINDOW | CONTROL },
    { "tab.activate", tabs_activate, WINDOW | CONTROL },
    { "tab.close", tabs_close, WINDOW | CONTROL },
    { "observe", observe_tab, WINDOW | CONTROL },
    { "act", act_on_tab, WINDOW | CONTROL },
    { "download.list", downloads_list, SESSION },
    { "download.delivered", downloads_delivered, SESSION },
    { "orphan.list", orphans_list, BROWSER },
    { "orphan.claim", orphans_claim, SESSION },
    { "orphan.discard", orphans_discard },
    { "ceremony.list", ceremonies_list },
    { "ceremony.get", ceremonies_get },
    { "ceremony.perform", ceremonies_perform },
    { "ceremony.approve", ceremonies_approve },
    { "ceremony.decline", ceremonies_decline },
    { "ceremony.declare", ceremonies_declare, SESSION },
    { "screen", screen_describe, WINDOW },
};

static int check_limits(struct task *task, const json_t *args)
{
    /* These are kept and compared, so they must survive KEEP() as they are. */
    static const char *const names[] = { "session", "label", "person", "viewer", "credential" };
    static const char *const texts[] = { "url", "text", "keys", "value", "path" };
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        char kept[PILOT_MAX_NAME_BYTES + 1];
        KEEP(kept, get_text(args, names[i]));
        if (get_member(args, names[i]) && !text_equal(kept, get_text(args, names[i])))
            return task_invalid(task, "%s must be printable text of at most %d bytes", names[i],
                                PILOT_MAX_NAME_BYTES);
    }
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        if (json_string_length(get_member(args, texts[i])) > PILOT_MAX_TEXT_BYTES)
            return task_invalid(task, "%s is longer than %d bytes", texts[i], PILOT_MAX_TEXT_BYTES);
    int64_t timeout_ms = get_integer(args, "timeout_ms", PILOT_DEFAULT_TIMEOUT_MS);
    if (timeout_ms < 1 || timeout_ms > PILOT_MAX_TIMEOUT_MS)
        return task_invalid(task, "timeout_ms must be from 1 to %d", PILOT_MAX_TIMEOUT_MS);
    return 0;
}

static int provide(struct task *task, const struct operation *operation, const json_t *args)
{
    unsigned needs = operation->needs;
    int r = needs & SESSION ? session_enter(task, get_text(args, "session")) : 0;
    task->viewer = get_text(args, "viewer");
    task->needs_control =
        (needs & CONTROL) == CONTROL && !(task->viewer && operation->run == tabs_list);
    if (r == 0)
        r = task_check(task);
    if (r == 0 && task->needs_control && task->session->crash_untold) {
        task->epoch = -1;
        return task_check(task);
    }
    if (r == 0 && (needs & BROWSER))
        r = browser_require(task);
    return r == 0 && (needs & WINDOW) == WINDOW ? session_furnish(task) : r;
}

OPERATION(operation_run)
{
    const struct operation *operation = operations;
    while (!text_equal(operation->name, get_text(args, "op")))
        if (++operation == operations + ARRAY_SIZE(operations))
            return task_invalid(task, "the pilot has no such operation");
    if (!*task->pilot->credential && operation->run != sign_ins_bind)
        return task_fail(task, "conflict", "this runtime is not bound yet");
    int r = check_limits(task, args);
    if (r == 0)
        r = provide(task, operation, args);
    if (r < 0)
        return r;
    task->deadline = deadline_after(get_integer(args, "timeout_ms", PILOT_DEFAULT_TIMEOUT_MS));
    return operation->run(task, args, result);
}
