/* Typing that only one origin may get. Keys go to whichever frame has the focus when they arrive,
 * and a page can move that. So the text is put in by a script in the field's own document. */
#include "pilot/input.h"

static int ask(struct task *task, const json_t *args, const char *text)
{
    const char *name = get_text(args, "ref"), *origin = get_text(args, "origin");
    struct element element;
    auto_json json_t *said = NULL;
    auto_json json_t *order =
        json_pack("{ss ss* sb}", "origin", origin, "text", text, "clear", get_flag(args, "clear"));
    auto_free char *argument = json_dumps(order, JSON_COMPACT);
    int r =
        argument ? reference_ask(task, name, "fill", argument, &element, &said) : task_oom(task);
    const char *state = json_string_value(said);
    if (r < 0 || text_equal(state, "done"))
        return r;
    if (text_equal(state, "foreign"))
        return task_invalid(task, "%s is in a frame whose origin is not %s; nothing was typed",
                            name, origin);
    if (text_equal(state, "short"))
        return task_invalid(task, "%s takes fewer characters; nothing was typed", name);
    return task_invalid(task, "%s is no field that takes text and keeps the focus", name);
}

int confined_type(struct task *task, const json_t *args)
{
    if (!get_text(args, "ref") || !get_text(args, "text") || !get_text(args, "origin"))
        return task_invalid(task, "with an origin, give the text and the ref of a field");
    /* First without the text, which another site's process should not even be sent. */
    int r = ask(task, args, NULL);
    if (r == 0 && !task->tab->masked)
        task->tab->masked = json_object();
    if (r == 0 && set_member(task->tab->masked, get_text(args, "ref"), json_true()) < 0)
        r = task_oom(task);
    if (r == 0)
        r = ask(task, args, get_text(args, "text"));
    return r == 0 && get_flag(args, "submit") ? keyboard_press(task, "Enter") : r;
}
