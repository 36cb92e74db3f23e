/* Describing failures. Each macro yields the negative errno, to be returned. None allocates. */
#pragma once

#include "base/cleanup.h"
#include "cloche/error.h"

enum error_style { ERROR_PLAIN, ERROR_WITH_ERRNO, ERROR_PREFIX, ERROR_SUFFIX };

int error_format(struct cloche_error *err, int code, enum error_style style, const char *format,
                 ...) PRINTF_LIKE(4, 5);

/* "MESSAGE" */
#define error_say(err, code, ...) negative(error_format(err, code, ERROR_PLAIN, __VA_ARGS__))
/* "MESSAGE: the text of code" */
#define error_set(err, code, ...) negative(error_format(err, code, ERROR_WITH_ERRNO, __VA_ARGS__))
#define error_errno(err, ...) error_set(err, -errno, __VA_ARGS__)
/* "MESSAGE: what err said" */
#define error_wrap(err, code, ...) negative(error_format(err, code, ERROR_PREFIX, __VA_ARGS__))
/* "what err said; MESSAGE" */
#define error_advise(err, ...) negative(error_format(err, (err)->code, ERROR_SUFFIX, __VA_ARGS__))
#define error_oom(err) error_say(err, -ENOMEM, "out of memory")

/* Like error_say(), with a type more exact than the one that follows from code. */
#define error_typed(err, code, type, ...) \
    (error_format(err, code, ERROR_PLAIN, __VA_ARGS__), negative(error_retype(err, type)))
/* Bad input in the argument called field. */
#define error_invalid(err, field, ...) \
    (error_format(err, -EINVAL, ERROR_PLAIN, __VA_ARGS__), negative(error_blame(err, field)))

int error_retype(struct cloche_error *err, const char *type);
int error_blame(struct cloche_error *err, const char *field);
/* The negative errno that usually goes with a type, or -EIO. */
int error_code_of(const char *type);
bool error_is(const struct cloche_error *err, const char *type);
