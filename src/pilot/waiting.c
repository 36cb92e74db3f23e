/* The action 'wait': for a time, for text in any frame, or for part of the URL. */
#include "pilot/pilot.h"

/* Text can appear with no event at all, as when a style changes, so it is looked for. */
enum { FIRST_PAUSE_MS = 10, LONGEST_PAUSE_MS = 100, FRAME_PATIENCE_MS = 1000 };

/* These two return 1 once it is so. */
static int find_text(struct task *task, const char *text)
{
    int64_t deadline = task->deadline;
    for (size_t index = 0;; index++) {
        const struct frame *frame = &task->tab->main;
        for (size_t i = 0; frame && i < index; i++)
            frame = TAILQ_NEXT(frame, entry);
        if (!frame)
            return 0;
        auto_json json_t *found = NULL;
        if (index > 0)
            task->deadline = LESSER(deadline, deadline_after(FRAME_PATIENCE_MS));
        int r = script_call(task, &(struct element){ *frame }, "hasText", text, &found);
        task->deadline = deadline;
        if (json_is_true(found))
            return 1;
        if (r < 0 && r != -EPROTO && (r != -ETIMEDOUT || clock_now_ms() >= deadline))
            return r;
    }
}

static int find_url(struct task *task, const char *part)
{
    int r = target_refresh(task, task->tab);
    return r < 0 ? r : strstr(task->tab->url, part) && !task->tab->loading;
}

int wait_as_asked(struct task *task, const json_t *args)
{
    const char *text = get_text(args, "text"), *url = get_text(args, "url");
    if (!!text + !!url + !!get_member(args, "duration_ms") != 1)
        return task_invalid(task, "give one of duration_ms, text and url");
    if (!text && !url) {
        int64_t duration_ms = get_integer(args, "duration_ms", -1);
        if (duration_ms < 0 || duration_ms > PILOT_MAX_TIMEOUT_MS)
            return task_invalid(task, "duration_ms must be from 0 to %d", PILOT_MAX_TIMEOUT_MS);
        task->deadline = NO_DEADLINE;
        task->bears_dialog = true;
        return patiently(task_until(task, false, clock_now_ms() + duration_ms));
    }
    int r = 0;
    for (int pause_ms = FIRST_PAUSE_MS; r == 0; pause_ms = LESSER(2 * pause_ms, LONGEST_PAUSE_MS)) {
        r = text ? find_text(task, text) : find_url(task, url);
        if (r == 0)
            r = patiently(task_until(task, false, deadline_after(pause_ms)));
    }
    if (r == -ETIMEDOUT)
        return task_fail(task, "timeout", "the %s did not come to hold '%.200s' in time",
                         text ? "page" : "URL", text ? text : url);
    return LESSER(r, 0);
}
