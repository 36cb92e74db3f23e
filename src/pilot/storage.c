/* Local storage, which Chromium shows only to a document of its origin. So a tab of the pilot's own
 * goes to each origin, and the pilot answers all its requests: the sites learn nothing. */
#include "base/base64.h"
#include "pilot/pilot.h"

void storage_visit(struct pilot *pilot, const char *origin)
{
    struct sign_ins *kept = &pilot->sign_ins;
    if ((!text_after(origin, "http://") && !text_after(origin, "https://")) ||
        json_object_get(kept->visited, origin))
        return;
    if (json_object_size(kept->visited) >= PILOT_MAX_ORIGINS ||
        set_member(kept->visited, origin, json_true()) < 0)
        kept->overflowed = true;
}

void storage_answer(struct pilot *pilot, const char *link, const json_t *params)
{
    static const char page[] = "<link rel=icon href=data:,>";
    auto_buffer struct buffer body = { 0 };
    base64_encode(page, strlen(page), &body);
    cdp_post(&pilot->cdp, link, "Fetch.fulfillRequest", "{ss si s[{ss ss}] ss}", "requestId",
             get_text(params, "requestId"), "responseCode", 200, "responseHeaders", "name",
             "Content-Type", "value", "text/html", "body", buffer_text(&body));
}

int storage_open_tab(struct task *task)
{
    int r = target_create(task, &task->tab);
    if (r < 0)
        return r;
    task->tab->internal = true;
    const char *link = task->tab->main.link;
    r = cdp_call(task, NULL, link, "Network.enable", "{}");
    if (r == 0)
        r = cdp_call(task, NULL, link, "Network.setBypassServiceWorker", "{sb}", "bypass", true);
    if (r == 0)
        r = cdp_call(task, NULL, link, "Fetch.enable", "{}");
    if (r < 0)
        target_close(task->pilot, take_ptr(&task->tab));
    return r;
}

/* It stays open: Chromium deletes the cookies of the session when its last window closes. */
static int enter_own_tab(struct task *task)
{
    if ((task->tab = task->pilot->sign_ins.tab)) {
        task->tab->crashed = false; /* the next navigation gives it a process */
        return 0;
    }
    int r = storage_open_tab(task);
    task->pilot->sign_ins.tab = task->tab;
    return r;
}

static int call_at(struct task *task, const char *origin, const char *function,
                   const char *argument, json_t **out)
{
    int r = enter_own_tab(task);
    if (r == 0)
        r = navigation_go(task, origin);
    return r < 0 ? r
                 : script_call(task, &(struct element){ task->tab->main }, function, argument, out);
}

int storage_restore(struct task *task)
{
    int r = enter_own_tab(task);
    if (r < 0)
        return r;
    const char *origin = NULL;
    json_t *entry = NULL;
    json_object_foreach(task->pilot->sign_ins.origins, origin, entry) {
        auto_buffer struct buffer text = { 0 };
        json_write(entry, &text);
        r = buffer_text(&text) ? call_at(task, origin, "writeStorage", (char *)text.data, NULL)
                               : task_oom(task);
        if (r < 0)
            return error_wrap(&task->err, r, "restore local storage");
    }
    return 0;
}

static int fetch_origin(struct task *task, const char *origin)
{
    json_t *origins = task->pilot->sign_ins.origins;
    auto_json json_t *said = NULL;
    int r = call_at(task, origin, "readStorage", origin, &said);
    /* With no answer, the origin has been moved to HTTPS for good, and what it had stays. */
    if (r < 0 || !said)
        return r;
    auto_json json_t *entry = json_read(json_string_value(said), json_string_length(said));
    const json_t *plain = get_member(entry, "local_storage");
    if (!json_is_object(plain) || !text_equal(get_text(entry, "origin"), origin))
        return task_fail(task, "internal", "the browser's answer is malformed");
    if (json_object_size(plain) == 0 && !get_member(entry, "escaped_storage"))
        json_object_del(origins, origin);
    else if (json_object_set(origins, origin, entry) < 0)
        return task_oom(task);
    return 0;
}

static int check_size(struct task *task, const char *origin, size_t *total)
{
    const json_t *origins = task->pilot->sign_ins.origins;
    *total += json_dumpb(get_member(origins, origin), NULL, 0, JSON_COMPACT);
    if (*total <= PILOT_MAX_SIGN_INS_BYTES && json_object_size(origins) <= PILOT_MAX_ORIGINS)
        return 0;
    return task_fail(task, "conflict", "the sites keep more than %d MiB, or are more than %d",
                     PILOT_MAX_SIGN_INS_BYTES >> 20, PILOT_MAX_ORIGINS);
}

int storage_fetch(struct task *task)
{
    struct pilot *pilot = task->pilot;
    struct sign_ins *kept = &pilot->sign_ins;
    if (kept->overflowed)
        return task_fail(task, "conflict",
                         "more than %d origins were visited since the last save, too many to read",
                         PILOT_MAX_ORIGINS);
    auto_json json_t *due = json_copy(kept->visited);
    if (!due)
        return task_oom(task);
    /* What is still open can change again. */
    json_object_clear(kept->visited);
    const struct tab *tab = NULL;
    const struct frame *frame = NULL;
    TAILQ_FOREACH(tab, &pilot->tabs, entry)
        TAILQ_FOREACH(frame, &tab->frames, entry)
            storage_visit(pilot, frame->origin);

    int r = 0;
    size_t total = 0;
    const char *origin = NULL;
    const json_t *unused = NULL;
    json_object_foreach(due, origin, unused)
        if ((r = fetch_origin(task, origin)) < 0 || (r = check_size(task, origin, &total)) < 0)
            break;
    if (r < 0) {
        kept->overflowed |= json_object_update(kept->visited, due) < 0;
        r = error_wrap(&task->err, r, "save local storage");
    }
    task->tab = NULL;
    return r;
}
