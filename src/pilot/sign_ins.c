/* bind and save: what a computer keeps from one runtime to the next. The pilot holds a copy, which
 * is what a browser that has crashed starts again with. */
#include "pilot/pilot.h"

enum { COPY_SOON_MS = 250, COPY_ANYWAY_MS = 10000 };

static void copy_cookies(struct task *task)
{
    task->epoch = task->pilot->browser.epoch;
    if (task->pilot->browser.state == BROWSER_UP)
        BEST_EFFORT(cookies_fetch(task));
}

static void copy_is_due(struct timer *timer)
{
    struct pilot *pilot = CONTAINER_OF(timer, struct pilot, sign_ins.timer);
    task_spawn(pilot, copy_cookies, NULL);
    /* No event tells of a cookie that a page's own requests have renewed. */
    if (!TAILQ_EMPTY(&pilot->tabs))
        loop_set_timer(&pilot->loop, timer, deadline_after(COPY_ANYWAY_MS));
}

void sign_ins_touch(struct pilot *pilot)
{
    struct timer *timer = &pilot->sign_ins.timer;
    int64_t soon = deadline_after(COPY_SOON_MS);
    timer->fire = copy_is_due;
    if (!timer->deadline || timer->deadline > soon)
        loop_set_timer(&pilot->loop, timer, soon);
}

static int load(struct task *task, const json_t *given)
{
    const json_t *cookies = get_member(given, "cookies"), *entries = get_member(given, "origins");
    if (given && get_integer(given, "format", 0) != PILOT_SIGN_INS_FORMAT)
        return task_invalid(task, "the sign-ins are in a format that this version does not know");
    if (given && (!json_is_array(cookies) || !json_is_array(entries) ||
                  json_array_size(entries) > PILOT_MAX_ORIGINS))
        return task_invalid(task, "the sign-ins are malformed");
    auto_json json_t *origins = json_object();
    size_t i = 0;
    json_t *entry = NULL;
    json_array_foreach(entries, i, entry) {
        const char *origin = get_text(entry, "origin");
        if (!origin || (!text_after(origin, "http://") && !text_after(origin, "https://")) ||
            !json_is_object(get_member(entry, "local_storage")))
            return task_invalid(task, "origin %zu of the sign-ins is malformed", i + 1);
        if (json_object_set(origins, origin, entry) < 0)
            return task_oom(task);
    }
    struct sign_ins *kept = &task->pilot->sign_ins;
    kept->cookies = given ? json_copy((json_t *)cookies) : json_array();
    kept->origins = take_ptr(&origins);
    kept->visited = json_object();
    return kept->cookies && kept->origins && kept->visited ? 0 : task_oom(task);
}

OPERATION(sign_ins_bind)
{
    struct pilot *pilot = task->pilot;
    const char *credential = get_text(args, "credential");
    if (*pilot->credential)
        return task_fail(task, "conflict", "this runtime is bound already");
    if (!credential || !*credential)
        return task_invalid(task, "give a credential");
    int r = load(task, get_member(args, "sign_ins"));
    if (r < 0)
        return r;
    KEEP(pilot->credential, credential);
    task->deadline = deadline_after(PILOT_SAVE_TIMEOUT_MS);
    r = browser_require(task);
    return r == 0 && set_text(result, "version", pilot->browser.version) < 0 ? task_oom(task) : r;
}

static json_t *assemble(const struct sign_ins *kept)
{
    auto_json json_t *entries = json_array();
    const char *origin = NULL;
    json_t *entry = NULL;
    json_object_foreach(kept->origins, origin, entry)
        if (json_array_append(entries, entry) < 0)
            return NULL;
    return json_pack("{si sO sO}", "format", PILOT_SIGN_INS_FORMAT, "cookies", kept->cookies,
                     "origins", entries);
}

OPERATION(sign_ins_save)
{
    (void)args;
    struct sign_ins *kept = &task->pilot->sign_ins;
    task->deadline = deadline_after(PILOT_SAVE_TIMEOUT_MS);
    int r = browser_require(task);
    if (r == 0)
        r = task_until(task, !kept->saving, NO_DEADLINE);
    if (r < 0)
        return r;
    kept->saving = true;
    r = storage_fetch(task);
    kept->saving = false;
    if (r == 0)
        r = cookies_fetch(task);
    if (r < 0)
        return r;
    if (set_text(result, "credential", task->pilot->credential) < 0 ||
        set_integer(result, "skipped_origins", kept->skipped + kept->unnoted) < 0 ||
        set_member(result, "sign_ins", assemble(kept)) < 0)
        return task_oom(task);
    if (json_dumpb(result, NULL, 0, JSON_COMPACT) > PILOT_MAX_SIGN_INS_BYTES)
        return task_fail(task, "conflict", "the sign-ins take more than %d MiB",
                         PILOT_MAX_SIGN_INS_BYTES >> 20);
    return 0;
}
