/* Sessions: which tabs are whose, which is active, and who has control. Trusts the host. */
#include "pilot/passkeys.h"

struct session *session_named(const struct pilot *pilot, const char *name)
{
    struct session *session = NULL;
    LIST_FOREACH(session, &pilot->sessions, entry)
        if (text_equal(session->name, name))
            break;
    return session;
}

int session_enter(struct task *task, const char *name)
{
    struct pilot *pilot = task->pilot;
    if (!name || !*name)
        return task_invalid(task, "name a session");
    if ((task->session = session_named(pilot, name)))
        return 0;
    size_t count = 0;
    struct session *session = NULL;
    LIST_FOREACH(session, &pilot->sessions, entry)
        count++;
    if (count == PILOT_MAX_SESSIONS)
        return task_fail(task, "conflict", "the browser has %zu sessions; delete one", count);
    if (!(session = calloc(1, sizeof(*session))))
        return task_oom(task);
    KEEP(session->name, name);
    LIST_INSERT_HEAD(&pilot->sessions, session, entry);
    task->session = session;
    return 0;
}

int session_furnish(struct task *task)
{
    struct session *session = task->session;
    int r = task_until(task, !session->opening, NO_DEADLINE);
    if (r < 0 || session->active)
        return r;
    struct tab *tab = NULL;
    session->opening = true;
    r = target_create(task, &tab);
    session->opening = false;
    if (r == 0)
        session_show(task->pilot, session, tab);
    return r;
}

bool session_is_full(const struct pilot *pilot, const struct session *session)
{
    size_t count = 0;
    const struct tab *tab = NULL;
    TAILQ_FOREACH(tab, &pilot->tabs, entry)
        count += tab->session == session;
    return count >= PILOT_MAX_SESSION_TABS;
}

void session_show(struct pilot *pilot, struct session *session, struct tab *tab)
{
    tab->session = session;
    tab->activated = ++pilot->serial;
    session->active = tab;
    cdp_post(&pilot->cdp, NULL, "Target.activateTarget", "{ss}", "targetId", tab->main.id);
}

void session_lose(struct pilot *pilot, struct tab *tab)
{
    struct session *session = take_ptr(&tab->session);
    if (!session || session->active != tab)
        return;
    struct tab *each = NULL, *latest = NULL;
    TAILQ_FOREACH(each, &pilot->tabs, entry)
        if (each->session == session && (!latest || each->activated > latest->activated))
            latest = each;
    session->active = NULL;
    if (latest)
        session_show(pilot, session, latest);
}

OPERATION(sessions_focus)
{
    (void)args, (void)result;
    session_show(task->pilot, task->session, task->session->active);
    return 0;
}

OPERATION(sessions_close)
{
    (void)result;
    struct pilot *pilot = task->pilot;
    struct session *session = session_named(pilot, get_text(args, "session"));
    if (!session)
        return 0;
    session->active = NULL;
    for (struct tab *tab = TAILQ_FIRST(&pilot->tabs), *next = NULL; tab; tab = next) {
        next = TAILQ_NEXT(tab, entry);
        if (tab->session == session)
            target_close(pilot, tab);
    }
    downloads_abandon(pilot, session);
    ceremonies_abandon(pilot, session);
    json_decref(take_ptr(&session->lesson));
    session->closed = true;
    LIST_REMOVE(session, entry);
    tasks_retire(pilot, &session->remains);
    return 0;
}

OPERATION(sessions_control)
{
    (void)result;
    const char *person = get_text(args, "person");
    if (person && !*person)
        return task_invalid(task, "person is empty");
    KEEP(task->session->person, person);
    /* Consent is one person's, for one spell of control. */
    if (person) {
        json_decref(task->session->lesson);
        task->session->lesson = get_flag(args, "record") ? json_array() : NULL;
    }
    sign_ins_touch(task->pilot);
    return 0;
}
