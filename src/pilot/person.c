/* What a person does at a screen, as input to the active tab. Each event waits for the one before,
 * so that keys follow the click which placed the focus. None of it is logged or kept. */
#include "pilot/screen.h"

enum { WHEEL_STEP = 60, DOUBLE_CLICK_MS = 500, DOUBLE_CLICK_PIXELS = 4, EVENT_TIMEOUT_MS = 5000 };

/* By their bits in RFB's mask. */
static const int buttons[] = { BUTTON_LEFT, BUTTON_MIDDLE, BUTTON_RIGHT };
static const struct point wheel[] = {
    { 0, -WHEEL_STEP }, { 0, WHEEL_STEP }, { -WHEEL_STEP, 0 }, { WHEEL_STEP, 0 }
};

bool person_has_control(const struct screen *screen)
{
    const struct session *session = session_named(screen->pilot, screen->session);
    return screen->fd >= 0 && session && text_equal(session->person, screen->viewer);
}

static void wipe(struct rfb_input *input)
{
    if (input->text)
        explicit_bzero(input->text, strlen(input->text));
    free(input->text);
    explicit_bzero(input, sizeof(*input));
}

static struct rfb_input dequeue(struct screen *screen)
{
    struct rfb_input input = screen->queue[screen->first];
    explicit_bzero(&screen->queue[screen->first], sizeof(input));
    screen->first = (screen->first + 1) % MAX_QUEUED_INPUTS;
    screen->queued--;
    return input;
}

static void count_click(struct screen *screen)
{
    struct point at = screen->pointer.at, last = screen->pressed_at;
    double dx = at.x - last.x, dy = at.y - last.y;
    bool again = clock_now_ms() - screen->pressed_ms < DOUBLE_CLICK_MS &&
                 dx * dx + dy * dy <= DOUBLE_CLICK_PIXELS * DOUBLE_CLICK_PIXELS;
    screen->clicks = again ? screen->clicks % 3 + 1 : 1;
    screen->pressed_at = at;
    screen->pressed_ms = clock_now_ms();
}

static int point(struct task *task, struct screen *screen, const struct rfb_input *input)
{
    struct pointer *pointer = &screen->pointer;
    auto_call struct call call = { 0 };
    unsigned changed = input->buttons ^ screen->mask;
    screen->mask = input->buttons;
    if (pointer->at.x != input->x || pointer->at.y != input->y)
        pointer_move(task, &call, pointer, (struct point){ input->x, input->y });
    for (size_t i = 0; i < ARRAY_SIZE(buttons); i++) {
        if ((changed & input->buttons) >> i & 1)
            count_click(screen);
        if (changed >> i & 1)
            pointer_toggle(task, &call, pointer, buttons[i], screen->clicks);
    }
    for (size_t i = 0; i < ARRAY_SIZE(wheel); i++)
        if ((changed & input->buttons) >> (ARRAY_SIZE(buttons) + i) & 1)
            pointer_wheel(task, &call, pointer, wheel[i]);
    return input_await(task, &call);
}

static int press(struct task *task, struct screen *screen, const struct rfb_input *input)
{
    struct key key;
    int *modifiers = &screen->pointer.modifiers;
    if (!key_from_keysym(input->keysym, &key))
        return 0;
    *modifiers = input->down ? *modifiers | key.modifier : *modifiers & ~key.modifier;
    const struct tab *tab = task->tab;
    bool accept = text_equal(key.name, "Enter");
    if (tab->dialog && input->down && (accept || text_equal(key.name, "Escape")))
        cdp_post(&task->pilot->cdp, tab->main.link, "Page.handleJavaScriptDialog", "{sb ss}",
                 "accept", accept, "promptText", get_text(tab->dialog, "default_text"));
    if (tab->dialog)
        return 0;
    auto_call struct call call = { 0 };
    keyboard_send(task, &call, &key, *modifiers, input->down);
    return input_await(task, &call);
}

static int deliver(struct task *task, struct screen *screen, const struct rfb_input *input)
{
    task->deadline = deadline_after(EVENT_TIMEOUT_MS);
    task->tab = task->session->active;
    if (!task->tab)
        return 0;
    /* The person sees that it has crashed, and whatever they do next reloads it. */
    task->tab->crash_told |= task->tab->crashed;
    if (task->tab->crashed)
        return tab_enter(task, NULL);
    lesson_note(task, screen, input);
    if (input->kind == RFB_KEY)
        return press(task, screen, input);
    if (task->tab->dialog)
        return 0;
    return input->kind == RFB_POINTER ? point(task, screen, input)
                                      : keyboard_insert(task, input->text, strlen(input->text));
}

static void feed(struct task *task)
{
    struct screen *screen = task->data;
    task->viewer = screen->viewer;
    task->needs_control = true;
    while (screen->queued > 0 && person_has_control(screen)) {
        struct rfb_input input = dequeue(screen);
        task->session = session_named(task->pilot, screen->session);
        BEST_EFFORT(deliver(task, screen, &input));
        wipe(&input);
    }
    screen->feeding = false;
    sign_ins_touch(task->pilot);
}

static struct rfb_input *queued_before(struct screen *screen, size_t back)
{
    return &screen->queue[(screen->first + screen->queued - back) % MAX_QUEUED_INPUTS];
}

/* Of a run of moves, only the first and the last matter. */
static bool only_moves_on(struct screen *screen, const struct rfb_input *input)
{
    for (size_t back = 1; back <= 2; back++)
        if (screen->queued < back || queued_before(screen, back)->kind != RFB_POINTER ||
            queued_before(screen, back)->buttons != input->buttons)
            return false;
    return input->kind == RFB_POINTER;
}

void person_input_take(struct screen *screen, struct rfb_input *input)
{
    if (input->kind == RFB_NOTHING || !person_has_control(screen)) {
        wipe(input);
        return;
    }
    screen->queued += !only_moves_on(screen, input);
    *queued_before(screen, 1) = *input;
    if (!screen->feeding)
        screen->feeding = task_spawn(screen->pilot, feed, screen);
}

void person_let_go(struct screen *screen)
{
    while (screen->queued > 0) {
        struct rfb_input input = dequeue(screen);
        wipe(&input);
    }
    const struct session *session = session_named(screen->pilot, screen->session);
    struct task sender = { .pilot = screen->pilot, .tab = session ? session->active : NULL };
    auto_call struct call call = { 0 };
    /* With no click counted, so that nothing is pressed by the hand-over. */
    for (size_t i = 0; sender.tab && i < ARRAY_SIZE(buttons); i++)
        if (screen->pointer.buttons & buttons[i])
            pointer_toggle(&sender, &call, &screen->pointer, buttons[i], 0);
    screen->pointer = (struct pointer){ 0 };
    screen->mask = 0;
}
