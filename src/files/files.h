/* Trees of files, for init and for the host alike. Nothing here follows a symlink, so whatever a
 * tree holds or a sender says, the work stays below the folder that it is given. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "wire/files.h"

/* walk.c */

enum { MAX_WALK_DEPTH = 256, WALK_SKIP = 1 };

struct walk {
    /* Called for a folder before what is in it, in the order of the names' bytes. Returns 0,
     * WALK_SKIP to stay out of a folder, or a negative errno to end the walk. */
    int (*visit)(struct walk *walk, int dir_fd, const char *name, const struct stat *status,
                 struct cloche_error *err);
    const char *top;     /* how messages name the top */
    bool skip_closed;    /* folders that may not be read */
    char path[PATH_MAX]; /* of what is visited, from the top */
    unsigned depth;
};

MUST_CHECK int walk_tree(struct walk *walk, int dir_fd, const char *name, struct cloche_error *err);
/* Describes a failure at the walk's place. */
MUST_CHECK int walk_fail(const struct walk *walk, int code, const char *action,
                         struct cloche_error *err);

/* A sorted, NULL-terminated list that points to each C string in names. */
const char **names_sort(const struct buffer *names);

/* Sets the type, mode, ids, size and time; and for a symlink the target, which it keeps in link. */
void entry_from_status(int dir_fd, const char *name, const struct stat *status, char link[PATH_MAX],
                       struct file_entry *out);
/* Opens a regular file for reading, without waiting if it has just become a pipe. */
MUST_CHECK int open_regular(int dir_fd, const char *name, struct stat *status);

/* draft.c: a file that is written out of sight, and then takes its name whole or not at all. */

#define DRAFT_PREFIX ".cloche-draft-"

struct draft {
    int dir_fd; /* borrowed */
    int fd;
    char name[sizeof(DRAFT_PREFIX) + 12];
    bool named;
    bool elsewhere;
};

#define NO_DRAFT ((struct draft){ .fd = -1 })
MUST_CHECK int draft_open(struct draft *draft, int dir_fd);
/* For a mount point in a folder that takes no new file. */
MUST_CHECK int draft_open_elsewhere(struct draft *draft, int dir_fd);
MUST_CHECK int draft_commit(struct draft *draft, const char *name);
void draft_discard(struct draft *draft);

/* Takes a tree: each entry, and after a file's entry its data. */
struct sink {
    int (*entry)(struct sink *sink, const struct file_entry *entry, struct cloche_error *err);
    int (*data)(struct sink *sink, const uint8_t *data, size_t size, struct cloche_error *err);
};

/* pack.c: gives name, and all below it, to sink. shown is how messages name it. */
MUST_CHECK int tree_pack(int dir_fd, const char *name, const char *shown, struct sink *sink,
                         struct cloche_error *err);
/* Gives sink up to limit bytes from fd, and adds how many to *total. */
MUST_CHECK int file_pour(int fd, uint64_t limit, struct sink *sink, uint64_t *total,
                         struct cloche_error *err);

/* unpack.c: a sink that makes the tree as name in dir_fd. It makes files, folders and symlinks,
 * with no set-id bit, owned by this process's user. */
struct unpacker {
    struct sink sink;
    int dir_fd; /* borrowed */
    const char *name;
    const char *shown;
    bool moving; /* owners and sticky bits are kept, and the top may be a symlink */
    struct file_totals totals;

    struct draft draft;
    int parent_fd;
    char path[PATH_MAX]; /* of the entry in hand */
    int64_t modified_ms;
    struct buffer closed; /* folders whose own modes would have kept their files out */
};

void unpacker_init(struct unpacker *unpacker, int dir_fd, const char *name, const char *shown);
MUST_CHECK int unpacker_finish(struct unpacker *unpacker, struct cloche_error *err);
void unpacker_clear(struct unpacker *unpacker);

/* The name that a copy of path gets inside a folder; "." for a path that ends in "/.", of which
 * only the contents are copied. */
MUST_CHECK int tree_name_of(const char *path, char out[NAME_MAX + 1]);

/* Whether path is relative, and has no empty name, no "." and no "..". */
bool tree_path_is_plain(const char *path);

/* replace.c: a sink that passes data on, with each of the request's old text replaced. */
struct replacer {
    struct sink sink;
    const struct file_request *request;
    struct sink *next;
    struct buffer pending; /* what may yet turn out to start a match */
    uint64_t count;
};
MUST_CHECK int replacer_init(struct replacer *self, const struct file_request *request,
                             struct sink *next, struct cloche_error *err);
MUST_CHECK int replacer_finish(struct replacer *self, struct cloche_error *err);
void replacer_clear(struct replacer *self);

/* stream.c: the end of a file stream that carries the request out. */
struct file_server {
    struct channel stream;
    int cancel_fd;
    struct sink to_host;
    struct buffer kept; /* which request points into */
    struct file_request request;
};
/* Takes over stream_fd, and reads the request. */
MUST_CHECK int file_server_begin(struct file_server *self, int stream_fd, int cancel_fd,
                                 struct cloche_error *err);
/* Passes the host's entries and data to sink, up to its END. */
MUST_CHECK int file_server_receive(struct file_server *self, struct sink *sink,
                                   struct cloche_error *err);
/* Answers with totals, or if that is NULL with err. */
void file_server_end(struct file_server *self, const struct file_totals *totals,
                     struct cloche_error *err);
/* Gives the failure of a file request its last wording. */
void file_error_explain(struct cloche_error *err);

/* glob.c: whether path, which is relative, matches. A pattern of one name is matched against
 * the last name alone; in any other, a name of two stars stands for any number of folders. */
bool glob_matches(const char *pattern, const char *path);
