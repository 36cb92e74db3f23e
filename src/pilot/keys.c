/* What Chromium must be told of each key. */
#include "pilot/keys.h"

#include <stdio.h>
#include <strings.h>

#include "base/text.h"

enum { KEYSYM_F1 = 0xffbe, KEYSYM_KEYPAD = 0xff80, KEYSYM_UNICODE = 0x1000000, NUMBER_F1 = 112 };

static const struct named {
    const char *name;
    const char *aliases;
    int number;
    uint32_t keysyms[3];
    int modifier;
    const char *text;
} named[] = {
    { "Enter", "return", 13, { 0xff0d, 0xff8d }, .text = "\r" },
    { "Tab", "", 9, { 0xff09, 0xfe20, 0xff89 } },
    { "Backspace", "", 8, { 0xff08 } },
    { "Escape", "esc", 27, { 0xff1b } },
    { "Delete", "del", 46, { 0xffff, 0xff9f } },
    { "Insert", "", 45, { 0xff63, 0xff9e } },
    { "Home", "", 36, { 0xff50, 0xff95 } },
    { "End", "", 35, { 0xff57, 0xff9c } },
    { "PageUp", "page_up", 33, { 0xff55, 0xff9a } },
    { "PageDown", "page_down", 34, { 0xff56, 0xff9b } },
    { "ArrowLeft", "left", 37, { 0xff51, 0xff96 } },
    { "ArrowUp", "up", 38, { 0xff52, 0xff97 } },
    { "ArrowRight", "right", 39, { 0xff53, 0xff98 } },
    { "ArrowDown", "down", 40, { 0xff54, 0xff99 } },
    { "CapsLock", "", 20, { 0xffe5 } },
    { "ContextMenu", "menu", 93, { 0xff67 } },
    { "Shift", "", 16, { 0xffe1, 0xffe2 }, KEY_SHIFT },
    { "Control", "ctrl", 17, { 0xffe3, 0xffe4 }, KEY_CONTROL },
    { "Alt", "option", 18, { 0xffe9, 0xffea }, KEY_ALT },
    { "Meta", "cmd command super win", 91, { 0xffe7, 0xffeb, 0xffec }, KEY_META },
};

static const struct {
    char plain, shifted;
    int number;
    const char *code;
} signs[] = {
    { ' ', ' ', 32, "Space" },        { '`', '~', 192, "Backquote" },
    { '-', '_', 189, "Minus" },       { '=', '+', 187, "Equal" },
    { '[', '{', 219, "BracketLeft" }, { ']', '}', 221, "BracketRight" },
    { '\\', '|', 220, "Backslash" },  { ';', ':', 186, "Semicolon" },
    { '\'', '"', 222, "Quote" },      { ',', '<', 188, "Comma" },
    { '.', '>', 190, "Period" },      { '/', '?', 191, "Slash" },
};

static const char shifted_digits[] = ")!@#$%^&*(";

static bool from_named(const struct named *row, struct key *out)
{
    *out = (struct key){ .number = row->number, .modifier = row->modifier };
    snprintf(out->name, sizeof(out->name), "%s", row->name);
    snprintf(out->code, sizeof(out->code), "%s%s", row->name, row->modifier ? "Left" : "");
    snprintf(out->text, sizeof(out->text), "%s", row->text ? row->text : "");
    return true;
}

static bool from_function(unsigned which, struct key *out)
{
    if (which < 1 || which > 24)
        return false;
    *out = (struct key){ .number = NUMBER_F1 + (int)which - 1 };
    snprintf(out->name, sizeof(out->name), "F%u", which);
    snprintf(out->code, sizeof(out->code), "F%u", which);
    return true;
}

static void place_on_keyboard(char character, struct key *key)
{
    const char *above_digit = strchr(shifted_digits, character);
    int capital = character & ~0x20;
    if (capital >= 'A' && capital <= 'Z') {
        key->number = capital;
        key->shifted = character == capital;
        snprintf(key->code, sizeof(key->code), "Key%c", capital);
    } else if (above_digit || (character >= '0' && character <= '9')) {
        key->number = above_digit ? '0' + (int)(above_digit - shifted_digits) : character;
        key->shifted = above_digit;
        snprintf(key->code, sizeof(key->code), "Digit%c", key->number);
    }
    for (size_t i = 0; i < ARRAY_SIZE(signs); i++)
        if (character == signs[i].plain || character == signs[i].shifted) {
            key->number = signs[i].number;
            key->shifted = character != signs[i].plain;
            snprintf(key->code, sizeof(key->code), "%s", signs[i].code);
        }
}

static bool key_from_character(uint32_t character, struct key *out)
{
    if (character == '\n' || character == '\r' || character == '\t')
        return from_named(&named[character == '\t'], out);
    if (character < ' ' || (character >= 0x7f && character < 0xa0) || character > 0x10ffff ||
        (character >= 0xd800 && character <= 0xdfff))
        return false;
    *out = (struct key){ 0 };
    int more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    out->text[0] = (char)((more ? 0xff80U >> more : 0) | character >> (6 * more));
    for (int i = 1; i <= more; i++)
        out->text[i] = (char)(0x80 | (character >> (6 * (more - i)) & 0x3f));
    memcpy(out->name, out->text, sizeof(out->text));
    if (!more)
        place_on_keyboard((char)character, out);
    return true;
}

bool key_from_keysym(uint32_t keysym, struct key *out)
{
    for (size_t i = 0; i < ARRAY_SIZE(named); i++)
        for (size_t k = 0; k < ARRAY_SIZE(named[i].keysyms); k++)
            if (keysym && named[i].keysyms[k] == keysym)
                return from_named(&named[i], out);
    if (keysym >= KEYSYM_F1 && keysym < KEYSYM_F1 + 24)
        return from_function(keysym - KEYSYM_F1 + 1, out);
    /* The keypad's signs and digits are in the order of ASCII. */
    if ((keysym >= KEYSYM_KEYPAD + '*' && keysym <= KEYSYM_KEYPAD + '9') ||
        keysym == KEYSYM_KEYPAD + '=')
        return key_from_character(keysym - KEYSYM_KEYPAD, out);
    if (keysym >= KEYSYM_UNICODE)
        return key_from_character(keysym - KEYSYM_UNICODE, out);
    return key_from_character(keysym < 0x100 ? keysym : keysym_to_character(keysym), out);
}

bool key_from_modifier(int modifier, struct key *out)
{
    for (size_t i = 0; i < ARRAY_SIZE(named); i++)
        if (modifier && named[i].modifier == modifier)
            return from_named(&named[i], out);
    return false;
}

bool key_from_name(const char *name, size_t length, struct key *out)
{
    char word[16] = { 0 };
    if (length == 0 || length >= sizeof(word))
        return false;
    if (utf8_character((const uint8_t *)name, length) == length) {
        uint32_t character = (uint8_t)name[0] & (length == 1 ? 0x7fU : 0x7fU >> length);
        for (size_t i = 1; i < length; i++)
            character = character << 6 | ((uint8_t)name[i] & 0x3fU);
        return key_from_character(character, out);
    }
    for (size_t i = 0; i < length; i++)
        word[i] = (char)(name[i] >= 'A' && name[i] <= 'Z' ? name[i] | 0x20 : name[i]);
    for (size_t i = 0; i < ARRAY_SIZE(named); i++)
        if (strcasecmp(named[i].name, word) == 0 || text_has_word(named[i].aliases, " ", word))
            return from_named(&named[i], out);
    if (text_equal(word, "space") || text_equal(word, "plus"))
        return key_from_character(word[0] == 's' ? ' ' : '+', out);
    uint64_t which = 0;
    return word[0] == 'f' && text_to_u64(word + 1, 24, &which) == 0 &&
           from_function((unsigned)which, out);
}

/* With Shift a key gives its upper sign, and "Control+A" means what "Control+a" does. */
static void apply_shift(struct chord *chord)
{
    bool held = chord->modifiers & KEY_SHIFT;
    bool is_capital = chord->key.shifted && text_after(chord->key.code, "Key");
    if (chord->key.shifted && !(is_capital && chord->modifiers)) {
        chord->modifiers |= KEY_SHIFT;
        return;
    }
    struct key other;
    for (uint32_t character = '!'; character <= '~'; character++)
        if (key_from_character(character, &other) && other.shifted == held &&
            text_equal(other.code, chord->key.code))
            chord->key = other;
}

int chord_parse(const char **text, struct chord *out, struct cloche_error *err)
{
    struct chord chord = { 0 };
    const char *at = *text + strspn(*text, " ");
    for (;;) {
        /* The first character is part of the name, even if it is a plus. */
        size_t length = *at && *at != ' ' ? 1 + strcspn(at + 1, "+ ") : 0;
        if (!key_from_name(at, length, &chord.key))
            return error_say(err, -EINVAL,
                             "there is no key '%.*s'; give one character or a name such as Enter, "
                             "Tab, ArrowDown or F5, after any of Control+, Shift+, Alt+ and Meta+",
                             (int)LESSER(length, 32), at);
        at += length;
        if (*at != '+')
            break;
        if (!chord.key.modifier)
            return error_say(err, -EINVAL, "'%s' is no modifier; put spaces between chords",
                             chord.key.name);
        chord.modifiers |= chord.key.modifier;
        at++;
    }
    apply_shift(&chord);
    *text = at + strspn(at, " ");
    *out = chord;
    return 0;
}
