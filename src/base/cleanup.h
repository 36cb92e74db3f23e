/* Scope-bound ownership, and the few macros that every file uses. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#define MUST_CHECK __attribute__((warn_unused_result))
#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

/* For a call whose failure leaves nothing more to be done. */
#define BEST_EFFORT(call) ((void)!(call))

/* Closes *fd if it is open, and leaves it empty. Preserves errno. */
static inline void close_fd(int *fd)
{
    if (*fd < 0)
        return;
    int saved = errno;
    if (close(*fd) < 0)
        errno = saved;
    *fd = -1;
}

static inline void free_pointer(void *pointer)
{
    int saved = errno;
    free(*(void **)pointer);
    errno = saved;
}

static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

#define take_ptr(pointer)                           \
    ({                                              \
        __typeof__(*(pointer)) taken_ = *(pointer); \
        *(pointer) = NULL;                          \
        taken_;                                     \
    })

#define AUTO(function) __attribute__((cleanup(function), unused))
#define auto_close AUTO(close_fd)
#define auto_free AUTO(free_pointer)

/* Defines function_at(), for AUTO(), from a destructor that accepts NULL. */
// NOLINTBEGIN(bugprone-macro-parentheses): type is a type
#define DEFINE_AUTO(type, function)                  \
    static inline void function##_at(type **pointer) \
    {                                                \
        int saved = errno;                           \
        function(*pointer);                          \
        errno = saved;                               \
    }
// NOLINTEND(bugprone-macro-parentheses)

/* Turns a code into one that is certainly negative, which analysers cannot otherwise know. */
static inline int negative(int code)
{
    return code < 0 ? code : -EIO;
}

/* Turns the result of a system call into itself or a negative errno. */
static inline int or_errno(long result)
{
    return result < 0 ? negative(-errno) : (int)result;
}
