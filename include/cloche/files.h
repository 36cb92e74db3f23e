/* Files in a sandbox. cloche.h has the conventions. Failures have the errno that one would expect,
 * and in err a type: not_found, not_a_directory, is_a_directory, invalid_path, denied, no_space. */
#ifndef CLOCHE_FILES_H
#define CLOCHE_FILES_H

#include "cloche/sandbox.h"

struct cloche_files;

struct cloche_files_options {
    size_t size;
    const char *root; /* nothing outside it can be reached, and relative paths start in it */
    const char *user; /* NULL: the sandbox's user */
    struct cloche_cancel *cancel;
};
#define CLOCHE_FILES_OPTIONS(...) CLOCHE_OPTIONS(cloche_files_options, __VA_ARGS__)

CLOCHE_API int cloche_files_open(struct cloche_sandbox *sandbox,
                                 const struct cloche_files_options *options,
                                 struct cloche_files **out, struct cloche_error *err);
CLOCHE_API void cloche_files_free(struct cloche_files *files);

enum {
    CLOCHE_FILE_PARENTS = 1 << 0,   /* write, mkdir, copy, move, upload, download */
    CLOCHE_FILE_RECURSIVE = 1 << 1, /* list, remove, chmod, chown, watch */
    CLOCHE_FILE_FORCE = 1 << 2,     /* remove: a missing path is no error */
    CLOCHE_FILE_FOLLOW = 1 << 3,    /* stat: what a symlink leads to */
};

/* One that does not apply to a call is refused. */
struct cloche_file_options {
    size_t size;
    uint64_t flags;    /* CLOCHE_FILE_* */
    uint64_t mode;     /* write, mkdir; 0: the default */
    const char *owner; /* write, mkdir: USER[:GROUP] */
    uint64_t offset;   /* read */
    uint64_t length;   /* read; 0: to the end */
};
#define CLOCHE_FILE_OPTIONS(...) CLOCHE_OPTIONS(cloche_file_options, __VA_ARGS__)

/* *data has a NUL after it, and is freed with cloche_free(). -E2BIG above 1 GiB. */
CLOCHE_API int cloche_files_read(struct cloche_files *files, const char *path,
                                 const struct cloche_file_options *options, char **data,
                                 size_t *size, struct cloche_error *err);
/* The file has all of the data, or is as it was. */
CLOCHE_API int cloche_files_write(struct cloche_files *files, const char *path, const void *data,
                                  size_t size, const struct cloche_file_options *options,
                                  struct cloche_error *err);
/* The same as streams. Nothing is written unless cloche_stream_finish() succeeds. */
CLOCHE_API int cloche_files_open_reader(struct cloche_files *files, const char *path,
                                        const struct cloche_file_options *options,
                                        struct cloche_stream **out, struct cloche_error *err);
CLOCHE_API int cloche_files_open_writer(struct cloche_files *files, const char *path,
                                        const struct cloche_file_options *options,
                                        struct cloche_stream **out, struct cloche_error *err);
/* Gives an ITEM {event, path, type} for each change. Those made after this returns are all seen. */
CLOCHE_API int cloche_files_watch(struct cloche_files *files, const char *path,
                                  const struct cloche_file_options *options,
                                  struct cloche_stream **out, struct cloche_error *err);

enum cloche_file_type {
    CLOCHE_TYPE_FILE,
    CLOCHE_TYPE_DIRECTORY,
    CLOCHE_TYPE_SYMLINK,
    CLOCHE_TYPE_OTHER
};

/* Made by the library, which may add to it. cloche_file_info_free() frees the whole chain. */
struct cloche_file_info {
    struct cloche_file_info *next;
    const char *path;
    const char *name;
    const char *target; /* of a symlink, else "" */
    const char *owner;
    const char *group;
    uint64_t size_bytes;
    int64_t modified_at_ms; /* since 1970 */
    int64_t created_at_ms;  /* 0 if the file system does not say */
    uint32_t type;          /* enum cloche_file_type */
    uint32_t mode;
    uint32_t uid;
    uint32_t gid;
    uint64_t read_only; /* 1 if it has no write bit, or this user cannot write it */
};

CLOCHE_API int cloche_files_stat(struct cloche_files *files, const char *path,
                                 const struct cloche_file_options *options,
                                 struct cloche_file_info **out, struct cloche_error *err);
/* *out is NULL if there is nothing. */
CLOCHE_API int cloche_files_list(struct cloche_files *files, const char *path,
                                 const struct cloche_file_options *options,
                                 struct cloche_file_info **out, struct cloche_error *err);
CLOCHE_API int cloche_files_find(struct cloche_files *files, const char *path, const char *pattern,
                                 struct cloche_file_info **out, struct cloche_error *err);
CLOCHE_API void cloche_file_info_free(struct cloche_file_info *info);
CLOCHE_API int cloche_files_exists(struct cloche_files *files, const char *path, bool *out,
                                   struct cloche_error *err);

CLOCHE_API int cloche_files_mkdir(struct cloche_files *files, const char *path,
                                  const struct cloche_file_options *options,
                                  struct cloche_error *err);
CLOCHE_API int cloche_files_remove(struct cloche_files *files, const char *path,
                                   const struct cloche_file_options *options,
                                   struct cloche_error *err);
CLOCHE_API int cloche_files_chmod(struct cloche_files *files, const char *path, uint32_t mode,
                                  const struct cloche_file_options *options,
                                  struct cloche_error *err);
CLOCHE_API int cloche_files_chown(struct cloche_files *files, const char *path, const char *owner,
                                  const struct cloche_file_options *options,
                                  struct cloche_error *err);
/* Replaces each occurrence. count may be NULL. */
CLOCHE_API int cloche_files_replace(struct cloche_files *files, const char *path,
                                    const char *old_text, const char *new_text, uint64_t *count,
                                    struct cloche_error *err);

/* Files or trees, as cp -r and mv take them: into `to` if that is a folder. */
CLOCHE_API int cloche_files_copy(struct cloche_files *files, const char *from, const char *to,
                                 const struct cloche_file_options *options,
                                 struct cloche_error *err);
CLOCHE_API int cloche_files_move(struct cloche_files *files, const char *from, const char *to,
                                 const struct cloche_file_options *options,
                                 struct cloche_error *err);
CLOCHE_API int cloche_files_upload(struct cloche_files *files, const char *from_host,
                                   const char *to, const struct cloche_file_options *options,
                                   struct cloche_error *err);
/* Writes nothing outside to_host, and makes no set-id file and no device. */
CLOCHE_API int cloche_files_download(struct cloche_files *files, const char *from,
                                     const char *to_host, const struct cloche_file_options *options,
                                     struct cloche_error *err);

#endif
