/* Keys of a US keyboard, by name, by character and by X keysym. No I/O. */
#pragma once

#include "base/error.h"

/* As Chromium numbers them. */
enum { KEY_ALT = 1, KEY_CONTROL = 2, KEY_META = 4, KEY_SHIFT = 8 };

struct key {
    char name[16]; /* KeyboardEvent.key */
    char code[16]; /* KeyboardEvent.code, or "" if the keyboard lacks it */
    char text[5];  /* what it types */
    int number;    /* KeyboardEvent.keyCode */
    int modifier;  /* the one that it is, or 0 */
    bool shifted;  /* it is typed with Shift */
};

struct chord {
    int modifiers;
    struct key key;
};

/* Each returns false if there is no such key. */
bool key_from_keysym(uint32_t keysym, struct key *out);
/* One character, or a name such as "Enter" in any case. */
bool key_from_name(const char *name, size_t length, struct key *out);
bool key_from_modifier(int modifier, struct key *out);

/* Reads a chord such as "Control+a" and the spaces after it, and moves *text past them. */
MUST_CHECK int chord_parse(const char **text, struct chord *out, struct cloche_error *err);

/* keysyms.c: the character of a keysym from before Unicode, or 0. */
uint32_t keysym_to_character(uint32_t keysym);
