/* Writing a workspace's changes to the host's folder. Every path is opened beneath that folder,
 * through no symlink. The new files are all written aside before the first takes its place. */
#include <linux/securebits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "disk/disk.h"

struct applier {
    const struct review *review;
    struct ledger *ledger;
    int top_fd;
    int stage_fd;
    struct links links;
    char stage[sizeof(DRAFT_PREFIX) + 12];
};

struct staged {
    char name[24];
};

static struct staged staged_name(size_t index)
{
    struct staged staged;
    snprintf(staged.name, sizeof(staged.name), "%zu", index);
    return staged;
}

/* A folder that the sandbox renamed still shows the host's files from their old place, which is
 * about to be emptied. Touching them through the sandbox's own mount gives it copies. */
static int copy_up_borrowed(const struct review *review, struct cloche_error *err)
{
    for (size_t i = 0; i < review->count; i++) {
        const struct difference *item = &review->items[i];
        if (!item->borrowed)
            continue;
        auto_close int fd = open_parent_beneath(JOB_FD_WORKSPACE, item->path, 0);
        const char *name = path_last(item->path);
        struct stat status;
        if (fd < 0 || fstatat(fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
            utimensat(fd, name, (struct timespec[]){ status.st_atim, status.st_mtim },
                      AT_SYMLINK_NOFOLLOW) < 0)
            return error_set(err, fd < 0 ? fd : -errno,
                             "nothing was written: give the sandbox its own copy of '%s'",
                             item->path);
    }
    return 0;
}

static int stage_file(struct applier *self, size_t index)
{
    const struct difference *item = &self->review->items[index];
    auto_close int from_fd = review_open(self->review, item, false, O_RDONLY);
    struct stat status;
    if (from_fd < 0 || fstat(from_fd, &status) < 0)
        return from_fd < 0 ? from_fd : negative(-errno);
    /* Or a small disk could fill the host's. */
    const char *first = item->layer + 1 < self->review->view.count
                            ? links_first_path(&self->links, &status, staged_name(index).name)
                            : NULL;
    if (first)
        return or_errno(linkat(self->stage_fd, first, self->stage_fd, staged_name(index).name, 0));
    char target[PATH_MAX] = "";
    if (S_ISLNK(status.st_mode))
        return readlinkat(from_fd, "", target, sizeof(target) - 1) < 0
                   ? -errno
                   : or_errno(symlinkat(target, self->stage_fd, staged_name(index).name));
    auto_close int to_fd = openat(self->stage_fd, staged_name(index).name,
                                  O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    int r = to_fd < 0 ? negative(-errno) : copy_contents(from_fd, to_fd, status.st_size);
    return r < 0 ? r : or_errno(fchmod(to_fd, status.st_mode & 0777));
}

static int stage(struct applier *self, struct cloche_error *err)
{
    /* Always the same name, so that what a killed apply has left goes with the next. */
    snprintf(self->stage, sizeof(self->stage), DRAFT_PREFIX "%.12s",
             get_text(self->review->job->args, "id"));
    int r = tree_remove(self->top_fd, self->stage);
    if (r == 0)
        r = or_errno(mkdirat(self->top_fd, self->stage, 0700));
    if (r == 0)
        r = self->stage_fd = open_beneath(self->top_fd, self->stage, O_RDONLY | O_DIRECTORY);
    if (r < 0)
        return error_set(err, r, "nothing was written: write in the workspace's folder");
    for (size_t i = 0; i < self->review->count; i++) {
        const struct difference *item = &self->review->items[i];
        r = item->chosen && item->kind != 'D' && !item->folder ? stage_file(self, i) : 0;
        if (r < 0)
            return error_set(err, r, "nothing was written: copy '%s'", item->path);
    }
    /* Or a power cut could leave an empty file in place of the user's. */
    return syncfs(self->stage_fd) < 0 ? error_errno(err, "nothing was written: sync") : 0;
}

static int delete (const struct applier *self, const struct difference *item)
{
    auto_close int fd = open_parent_beneath(self->top_fd, item->path, 0);
    int r = fd < 0 ? fd
                   : or_errno(unlinkat(fd, path_last(item->path), item->folder ? AT_REMOVEDIR : 0));
    /* A folder stays for the sake of what is ignored or excluded in it. */
    return r == -ENOENT || (item->folder && (r == -ENOTEMPTY || r == -EBUSY)) ? 0 : r;
}

static int place(const struct applier *self, size_t index)
{
    const struct difference *item = &self->review->items[index];
    auto_close int fd = open_parent_beneath(self->top_fd, item->path, 0755);
    const char *name = path_last(item->path);
    int r = fd < 0         ? fd
            : item->folder ? dir_make(fd, name, (item->mode & 0777) | 0700)
                           : or_errno(renameat(self->stage_fd, staged_name(index).name, fd, name));
    return r;
}

static int commit(const struct applier *self, struct cloche_error *err)
{
    const struct review *review = self->review;
    int r = 0;
    const struct difference *item = NULL;
    for (size_t i = review->count; r == 0 && i-- > 0;) {
        item = &review->items[i];
        r = item->chosen && item->kind == 'D' ? delete (self, item) : 0;
    }
    size_t placed = 0;
    for (; r == 0 && placed < review->count; placed += r == 0) {
        item = &review->items[placed];
        r = item->chosen && item->kind != 'D' ? place(self, placed) : 0;
    }
    /* Only now: renaming one link to a file changes the ctime of all. */
    for (size_t i = 0; i < placed; i++)
        if (review->items[i].chosen && review->items[i].kind != 'D')
            ledger_note(self->ledger, review->items[i].path);
    if (r == 0)
        return 0;
    error_set(err, r, "write '%s'", item->path);
    return error_advise(err, "some changes were applied; mend that, and apply again for the rest");
}

static int write_changes(const struct review *review, struct ledger *ledger, const struct git *git,
                         struct cloche_error *err)
{
    bool force = get_flag(review->job->args, "force");
    if (conflicts_check(review, ledger, force, err) < 0 || copy_up_borrowed(review, err) < 0 ||
        ignore_save_rules(review, err) < 0)
        return negative(err->code);
    /* From here on there is something to clear up. */
    signal(SIGIO, SIG_IGN);
    if (review->job->by_root && prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP, 0, 0, 0) < 0)
        return error_errno(err, "act as the workspace's owner");
    if (review->job->by_root) {
        setfsgid(git->owner.gid);
        setfsuid(git->owner.uid);
    }
    struct applier self = { review, ledger, ledger->workspace_fd, -1 };
    int r = stage(&self, err);
    /* Again, since that may have taken a while. It has changed the top folder, and that alone. */
    ledger->staged = true;
    if (r == 0 && (loan_check(err) < 0 || conflicts_check(review, ledger, force, err) < 0))
        r = negative(err->code);
    if (r == 0)
        r = commit(&self, err);
    links_clear(&self.links);
    close_fd(&self.stage_fd);
    BEST_EFFORT(tree_remove(self.top_fd, self.stage));
    prctl(PR_SET_SECUREBITS, 0, 0, 0, 0);
    return r;
}

/* What the host has already, as git's ^ID lines. */
static int describe_repository(const struct git *git, json_t *result, struct cloche_error *err)
{
    auto_buffer struct buffer tips = { 0 };
    if (!git->at_top)
        return 0;
    if (git_ask(git, GIT_ARGS("for-each-ref", "--format=^%(objectname)"), NULL, &tips, 0, err) <
            0 ||
        git_ask(git, GIT_ARGS("rev-parse", "--quiet", "--verify", "^HEAD"), NULL, &tips, 1, err) <
            0)
        return negative(err->code);
    return set_member(result, "known", bytes_to_json(tips.data, tips.size)) < 0 ? error_oom(err)
                                                                                : 0;
}

/* A folder that goes with what is in it is made only if something is. Returns whether any is left.
 */
static bool settle_choice(struct review *review)
{
    const char *next = NULL;
    for (size_t i = review->count; i-- > 0;) {
        struct difference *item = &review->items[i];
        item->chosen &= !get_flag(review->job->args, "only_commits");
        if (item->implied && item->kind == 'A')
            item->chosen = next && path_below(next, item->path);
        else if (item->chosen && !item->implied)
            next = item->path;
    }
    return next != NULL;
}

JOB(job_apply)
{
    AUTO(review_clear) struct review review = { job };
    struct git git;
    if (choice_of_workspace(&review, &git, err) < 0)
        return negative(err->code);
    bool any = settle_choice(&review);
    auto_json json_t *result = json_pack("{s:b,s:b}", "git_changed", review.git_changed,
                                         "nested_git_changed", review.nested_git_changed);
    if (review.git_changed && describe_repository(&git, result, err) < 0)
        return negative(err->code);
    AUTO(ledger_close) struct ledger ledger = { .fd = -1 };
    if (any &&
        (ledger_open(&review, &ledger, err) < 0 || write_changes(&review, &ledger, &git, err) < 0))
        return negative(err->code);
    if (set_integer(result, "ignored_count", (int64_t)choice_report(&review)) < 0)
        return error_oom(err);
    *out = take_ptr(&result);
    return 0;
}
