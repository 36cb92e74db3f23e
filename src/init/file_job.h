/* One file request, in the worker that carries it out. */
#pragma once

#include "files/files.h"
#include "init/init.h"

struct job {
    const struct file_request *request;
    struct file_server server;
    struct accounts accounts;
    char root[PATH_MAX]; /* normal; "/" if the request names none */
    int root_fd;
    struct file_totals totals;
};

/* A name in a folder that is held open. The name is no symlink unless it was asked for. */
struct place {
    int dir_fd;
    char name[NAME_MAX + 1]; /* "." for the job's root */
    char path[PATH_MAX];     /* the whole of it, without symlinks */
};

#define NO_PLACE ((struct place){ .dir_fd = -1 })
void place_close(struct place *place);
#define auto_place AUTO(place_close)

/* file_paths.c */

enum { FOLLOW_LAST = 1, MAKE_PARENTS = 2 };

MUST_CHECK int job_open_root(struct job *job, struct cloche_error *err);
/* The last name need not exist. */
MUST_CHECK int job_resolve(const struct job *job, const char *path, unsigned how, struct place *out,
                           struct cloche_error *err);
/* Where a copy of source_path goes: into path if that is a folder, else to path itself. */
MUST_CHECK int job_resolve_destination(const struct job *job, const char *path,
                                       const char *source_path, struct place *out,
                                       struct cloche_error *err);
/* The ids that the request names as the owner; -1 for those that it does not. */
MUST_CHECK int job_find_owner(const struct job *job, uid_t *uid, gid_t *gid,
                              struct cloche_error *err);

#define FILE_HANDLER(name) int name(struct job *job, struct cloche_error *err)

/* file_queries.c */
bool is_mount_point(int dir_fd, const char *name);
FILE_HANDLER(job_read);
FILE_HANDLER(job_stat);
FILE_HANDLER(job_list);
FILE_HANDLER(job_pack);

/* file_xattrs.c: only those under FILE_XATTR_PREFIX. */
void xattrs_read(int dir_fd, const char *name, struct buffer *out);
/* Gives the file these and no others. */
MUST_CHECK int xattrs_replace(int fd, struct span list);

/* file_contents.c */
FILE_HANDLER(job_write);
FILE_HANDLER(job_replace);

/* file_changes.c */
FILE_HANDLER(job_mkdir);
FILE_HANDLER(job_remove);
FILE_HANDLER(job_copy);
FILE_HANDLER(job_move);
FILE_HANDLER(job_change_attributes);
FILE_HANDLER(job_unpack);

/* file_socket.c */
FILE_HANDLER(job_connect);

/* file_watch.c */
/* For a job that has nothing to finish, so that a stop need not wait for it. */
void job_yield_to_stop(void);
FILE_HANDLER(job_watch);
