/* The shape of an operation's arguments, as data: checked here, and described by the doors. */
#pragma once

#include "base/error.h"
#include "model/json.h"

enum field_type {
    FIELD_FLAG,
    FIELD_INTEGER,
    FIELD_SIZE,     /* an integer of bytes */
    FIELD_DURATION, /* an integer of milliseconds */
    FIELD_NUMBER,   /* min and max count thousandths */
    FIELD_TEXT,     /* UTF-8 without NUL; min and max count bytes, here and below */
    FIELD_NAME,     /* any bytes but NUL, as a path or an argument has them */
    FIELD_BYTES,
    FIELD_OBJECT,
    FIELD_ANY,
};

enum field_shape { SHAPE_ONE, SHAPE_LIST, SHAPE_MAP };

/* A schema is an array of these that ends with an empty one. null means the same as absent. */
struct field {
    const char *name;
    const char *about;
    enum field_type type;
    enum field_shape shape;
    bool required;
    bool nullable_items; /* in a map of changes, null removes the key */
    int64_t min;
    int64_t max;
    size_t max_items;
    const char *const *choices; /* for text, or for the keys of a map */
    /* The members of an object. With no name, more fields of the object that has this one. */
    const struct field *fields;
    /* A further rule for each value. key is NULL except in a map. */
    int (*check)(const char *key, const json_t *value, struct cloche_error *err);
};

/* Refuses unknown members too: one may be a restriction that this version would ignore. */
MUST_CHECK int schema_check(const struct field *fields, const json_t *object,
                            struct cloche_error *err);

/* A new object with those members of object that fields names. */
json_t *schema_select(const struct field *fields, const json_t *object);
