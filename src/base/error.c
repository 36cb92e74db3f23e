/* Describing failures. Messages quote paths and names from anywhere, so they are made printable. */
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

_Static_assert(sizeof(struct cloche_error) == 1024, "the layout of struct cloche_error is public");

static const struct {
    int code;
    const char *type;
} types[] = {
    { EINVAL, "invalid_argument" },
    { ENOENT, "not_found" },
    { EEXIST, "already_exists" },
    { ENOTDIR, "not_a_directory" },
    { EISDIR, "is_a_directory" },
    { ENOTEMPTY, "not_empty" },
    { ENAMETOOLONG, "invalid_path" },
    { ELOOP, "invalid_path" },
    { EACCES, "denied" },
    { EPERM, "denied" },
    { EROFS, "denied" },
    { ENOSPC, "no_space" },
    { EDQUOT, "no_space" },
    { E2BIG, "too_large" },
    { EFBIG, "too_large" },
    { ETIMEDOUT, "timeout" },
    { ECANCELED, "cancelled" },
    { ESRCH, "not_running" },
    { EBUSY, "conflict" },
    { ESTALE, "version_conflict" },
    { ERANGE, "expired" },
    { EOPNOTSUPP, "unsupported" },
    { EAGAIN, "exhausted" },
    { EMFILE, "exhausted" },
    { ENOMEM, "out_of_memory" },
    { EBADMSG, "protocol" },
};

static const char *type_of(int code)
{
    for (size_t i = 0; i < ARRAY_SIZE(types); i++)
        if (types[i].code == -code)
            return types[i].type;
    return "internal";
}

int error_format(struct cloche_error *err, int code, enum error_style style, const char *format,
                 ...)
{
    char said[sizeof(err->message)];
    va_list args;
    va_start(args, format);
    /* Room is left so that a long value cannot push the cause out of the message. */
    int length = vsnprintf(said, sizeof(said) - 200, format, args);
    va_end(args);
    const char *cut = length >= (int)sizeof(said) - 200 ? "..." : "";

    char whole[2 * sizeof(err->message) + 8];
    if (style == ERROR_PREFIX)
        snprintf(whole, sizeof(whole), "%s%s: %s", said, cut, err->message);
    else if (style == ERROR_SUFFIX)
        snprintf(whole, sizeof(whole), "%s; %s", err->message, said);
    else if (style == ERROR_WITH_ERRNO)
        snprintf(whole, sizeof(whole), "%s%s: %s", said, cut, strerror(-code));
    else
        snprintf(whole, sizeof(whole), "%s%s", said, cut);
    text_printable(err->message, sizeof(err->message), whole, strlen(whole));

    err->code = code;
    if (style == ERROR_PLAIN || style == ERROR_WITH_ERRNO) {
        error_retype(err, type_of(code));
        err->field[0] = '\0';
    }
    return code;
}

int error_retype(struct cloche_error *err, const char *type)
{
    text_printable(err->type, sizeof(err->type), type, strlen(type));
    return err->code;
}

int error_blame(struct cloche_error *err, const char *field)
{
    text_printable(err->field, sizeof(err->field), field, strlen(field));
    return err->code;
}

bool error_is(const struct cloche_error *err, const char *type)
{
    return text_equal(err->type, type);
}

int error_code_of(const char *type)
{
    for (size_t i = 0; i < ARRAY_SIZE(types); i++)
        if (text_equal(types[i].type, type))
            return -types[i].code;
    return -EIO;
}
