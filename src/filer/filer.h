/* File requests, made of a few simple steps, for where init cannot run. They answer as init does,
 * but go by paths: somebody who moves things about meanwhile can lead one astray. */
#pragma once

#include "files/files.h"

struct filer;

/* The last piece of a file, and what the file is to be like. */
struct file_ending {
    const char *source; /* a file to take the bytes from instead, or NULL */
    uint32_t mode;
    const char *owner;   /* USER[:GROUP] or :GROUP, or "" */
    bool takes_over;     /* from the file that is there, which must be writable; owner is its own */
    int64_t modified_ms; /* 0 for now */
};

/* Paths are absolute and normal, and no step follows a symlink at the end of one. The strings of an
 * entry last until the next step. */
struct filer_steps {
    /* Goes down from base, and describes the first name of path that is no folder, or else the
     * last. *length becomes that of its path, even if it is missing: that gives -ENOENT. */
    int (*reach)(struct filer *filer, const char *path, size_t *length, struct file_entry *out,
                 struct cloche_error *err);
    /* Gives what is below a folder, in any order, by paths from it. */
    int (*list)(struct filer *filer, const char *path, uint64_t depth, struct sink *sink,
                struct cloche_error *err);
    int (*read)(struct filer *filer, const char *path, uint64_t offset, uint64_t length,
                struct sink *sink, struct cloche_error *err);
    /* Adds to a draft, which with an ending takes path's place. */
    int (*put)(struct filer *filer, const char *path, struct span data,
               const struct file_ending *ending, struct cloche_error *err);
    /* A folder or a symlink, with the entry's mode and owner. */
    int (*make)(struct filer *filer, const struct file_entry *entry, struct cloche_error *err);
    /* A file, a symlink, or a folder with all that is in it. */
    int (*remove)(struct filer *filer, const char *path, struct cloche_error *err);
    /* Nothing, or no folder, is at to. */
    int (*rename)(struct filer *filer, const char *from, const char *to, struct cloche_error *err);
    /* mode is -1 to keep it. */
    int (*change)(struct filer *filer, const char *path, int mode, const char *owner,
                  bool recursive, struct cloche_error *err);
    /* Passes the caller's entries and data to sink. */
    int (*receive)(struct filer *filer, struct sink *sink, struct cloche_error *err);
};

struct filer {
    const struct filer_steps *steps;
    const struct file_request *request;
    const char *base; /* no request reaches outside it */
    struct sink *out;
    struct file_totals totals;
    char root[PATH_MAX]; /* the request's own, or else base */
};

/* Set the first four members. */
MUST_CHECK int filer_serve(struct filer *filer, struct cloche_error *err);
