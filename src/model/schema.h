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

/* NULL if there is none. */
const struct field *schema_find(const struct field *fields, const char *name);
/* Gives each named field to visit, until that returns other than 0. */
int schema_each(const struct field *fields, int (*visit)(const struct field *field, void *context),
                void *context);

/* json_schema.c: the same as JSON Schema. With terse, limits and other spellings are left out. */
json_t *field_describe(const struct field *field, bool terse);
/* An object with the fields that wanted, unless it is NULL, accepts. */
json_t *schema_describe(const struct field *fields, bool terse,
                        bool (*wanted)(const struct field *field, const void *context),
                        const void *context);
