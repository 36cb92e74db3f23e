/* Modes and owners. A mode is its octal digits read as a decimal number: 755 is rwxr-xr-x. */
#include "server/opensandbox/internal.h"

/* -1 if it has an 8 or a 9. */
static int bits_of(int64_t digits)
{
    int bits = 0;
    for (int shift = 0; digits > 0; digits /= 10, shift += 3) {
        if (digits % 10 > 7)
            return -1;
        bits |= (int)(digits % 10) << shift;
    }
    return bits;
}

static int check_mode(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    return bits_of(json_integer_value(value)) < 0
               ? error_say(err, -EINVAL, "write octal digits as a plain number: 755, not 0o755")
               : 0;
}

static int check_account(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    return strchr(json_string_value(value), ':') ? error_say(err, -EINVAL, "a name has no ':'") : 0;
}

const struct field permission_fields[] = {
    { "mode", .type = FIELD_INTEGER, .max = 7777, .check = check_mode },
    { "owner", .type = FIELD_TEXT, .max = 63, .check = check_account },
    { "group", .type = FIELD_TEXT, .max = 63, .check = check_account },
    { 0 },
};

int permission_mode(const json_t *permission)
{
    int64_t digits = get_integer(permission, "mode", 0);
    return digits ? bits_of(digits) : -1;
}

/* As root, unless the request has an identity. A name that the sandbox lacks is passed over, as
 * callers of execd expect. */
static int give(struct parley *self, const char *path, const char *mark, const char *name,
                struct cloche_error *err)
{
    if (!name || !*name ||
        ask_file(self, "file.chown", path,
                 json_pack("{s:s+,s:s}", "owner", mark, name, "user", "0"), err))
        return 0;
    return error_is(err, "invalid_argument") && text_equal(err->field, "owner")
               ? 0
               : negative(err->code);
}

/* The mode goes last, since a change of owner clears set-id bits. */
int permission_apply(struct parley *self, const char *path, const json_t *permission,
                     struct cloche_error *err)
{
    int mode = permission_mode(permission);
    if (give(self, path, "", get_text(permission, "owner"), err) < 0 ||
        give(self, path, ":", get_text(permission, "group"), err) < 0 ||
        (mode >= 0 && !ask_file(self, "file.chmod", path,
                                json_pack("{s:i,s:s}", "mode", mode, "user", "0"), err)))
        return negative(err->code);
    return 0;
}

static int apply_each(struct parley *self, bool making, struct cloche_error *err)
{
    if (!json_is_object(self->body))
        return error_say(err, -EINVAL, "give an object with {mode, owner, group} for each path");
    const char *given = NULL;
    json_t *permission = NULL;
    json_object_foreach(self->body, given, permission) {
        const char *path = schema_check(permission_fields, permission, err) < 0
                               ? NULL
                               : path_expand(self, given, NULL, err);
        if (!path ||
            !ask_file(self, making ? "file.mkdir" : "file.stat", path,
                      json_pack("{s:b}", making ? "parents" : "follow", true), err) ||
            permission_apply(self, path, permission, err) < 0)
            return negative(err->code);
    }
    return parley_acknowledge(self, 200);
}

PARLEY_HANDLER(osb_set_permissions)
{
    return apply_each(self, false, err);
}

PARLEY_HANDLER(osb_make_directories)
{
    return apply_each(self, true, err);
}
