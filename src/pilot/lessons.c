/* Recording what a person does, once they have consented: what they click and where they type.
 * What they type is never looked at, so no password can be in it. */
#include "pilot/screen.h"

enum { MAX_STEPS = 500, MAX_ASKED_FRAMES = 16, MAX_ELEMENT_BYTES = 200, PATIENCE_MS = 2000 };

static void describe(struct task *task, const char *which, char *out)
{
    int64_t deadline = task->deadline;
    task->deadline = deadline_after(PATIENCE_MS);
    /* By number, since frames may come and go during each wait. The count leaves out the main one.
     */
    for (size_t i = 0; !*out && i < LESSER(task->tab->frame_count + 1, MAX_ASKED_FRAMES); i++) {
        const struct frame *frame = TAILQ_FIRST(&task->tab->frames);
        for (size_t skipped = 0; skipped < i; skipped++)
            frame = TAILQ_NEXT(frame, entry);
        auto_json json_t *said = NULL;
        if (script_call(task, &(struct element){ *frame }, "describeUsed", which, &said) < 0)
            break;
        keep_text(out, MAX_ELEMENT_BYTES, json_string_value(said));
    }
    task->deadline = deadline;
}

/* A query, a fragment or a user in an address may hold what was typed. */
static json_t *describe_place(const char *url)
{
    const char *host = strstr(url, "://");
    if (!host || !text_after(url, "http"))
        return json_stringn(url, strcspn(url, ":"));
    host += strlen("://");
    const char *at = memrchr(host, '@', strcspn(host, "/?#"));
    const char *rest = at ? at + 1 : host;
    return json_pack("s%+%", url, (size_t)(host - url), rest, strcspn(rest, "?#"));
}

static void add_step(struct task *task, const char *action, const char *which)
{
    char element[MAX_ELEMENT_BYTES] = "";
    describe(task, which, element);
    json_t *steps = task->session->lesson;
    auto_json json_t *step = json_pack("{ss ss so}", "action", action, "element", element, "url",
                                       describe_place(task->tab->url));
    /* One for each key would tell a password's length. */
    if (json_array_size(steps) < MAX_STEPS &&
        !json_equal(step, json_array_get(steps, json_array_size(steps) - 1)))
        json_array_append(steps, step);
}

void lesson_note(struct task *task, struct screen *screen, const struct rfb_input *input)
{
    struct key key;
    if (!task->session->lesson || task->tab->dialog)
        return;
    if (input->kind == RFB_POINTER) {
        if (!(input->buttons & ~screen->mask & 1))
            return;
        auto_call struct call call = { 0 };
        pointer_move(task, &call, &screen->pointer, (struct point){ input->x, input->y });
        if (input_await(task, &call) == 0)
            add_step(task, "click", "hover");
    } else if (input->kind != RFB_KEY) {
        add_step(task, "type", "focus");
    } else if (input->down && key_from_keysym(input->keysym, &key)) {
        if (text_equal(key.name, "Enter"))
            add_step(task, "press Enter", "focus");
        else if ((uint8_t)*key.text >= ' ')
            add_step(task, "type", "focus");
    }
    explicit_bzero(&key, sizeof(key));
}

OPERATION(lesson_take)
{
    (void)args;
    json_t *steps = take_ptr(&task->session->lesson);
    return set_member(result, "steps", steps ? steps : json_array()) < 0 ? task_oom(task) : 0;
}
