/* The operations on a session's tabs. */
#include "pilot/pilot.h"

static struct tab *find(const struct task *task, const char *name)
{
    if (!name || text_equal(name, "active"))
        return task->session->active;
    struct tab *tab = NULL;
    TAILQ_FOREACH(tab, &task->pilot->tabs, entry)
        if (tab->session == task->session && *name &&
            (text_equal(tab->id, name) || text_equal(tab->label, name)))
            break;
    return tab;
}

static int find_named(struct task *task, const json_t *args, struct tab **out)
{
    const char *name = get_text(args, "tab");
    if ((*out = find(task, name)))
        return 0;
    return task_fail(task, "tab_not_found", "this session has no tab '%s'; list its tabs",
                     name ? name : "active");
}

int tab_enter(struct task *task, const json_t *args)
{
    struct tab *tab = NULL;
    int r = find_named(task, args, &tab);
    if (!tab)
        return r;
    task->tab = tab;
    if (!tab->crashed || !tab->crash_told)
        return task_check(task);
    tab->crashed = false;
    r = navigation_step(task, "reload");
    /* An error page is a recovery too. */
    return r < 0 && error_is(&task->err, "navigation_failed") ? 0 : r;
}

static json_t *describe(const struct tab *tab)
{
    return json_pack("{ss ss ss ss? sb ss? sb sO?}", "id", tab->id, "url", tab->url, "title",
                     tab->title, "label", *tab->label ? tab->label : NULL, "active",
                     tab->session && tab->session->active == tab, "opener",
                     *tab->opener ? tab->opener : NULL, "crashed", tab->crashed, "dialog",
                     tab->dialog);
}

int tab_report(struct task *task, struct tab *tab, json_t *out)
{
    int r = target_refresh(task, tab);
    return r == 0 && json_object_update_new(out, describe(tab)) < 0 ? task_oom(task) : r;
}

OPERATION(tabs_list)
{
    (void)args;
    int r = targets_refresh(task, task->session);
    if (r < 0)
        return r;
    json_t *items = member_or_new(result, "items", json_array);
    const struct tab *tab = NULL;
    TAILQ_FOREACH(tab, &task->pilot->tabs, entry)
        if (tab->session == task->session && add_item(items, describe(tab)) < 0)
            return task_oom(task);
    return 0;
}

static int check_label(struct task *task, const char *label, const struct tab *tab)
{
    if (!label || !*label)
        return 0;
    if (text_equal(label, "active") ||
        (label[0] == 't' && label[1] && !label[1 + strspn(label + 1, "0123456789")]))
        return task_invalid(task, "a label cannot be 'active', or look like a tab's id");
    const struct tab *holder = find(task, label);
    if (holder && holder != tab)
        return task_fail(task, "conflict", "tab %s has the label '%s' already", holder->id, label);
    return 0;
}

OPERATION(tabs_create)
{
    const char *url = get_text(args, "url"), *label = get_text(args, "label");
    int r = url ? navigation_check(task, url) : 0;
    if (r == 0)
        r = check_label(task, label, NULL);
    if (r == 0 && session_is_full(task->pilot, task->session))
        r = task_fail(task, "conflict", "the session has %d tabs; close one",
                      PILOT_MAX_SESSION_TABS);
    struct tab *tab = NULL;
    if (r == 0)
        r = target_create(task, &tab);
    if (!tab)
        return r;
    session_show(task->pilot, task->session, tab);
    task->tab = tab;
    /* Another caller may have taken the label meanwhile. */
    r = check_label(task, label, NULL);
    KEEP(tab->label, label);
    if (r == 0 && url)
        r = navigation_go(task, url);
    if (r == 0)
        return tab_report(task, tab, result);
    /* The caller is not told of the tab, so it goes, unless a person has it now. */
    if (!error_is(&task->err, "person_in_control"))
        target_close(task->pilot, tab);
    return r;
}

OPERATION(tabs_navigate)
{
    const char *url = get_text(args, "url"), *history = get_text(args, "history");
    if (!url == !history)
        return task_invalid(task, "give either url or history");
    int r = url ? navigation_check(task, url) : 0;
    if (r == 0)
        r = find_named(task, args, &task->tab);
    if (r < 0)
        return r;
    /* Reloading a page that crashes every time would leave no way off it. */
    if (task->tab->crash_told)
        task->tab->crashed = false;
    r = task_check(task);
    if (r == 0)
        r = url ? navigation_go(task, url) : navigation_step(task, history);
    return r < 0 ? r : tab_report(task, task->tab, result);
}

OPERATION(tabs_label)
{
    struct tab *tab = NULL;
    int r = find_named(task, args, &tab);
    if (r == 0)
        r = check_label(task, get_text(args, "label"), tab);
    if (r < 0)
        return r;
    KEEP(tab->label, get_text(args, "label"));
    return tab_report(task, tab, result);
}

OPERATION(tabs_activate)
{
    struct tab *tab = NULL;
    int r = find_named(task, args, &tab);
    if (r < 0)
        return r;
    session_show(task->pilot, task->session, tab);
    return tab_report(task, tab, result);
}

OPERATION(tabs_close)
{
    struct tab *tab = NULL;
    int r = find_named(task, args, &tab);
    if (r == 0)
        r = tab_report(task, tab, result);
    if (r < 0)
        return r;
    target_close(task->pilot, tab);
    return set_member(result, "active", json_false()) < 0 ? task_oom(task) : 0;
}
