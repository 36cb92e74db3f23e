/* Users and groups of an image. The C library is not asked: it would load the image's code. */
#pragma once

#include <limits.h>

#include "base/buffer.h"
#include "base/error.h"

enum { MAX_SANDBOX_ID = 65535, MAX_ACCOUNT_GROUPS = 64, MAX_ACCOUNT_NAME = 64 };

struct id_pair {
    uint32_t uid;
    uint32_t gid;
};

/* The contents of /etc/passwd and /etc/group. */
struct accounts {
    struct buffer passwd;
    struct buffer group;
};

struct account {
    uint32_t uid;
    uint32_t gid;
    uint32_t groups[MAX_ACCOUNT_GROUPS];
    size_t group_count;
    bool listed; /* in /etc/passwd */
    char name[MAX_ACCOUNT_NAME];
    char home[256];
};

/* One line of either file, split at its colons. Missing fields are "". */
struct account_line {
    char text[4096];
    const char *field[7];
};

/* Appends the file at fd to out, unless it is not a regular file of a sane size. Closes fd. */
void accounts_read_take(int fd, struct buffer *out);
/* Loads this process's own /etc/passwd and /etc/group. A missing file is an empty one. */
void accounts_load(struct accounts *accounts);
void accounts_clear(struct accounts *accounts);

/* Reads the line at *position and moves past it. Returns false at the end. */
bool accounts_next_line(const struct buffer *file, size_t *position, struct account_line *line);

/* Resolves USER[:GROUP], by name or number. "" is root. */
MUST_CHECK int accounts_find(const struct accounts *accounts, const char *user, struct account *out,
                             struct cloche_error *err);
/* Writes the name that id has in file, or else the number. */
void accounts_name_of(const struct buffer *file, uint32_t id, char out[MAX_ACCOUNT_NAME]);

/* Whether a new account may be called that. */
bool account_name_is_valid(const char *name);
/* Adds to both files, in memory, the lines of an account with a group of its own; unless it is
 * there already. The same files give the same ids. */
void accounts_add(struct accounts *accounts, const char *name);
