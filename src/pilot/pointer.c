/* The mouse. Its events go to one tab, not to the display, so sessions cannot disturb each other.
 */
#include "pilot/input.h"

enum { DRAG_STEPS = 5, DRAG_THRESHOLD = 8 };

static const char *button_name(int buttons)
{
    return buttons & BUTTON_LEFT     ? "left"
           : buttons & BUTTON_RIGHT  ? "right"
           : buttons & BUTTON_MIDDLE ? "middle"
                                     : "none";
}

static void send_event(struct task *task, struct call *call, const struct pointer *pointer,
                       const char *type, int button, int clicks)
{
    cdp_send(&task->pilot->cdp, call, task->tab->main.link, "Input.dispatchMouseEvent",
             "{ss sf sf ss si si si sf}", "type", type, "x", pointer->at.x, "y", pointer->at.y,
             "button", button_name(button), "buttons", pointer->buttons, "modifiers",
             pointer->modifiers, "clickCount", clicks, "force", pointer->buttons ? 0.5 : 0.0);
}

void pointer_move(struct task *task, struct call *call, struct pointer *pointer, struct point to)
{
    pointer->at = to;
    send_event(task, call, pointer, "mouseMoved", pointer->buttons, 0);
}

void pointer_toggle(struct task *task, struct call *call, struct pointer *pointer, int button,
                    int clicks)
{
    pointer->buttons ^= button;
    send_event(task, call, pointer, pointer->buttons & button ? "mousePressed" : "mouseReleased",
               button, clicks);
}

void pointer_wheel(struct task *task, struct call *call, const struct pointer *pointer,
                   struct point by)
{
    /* With Control the browser would zoom, and a pixel would no longer be a coordinate. */
    cdp_send(&task->pilot->cdp, call, task->tab->main.link, "Input.dispatchMouseEvent",
             "{ss sf sf sf sf si}", "type", "mouseWheel", "x", pointer->at.x, "y", pointer->at.y,
             "deltaX", by.x, "deltaY", by.y, "modifiers", pointer->modifiers & ~KEY_CONTROL);
}

int input_await(struct task *task, struct call *call)
{
    unsigned commits = task->tab->commits;
    int r = cdp_await(task, call, NO_DEADLINE);
    return r == -EPROTO && (task->tab->loading || task->tab->commits != commits) ? 0 : r;
}

int pointer_click(struct task *task, struct pointer *pointer, int button, int clicks)
{
    /* A move on its own waits for the next frame; the press behind it spares that. */
    auto_call struct call call = { 0 };
    pointer_move(task, &call, pointer, pointer->at);
    for (int i = 0; i < 2 * clicks; i++)
        pointer_toggle(task, &call, pointer, button, i / 2 + 1);
    return input_await(task, &call);
}

static int glide(struct task *task, struct pointer *pointer, struct point to, int steps)
{
    auto_call struct call call = { 0 };
    int r = 0;
    for (; r == 0 && steps > 0; steps--) {
        struct point at = pointer->at;
        pointer_move(task, &call, pointer,
                     (struct point){ at.x + (to.x - at.x) / steps, at.y + (to.y - at.y) / steps });
        r = input_await(task, &call);
    }
    return r;
}

int pointer_drag(struct task *task, struct pointer *pointer, const json_t *args)
{
    /* The end is checked before anything is pressed, and found again once the drag has begun,
     * since bringing one place into view may move the other. */
    struct point to;
    int r = place_find(task, args, "to_", &to);
    if (r == 0)
        r = place_find(task, args, "", &pointer->at);
    if (r < 0)
        return r;
    auto_call struct call call = { 0 };
    struct point from = pointer->at;
    pointer_move(task, &call, pointer, from);
    pointer_toggle(task, &call, pointer, BUTTON_LEFT, 1);
    r = input_await(task, &call);
    from.x += to.x < from.x ? -DRAG_THRESHOLD : DRAG_THRESHOLD;
    if (r == 0 && get_member(args, "to_ref"))
        r = glide(task, pointer, from, 1);
    if (r == 0)
        r = place_find(task, args, "to_", &to);
    if (r == 0)
        r = glide(task, pointer, to, DRAG_STEPS);
    /* A target accepts a drop only in answer to a move within it. */
    if (r == 0)
        r = glide(task, pointer, to, 1);
    pointer_toggle(task, &call, pointer, BUTTON_LEFT, 1);
    return r < 0 ? r : input_await(task, &call);
}
