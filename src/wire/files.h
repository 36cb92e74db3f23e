/* File work, between the host and init. A stream carries one REQUEST. ENTRY and DATA frames follow
 * in one direction, and from the host an END after them. Init ends with DONE or GUEST_FAILED. */
#pragma once

#include "wire/guest.h"

enum file_frame {
    FILE_REQUEST = 16,
    FILE_END = 17,
    FILE_ENTRY = 80,
    FILE_DATA = 81,
    FILE_DONE = 82
};

enum { FILE_CHUNK_BYTES = 256 << 10, FILE_MAX_PATH_BYTES = 4095 };
/* Extended attributes travel as names and values in turn, each with a NUL after it. */
enum { FILE_MAX_XATTR_BYTES = 64 << 10 };
#define FILE_XATTR_PREFIX "user."

enum file_verb {
    FILE_READ,
    FILE_WRITE,
    FILE_STAT,
    FILE_LIST,
    FILE_FIND,
    FILE_MKDIR,
    FILE_REMOVE,
    FILE_COPY,
    FILE_MOVE,
    FILE_CHMOD,
    FILE_CHOWN,
    FILE_REPLACE,
    FILE_WATCH,
    FILE_PACK,
    FILE_UNPACK,
    FILE_CONNECT, /* to a unix socket; DATA goes both ways */
    FILE_EXPEL,   /* kills every process of the owner */
    FILE_VERB_COUNT,
};

enum {
    FILE_RECURSIVE = 1 << 0,
    FILE_PARENTS = 1 << 1,
    FILE_FORCE = 1 << 2,
    FILE_FOLLOW = 1 << 3,
    FILE_HAS_MODE = 1 << 4,
    FILE_DETAILS = 1 << 5,
    FILE_XATTRS = 1 << 6, /* they are in new_text */
    FILE_IN_PLACE = 1 << 7,
    FILE_EXACT = 1 << 8,
    /* An init that does not know these would pass over them, so they come with a byte that it
     * refuses. */
    FILE_LATER_FLAGS = FILE_DETAILS | FILE_XATTRS | FILE_IN_PLACE | FILE_EXACT,
};

struct span {
    const uint8_t *data;
    size_t size;
};

/* Strings are "" where they do not apply. */
struct file_request {
    enum file_verb verb;
    const char *user;
    const char *root; /* nothing outside it may be reached */
    const char *cwd;
    const char *path;
    const char *other; /* the destination, the pattern, or the name of a tree that comes in */
    const char *owner;
    uint32_t flags;
    uint32_t mode;
    uint64_t offset;
    uint64_t length; /* or how many levels to list; UINT64_MAX for all */
    struct span old_text;
    struct span new_text;
};

enum file_type { TYPE_FILE, TYPE_DIRECTORY, TYPE_SYMLINK, TYPE_OTHER, TYPE_COUNT };

enum file_change {
    CHANGE_NONE,
    CHANGE_READY,
    CHANGE_CREATE,
    CHANGE_WRITE,
    CHANGE_REMOVE,
    CHANGE_RENAME,
    CHANGE_ATTRIBUTES,
    CHANGE_OVERFLOW,
    CHANGE_COUNT,
};

struct file_entry {
    const char *path; /* in a tree, from its top, which is "" */
    const char *target;
    const char *owner;
    const char *group;
    enum file_type type;
    enum file_change change; /* from a watch, which gives only this, path and type */
    uint32_t mode;
    uint32_t uid;
    uint32_t gid;
    bool read_only;
    uint64_t size;
    int64_t modified_ms;
    int64_t created_ms; /* 0 if unknown */

    bool detailed; /* it has the rest */
    struct span xattrs;
    const char *resolved; /* where a symlink leads, or "" if that is nowhere */
    enum file_type resolved_type;
    uint32_t resolved_mode;
};

struct file_totals {
    uint64_t bytes;
    uint64_t count;   /* of entries, or of replacements */
    uint64_t skipped; /* devices, pipes and sockets */
};

/* What init says on a file stream. Its strings point into the frame. */
struct file_report {
    uint32_t type;
    struct file_entry entry;
    struct span data;
    struct file_totals totals;
    struct cloche_error error;
};

/* Takes the next name and value off a list of them. */
bool xattr_next(struct span *list, const char **name, const char **value);

void file_request_encode(const struct file_request *request, struct buffer *out);
MUST_CHECK int file_request_decode(struct reader *reader, struct file_request *out);
void file_entry_encode(const struct file_entry *entry, struct buffer *out);
MUST_CHECK int file_entry_decode(struct reader *reader, struct file_entry *out);
void file_totals_encode(const struct file_totals *totals, struct buffer *out);
/* Refuses a frame that does not answer verb. */
MUST_CHECK int file_report_decode(struct frame *frame, enum file_verb verb,
                                  struct file_report *out);
