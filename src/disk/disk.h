/* cloche-disk: what is done to a sandbox's disk from the host's side. Everything on it is hostile.
 *
 * The jobs on a lent disk get the keeper's terms as arguments: image, and the traded ids. */
#pragma once

#include "job/job.h"

/* loan.c */

/* The view of one overlay of the lent disk; an empty one if the disk has no such part. */
MUST_CHECK int loan_view(struct job *job, const char *part, size_t first_below, struct view *view,
                         size_t *top_layers, struct cloche_error *err);
struct owners loan_owners(const struct job *job, const char *part);
/* Fails if the sandbox may have changed the disk since it was lent. */
MUST_CHECK int loan_check(struct cloche_error *err);

JOB(job_capture);
JOB(job_changed);
JOB(job_diff);
JOB(job_apply);
JOB(job_fetch);

/* review.c: the changes to one overlay, as a person would list them. */

struct difference {
    char *path;
    char *source; /* where the new file is in its layer */
    char kind;    /* A, M, D; or 0 for one that is only borrowed */
    bool folder;
    bool implied;    /* a folder that goes with what is in it */
    bool borrowed;   /* a renamed folder shows it from elsewhere in the last layer */
    bool copied_up;  /* an added file that was once the last layer's */
    bool under_link; /* in before, it or a folder above it is a symlink */
    bool ignored;
    bool chosen;
    size_t layer;
    size_t old_layer;
    mode_t mode;
    mode_t old_mode;
    uint64_t stamp; /* of the size and time that it has, or had before it was deleted */
};

struct review {
    struct job *job;
    struct view view;
    const char *prefix;       /* of the paths as they are shown */
    struct difference *items; /* a folder before what is in it */
    size_t count;
    size_t capacity;
    const char
        *git_folder; /* the host's repository, if it is in the workspace under another name */
    bool first_only;
    bool git_changed;
    bool nested_git_changed;
};

MUST_CHECK int review_part(struct review *review, const char *part, struct cloche_error *err);
void review_clear(struct review *review);
/* Opens the new file, or with old the one before, without following it. */
MUST_CHECK int review_open(const struct review *review, const struct difference *item, bool old,
                           int flags);

/* choice.c */

struct git;

/* Lists the workspace's changes, and marks those that the job's paths and ignored ask for. */
MUST_CHECK int choice_of_workspace(struct review *review, struct git *git,
                                   struct cloche_error *err);
/* Marks what the job's paths ask for. Those that match something are set in matched. */
void choice_mark(struct review *review, json_t *matched);
MUST_CHECK int choice_check(const struct job *job, const json_t *matched, struct cloche_error *err);
/* Reports each chosen change as an item, and returns how many were left out as ignored. */
size_t choice_report(const struct review *review);

/* git.c: the host's git, which is never run on a sandbox's repository. */

struct git {
    int dir_fd;               /* where it runs */
    char git_dir[PATH_MAX];   /* "" if there is no repository */
    char work_tree[PATH_MAX]; /* "" for none */
    bool at_top;              /* the work tree is dir_fd */
    bool only_existing;       /* its rules say nothing of added files */
    bool scratch;             /* the user's settings are left out */
    bool rules_only;          /* its work tree has no other files */
    bool as_owner;            /* root runs it as whoever owns the folder */
    struct id_pair owner;
};

/* Finds the repository that the workspace is in, if there is one. */
MUST_CHECK int git_find(struct job *job, struct git *out, struct cloche_error *err);
/* Makes an empty repository in the lease, for the work tree tree_fd, which it borrows. */
MUST_CHECK int git_make_scratch(struct job *job, int tree_fd, struct git *out,
                                struct cloche_error *err);
/* Returns git's exit status if that is at most tolerated. JOB_FD_FILE is its descriptor 3. */
MUST_CHECK int git_run(const struct git *git, const char *const *args, int in_fd, int out_fd,
                       int tolerated, struct cloche_error *err);
MUST_CHECK int git_ask(const struct git *git, const char *const *args, const struct buffer *input,
                       struct buffer *out, int tolerated, struct cloche_error *err);
#define GIT_ARGS(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* ignore.c: marks what the host's rules or the sandbox's ignore, unless the host tracks it. */
MUST_CHECK int ignore_mark(struct review *review, const struct git *git, struct cloche_error *err);
/* Keeps the host's rules that the chosen changes replace. */
MUST_CHECK int ignore_save_rules(const struct review *review, struct cloche_error *err);

/* patch.c: appends the chosen changes to JOB_FD_FILE. */
MUST_CHECK int patch_write(const struct review *review, struct cloche_error *err);

/* conflicts.c */

struct ledger {
    int fd;
    int workspace_fd;
    int64_t since_ns; /* when the workspace was made */
    json_t *written;  /* by path, the ctime that an apply left */
    json_t *clean;    /* the folders on the way that nobody else has changed */
    bool replaced;    /* another folder has the workspace's path now */
    bool staged;      /* this apply has changed the top folder */
};

/* Also keeps other applies out. */
MUST_CHECK int ledger_open(const struct review *review, struct ledger *out,
                           struct cloche_error *err);
/* Fails if the host may have changed what a chosen change replaces, or if something is in its way.
 */
MUST_CHECK int conflicts_check(const struct review *review, struct ledger *ledger, bool force,
                               struct cloche_error *err);
void ledger_note(struct ledger *ledger, const char *path);
/* Notes the clean folders too. */
void ledger_close(struct ledger *ledger);
