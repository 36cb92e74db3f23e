/* act: one action on one tab, and the wait for what it sets off. */
#include "pilot/input.h"

enum { MAX_SCROLL = 1000000 };

static int read_modifiers(struct task *task, const json_t *args, struct pointer *pointer)
{
    size_t i = 0;
    const json_t *each = NULL;
    json_array_foreach(get_member(args, "modifiers"), i, each) {
        struct key key;
        if (!key_from_name(json_string_value(each), json_string_length(each), &key) ||
            !key.modifier)
            return task_invalid(task, "modifiers are Control, Shift, Alt and Meta");
        pointer->modifiers |= key.modifier;
    }
    return 0;
}

/* The caller means the element, and must not get whatever lies on top of it. */
static int check_uncovered(struct task *task, const char *name, struct point at)
{
    struct element element;
    auto_json json_t *covered = NULL;
    int r = reference_resolve(task, name, &element);
    if (r == 0)
        r = script_call(task, &element, "isCovered", NULL, &covered);
    if (json_is_true(covered))
        return task_invalid(task,
                            "%s is covered by another element; dismiss that, or to click there "
                            "anyway give x %.0f and y %.0f",
                            name, at.x, at.y);
    return r == -EPROTO ? 0 : r;
}

static int click_with(struct task *task, const json_t *args, int button, int clicks)
{
    struct pointer pointer = { 0 };
    int r = read_modifiers(task, args, &pointer);
    if (r == 0)
        r = place_find(task, args, "", &pointer.at);
    if (r == 0 && clicks > 0 && get_text(args, "ref"))
        r = check_uncovered(task, get_text(args, "ref"), pointer.at);
    return r < 0 ? r : pointer_click(task, &pointer, button, clicks);
}

static int click(struct task *task, const json_t *args)
{
    return click_with(task, args, BUTTON_LEFT, 1);
}

static int double_click(struct task *task, const json_t *args)
{
    return click_with(task, args, BUTTON_LEFT, 2);
}

static int right_click(struct task *task, const json_t *args)
{
    return click_with(task, args, BUTTON_RIGHT, 1);
}

static int move(struct task *task, const json_t *args)
{
    return click_with(task, args, 0, 0);
}

static int drag(struct task *task, const json_t *args)
{
    struct pointer pointer = { 0 };
    int r = read_modifiers(task, args, &pointer);
    return r < 0 ? r : pointer_drag(task, &pointer, args);
}

static int scroll(struct task *task, const json_t *args)
{
    struct point by = { get_number(args, "dx"), get_number(args, "dy") };
    if (GREATER(by.x, by.y) > MAX_SCROLL || LESSER(by.x, by.y) < -MAX_SCROLL)
        return task_invalid(task, "dx and dy must be within %d pixels", MAX_SCROLL);
    bool turns = by.x != 0 || by.y != 0;
    if (!turns && !get_member(args, "ref"))
        return task_invalid(task, "give dx or dy, or a ref to bring into view");
    struct pointer pointer = { { task->pilot->width / 2.0, task->pilot->height / 2.0 } };
    int r = place_is_given(args, "") ? place_find(task, args, "", &pointer.at) : 0;
    /* The wheel goes by what was last drawn. */
    if (r == 0)
        r = place_await_drawing(task);
    if (r < 0 || !turns)
        return r;
    auto_call struct call call = { 0 };
    pointer_wheel(task, &call, &pointer, by);
    r = input_await(task, &call);
    return r < 0 ? r : place_await_drawing(task);
}

static int focus(struct task *task, const json_t *args)
{
    const char *name = get_text(args, "ref");
    if (!name || get_member(args, "x") || get_member(args, "y"))
        return click(task, args);
    struct element element;
    auto_json json_t *said = NULL;
    int r = reference_ask(task, name, "focus", NULL, &element, &said);
    const char *state = json_string_value(said);
    if (text_equal(state, "disabled"))
        return task_invalid(task, "%s is disabled or read-only", name);
    /* A label, say, which hands the focus on. */
    return text_equal(state, "unfocusable") ? click(task, args) : r;
}

static int type(struct task *task, const json_t *args)
{
    if (get_member(args, "origin"))
        return confined_type(task, args);
    const char *text = get_text(args, "text");
    if (!text)
        return task_invalid(task, "give the text to type");
    int r = place_is_given(args, "") ? focus(task, args) : 0;
    if (r == 0 && get_flag(args, "clear"))
        r = keyboard_press(task, "Control+a Backspace");
    if (r == 0)
        r = keyboard_type(task, text);
    return r == 0 && get_flag(args, "submit") ? keyboard_press(task, "Enter") : r;
}

static int press(struct task *task, const json_t *args)
{
    const char *keys = get_text(args, "keys");
    return keys ? keyboard_press(task, keys) : task_invalid(task, "give keys, such as Control+a");
}

static int answer(struct task *task, const json_t *args)
{
    const struct tab *tab = task->tab;
    const char *text = get_text(args, "text");
    if (!json_is_boolean(get_member(args, "accept")))
        return task_invalid(task, "give accept, true or false");
    if (!tab->dialog)
        return task_fail(task, "conflict", "tab %s shows no dialog", tab->id);
    int r = cdp_call(task, NULL, tab->main.link, "Page.handleJavaScriptDialog", "{sb ss}", "accept",
                     get_flag(args, "accept"), "promptText",
                     text ? text : get_text(tab->dialog, "default_text"));
    task->bears_dialog = false;
    return r;
}

static const struct action {
    const char *name;
    int (*perform)(struct task *task, const json_t *args);
} actions[] = {
    { "click", click },
    { "double_click", double_click },
    { "right_click", right_click },
    { "move", move },
    { "drag", drag },
    { "scroll", scroll },
    { "type", type },
    { "key", press },
    { "select", form_select },
    { "attach", form_attach },
    { "dialog", answer },
    { "wait", wait_as_asked },
};

static int perform(struct task *task, const struct action *action, const json_t *args)
{
    task->bears_dialog = action->perform == answer;
    int r = tab_enter(task, args);
    if (r < 0 || action->perform == wait_as_asked)
        return r < 0 ? r : wait_as_asked(task, args);
    struct progress before = navigation_progress(task->tab);
    /* A navigation that was waiting for this answer goes on now. */
    before.starts -= action->perform == answer && task->tab->loading;
    r = action->perform(task, args);
    if (r == 0)
        r = navigation_settle(task, before);
    /* These are things that an action may well bring about. */
    if (r < 0 && (error_is(&task->err, "dialog_open") || error_is(&task->err, "tab_not_found")))
        return 0;
    return r;
}

static int perform_alone(struct task *task, const struct action *action, const json_t *args)
{
    struct session *session = task->session;
    int r = task_until(task, !session->acting, NO_DEADLINE);
    if (r < 0)
        return r;
    session->acting = true;
    r = perform(task, action, args);
    session->acting = false;
    sign_ins_touch(task->pilot);
    return r;
}

OPERATION(act_on_tab)
{
    const struct action *action = actions;
    while (!text_equal(action->name, get_text(args, "action")))
        if (++action == actions + ARRAY_SIZE(actions))
            return task_invalid(task,
                                "action must be click, double_click, right_click, move, drag, "
                                "scroll, type, key, select, attach, dialog or wait");
    if (get_member(args, "origin") && action->perform != type)
        return task_invalid(task, "origin goes only with the action type");
    int r = action->perform == wait_as_asked ? perform(task, action, args)
                                             : perform_alone(task, action, args);
    if (r < 0)
        return r;
    task->tab = NULL;
    task->deadline = deadline_after(PILOT_DEFAULT_TIMEOUT_MS);
    r = session_furnish(task);
    return r < 0
               ? r
               : tab_report(task, task->session->active, member_or_new(result, "tab", json_object));
}
