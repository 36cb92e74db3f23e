/* Tabs and downloads that belong to no session. */
#include "pilot/pilot.h"

static bool is_orphan(const struct tab *tab)
{
    return !tab->session && !tab->internal;
}

/* A tab that is being opened has no owner yet. */
static int await_owners(struct task *task)
{
    return task_until(task, task->pilot->tabs_opening == 0, NO_DEADLINE);
}

OPERATION(orphans_list)
{
    (void)args;
    int r = targets_refresh(task, NULL);
    if (r == 0)
        r = await_owners(task);
    if (r < 0)
        return r;
    json_t *items = member_or_new(result, "items", json_array);
    const struct tab *tab = NULL;
    TAILQ_FOREACH(tab, &task->pilot->tabs, entry)
        if (is_orphan(tab) &&
            add_item(items, json_pack("{ss ss ss ss}", "id", tab->id, "kind", "tab", "url",
                                      tab->url, "title", tab->title)) < 0)
            return task_oom(task);
    return downloads_list_orphans(task->pilot, items) < 0 ? task_oom(task) : 0;
}

/* Gives the orphan to session, or with NULL discards it. */
static int settle(struct task *task, const char *id, struct session *session)
{
    struct pilot *pilot = task->pilot;
    int r = await_owners(task);
    if (r < 0 || download_settle_orphan(pilot, id, session))
        return r;
    struct tab *tab = NULL;
    TAILQ_FOREACH(tab, &pilot->tabs, entry)
        if (is_orphan(tab) && text_equal(tab->id, id))
            break;
    if (!tab)
        return task_fail(task, "orphan_not_found", "there is no orphan '%s'; list them",
                         id ? id : "");
    if (!session) {
        target_close(pilot, tab);
        return 0;
    }
    /* It would become what the person sees and types into. */
    if (*session->person)
        return task_fail(task, "person_in_control",
                         "a person has control of that session; wait until it is handed back");
    if (session_is_full(pilot, session))
        return task_fail(task, "conflict", "the session has %d tabs; close one",
                         PILOT_MAX_SESSION_TABS);
    session_show(pilot, session, tab);
    return 0;
}

OPERATION(orphans_claim)
{
    (void)result;
    return settle(task, get_text(args, "orphan"), task->session);
}

OPERATION(orphans_discard)
{
    (void)result;
    return settle(task, get_text(args, "orphan"), NULL);
}
