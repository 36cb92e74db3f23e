/* Conveniences over jansson, and how bytes and times are written in JSON. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"

DEFINE_AUTO(json_t, json_decref)
#define auto_json AUTO(json_decref_at)

/* A missing member, or one of another type, reads as the fallback, NULL or false. */
const char *get_text(const json_t *object, const char *key);
int64_t get_integer(const json_t *object, const char *key, int64_t fallback);
bool get_flag(const json_t *object, const char *key);
/* NULL for a member that is missing or null. */
json_t *get_member(const json_t *object, const char *key);

/* Each takes over value, accepts NULL for it, and returns 0 or -ENOMEM. */
int set_member(json_t *object, const char *key, json_t *value);
int add_item(json_t *array, json_t *value);
/* NULL is stored as null. */
int set_text(json_t *object, const char *key, const char *text);
int set_integer(json_t *object, const char *key, int64_t value);
/* The object or array under key, which is made by make() if need be. Borrowed. */
json_t *member_or_new(json_t *object, const char *key, json_t *(*make)(void));
/* Copies the members that keys, a NULL-terminated list, names and from has. */
int copy_members(json_t *to, const json_t *from, const char *const *keys);

/* compare is given pointers to two items, as by qsort(). */
MUST_CHECK int json_sort(json_t *array, int (*compare)(const void *a, const void *b));

/* Arguments hold arbitrary bytes as a string if they are UTF-8, else as {"base64": "..."}. */
json_t *bytes_to_json(const void *data, size_t size);
json_t *text_to_json(const char *text);
/* Appends the bytes to out; -EINVAL if value has neither form. */
MUST_CHECK int bytes_from_json(const json_t *value, struct buffer *out);

/* Results hold them as text under key, with U+FFFD for what is not UTF-8, and in that case also
 * exactly under key_base64. */
int set_bytes(json_t *object, const char *key, const void *data, size_t size);
MUST_CHECK int get_bytes(const json_t *object, const char *key, struct buffer *out);

/* Holds decoded strings for as long as the struct that points to them. */
struct pool {
    struct buffer blocks;
    bool failed;
};

/* Keeps block, which came from malloc() or is NULL, and returns it. */
void *pool_take(struct pool *pool, void *block);
/* A bytes argument as a C string; NULL for NULL. */
char *pool_text(struct pool *pool, const json_t *value);
void pool_clear(struct pool *pool);
#define auto_pool AUTO(pool_clear)

/* RFC 3339 in UTC; null for 0. */
json_t *time_to_json(int64_t wall_ms);

/* Appends compact JSON. */
void json_write(const json_t *value, struct buffer *out);
/* NULL if data is not JSON. */
json_t *json_read(const void *data, size_t size);

enum { MAX_JSON_DEPTH = 64, MAX_JSON_VALUES = 1000000 };
/* For what a stranger sends: within those limits, and with no key twice. A byte-order mark is
 * passed over. The error quotes none of it. */
MUST_CHECK int json_read_bounded(const void *data, size_t size, json_t **out,
                                 struct cloche_error *err);

/* A new array of the same objects, in the order that path_compare() gives their "path". */
json_t *json_sorted_by_path(const json_t *objects);
