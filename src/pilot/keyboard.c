/* The keyboard. Its events carry no native key code, so one that the page leaves alone is dropped,
 * and none reaches the browser's own shortcuts. */
#include "pilot/input.h"

enum {
    KEYS_IN_FLIGHT = 16,
    MAX_TYPED_BYTES = 500, /* the lines of a longer text are inserted whole */
    MAX_CHORDS = 256,
};

void keyboard_send(struct task *task, struct call *call, const struct key *key, int modifiers,
                   bool down)
{
    const char *text = down && !(modifiers & ~KEY_SHIFT) ? key->text : "";
    const char *type = !down ? "keyUp" : *text ? "keyDown" : "rawKeyDown";
    cdp_send(&task->pilot->cdp, call, task->tab->main.link, "Input.dispatchKeyEvent",
             "{ss ss ss ss ss si si si}", "type", type, "key", key->name, "code", key->code, "text",
             text, "unmodifiedText", text, "windowsVirtualKeyCode", key->number, "modifiers",
             modifiers, "location", key->modifier != 0);
}

static void send_chord(struct task *task, struct call *call, const struct chord *chord)
{
    struct key key;
    int held = 0;
    for (int modifier = KEY_ALT; modifier <= KEY_SHIFT; modifier <<= 1)
        if (key_from_modifier(chord->modifiers & modifier, &key))
            keyboard_send(task, call, &key, held |= modifier, true);
    keyboard_send(task, call, &chord->key, held | chord->key.modifier, true);
    keyboard_send(task, call, &chord->key, held, false);
    for (int modifier = KEY_SHIFT; modifier; modifier >>= 1)
        if (key_from_modifier(held & modifier, &key))
            keyboard_send(task, call, &key, held &= ~modifier, false);
}

int keyboard_press(struct task *task, const char *chords)
{
    struct chord all[MAX_CHORDS];
    size_t count = 0;
    int r = 0;
    do {
        if (count == MAX_CHORDS)
            return task_invalid(task, "keys has more than %d chords", MAX_CHORDS);
        r = chord_parse(&chords, &all[count++], &task->err);
    } while (r == 0 && *chords);
    auto_call struct call call = { 0 };
    for (size_t i = 0; r == 0 && i < count; i++) {
        send_chord(task, &call, &all[i]);
        r = input_await(task, &call);
    }
    return r;
}

int keyboard_insert(struct task *task, const char *text, size_t length)
{
    auto_call struct call call = { 0 };
    cdp_send(&task->pilot->cdp, &call, task->tab->main.link, "Input.insertText", "{ss%}", "text",
             text, length);
    return input_await(task, &call);
}

int keyboard_type(struct task *task, const char *text)
{
    const char *end = text + strlen(text);
    bool by_lines = end - text > MAX_TYPED_BYTES;
    auto_call struct call call = { 0 };
    int r = 0;
    for (size_t count = 1; r == 0 && text < end; count++) {
        text += text_after(text, "\r\n") != NULL;
        size_t line = by_lines ? strcspn(text, "\r\n\t") : 0;
        size_t length = line ? line : utf8_character((const uint8_t *)text, (size_t)(end - text));
        struct key key;
        if (line || !key_from_name(text, length, &key)) {
            r = keyboard_insert(task, text, length);
        } else {
            keyboard_send(task, &call, &key, key.shifted ? KEY_SHIFT : 0, true);
            keyboard_send(task, &call, &key, key.shifted ? KEY_SHIFT : 0, false);
            /* Enter and Tab may move the focus into another process. */
            if (count % KEYS_IN_FLIGHT == 0 || (uint8_t)*text < ' ' || text + length == end)
                r = input_await(task, &call);
        }
        text += GREATER(length, 1);
    }
    return r;
}
