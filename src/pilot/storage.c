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
        kept->unnoted++;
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

/* It stays open: Chromium deletes the cookies of the session when its last window closes. */
static int enter_own_tab(struct task *task)
{
    if ((task->tab = task->pilot->sign_ins.tab)) {
        task->tab->crashed = false; /* the next navigation gives it a process */
        return 0;
    }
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

static size_t size_of(const json_t *entry)
{
    return entry ? json_dumpb(entry, NULL, 0, JSON_COMPACT) : 0;
}

/* Any page can fill its storage, and must not keep the others' sign-ins from being saved. So an
 * origin that does not fit stays as it was last saved, is counted, and is tried again next time. */
static int fetch_origin(struct task *task, const char *origin, size_t *total)
{
    struct sign_ins *kept = &task->pilot->sign_ins;
    auto_json json_t *said = NULL;
    int r = call_at(task, origin, "readStorage", origin, &said);
    /* With no answer, the origin has been moved to HTTPS for good, and what it had stays. */
    if (r < 0 || !said)
        return r;
    auto_json json_t *entry = json_read(json_string_value(said), json_string_length(said));
    const json_t *plain = get_member(entry, "local_storage");
    const json_t *old = get_member(kept->origins, origin);
    if (!json_is_object(plain) || !text_equal(get_text(entry, "origin"), origin))
        return task_fail(task, "internal", "the browser's answer is malformed");
    size_t others = *total - LESSER(*total, size_of(old));
    if (json_object_size(plain) == 0 && !get_member(entry, "escaped_storage")) {
        *total = others;
        json_object_del(kept->origins, origin);
    } else if (others + size_of(entry) > PILOT_MAX_STORAGE_BYTES ||
               (!old && json_object_size(kept->origins) >= PILOT_MAX_ORIGINS)) {
        kept->skipped++;
        storage_visit(task->pilot, origin);
    } else {
        *total = others + size_of(entry);
        r = json_object_set(kept->origins, origin, entry) < 0 ? task_oom(task) : 0;
    }
    return r;
}

int storage_fetch(struct task *task)
{
    struct pilot *pilot = task->pilot;
    struct sign_ins *kept = &pilot->sign_ins;
    kept->skipped = 0;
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
    size_t total = size_of(kept->origins);
    const char *origin = NULL;
    const json_t *unused = NULL;
    json_object_foreach(due, origin, unused)
        if ((r = fetch_origin(task, origin, &total)) < 0)
            break;
    if (r < 0) {
        kept->unnoted += json_object_update(kept->visited, due) < 0;
        r = error_wrap(&task->err, r, "save local storage");
    }
    task->tab = NULL;
    return r;
}
