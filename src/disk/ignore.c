/* Asking git what it ignores. The host's rules always hold, and for the host's own files so do
 * those that an apply has replaced: a sandbox that deletes .gitignore does not thereby get the
 * ignored files deleted. The sandbox's own rules can only add to them. */
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "disk/disk.h"

#define RULES ".gitignore"
#define MAX_RULES_BYTES MIB

/* The "./" keeps a colon from being read as an instruction. */
static void spell(const struct difference *item, struct buffer *out)
{
    buffer_add_format(out, "./%s%s", item->path, item->folder ? "/" : "");
    buffer_add(out, "", 1);
}

/* git refuses to be asked about what lies behind a symlink. */
static bool is_asked(const struct difference *item, const struct git *git)
{
    return item->kind && !item->implied && (git->rules_only || !item->under_link) &&
           !(git->only_existing && item->kind == 'A');
}

static int ask(struct review *review, const struct git *git, struct cloche_error *err)
{
    auto_buffer struct buffer paths = { 0 };
    auto_buffer struct buffer ignored = { 0 };
    for (size_t i = 0; i < review->count; i++)
        if (is_asked(&review->items[i], git))
            spell(&review->items[i], &paths);
    int r = paths.size == 0 ? 1
                            : git_ask(git, GIT_ARGS("check-ignore", "--no-index", "-z", "--stdin"),
                                      &paths, &ignored, 1, err);
    if (r != 0 || !buffer_text(&ignored))
        return r == 0 ? error_oom(err) : LESSER(r, 0);
    /* It answers in the order in which it was asked. */
    const char *asked = (char *)paths.data;
    const char *answer = (char *)ignored.data;
    for (size_t i = 0; i < review->count && *answer; i++) {
        if (!is_asked(&review->items[i], git))
            continue;
        if (text_equal(asked, answer)) {
            review->items[i].ignored = true;
            answer += strlen(answer) + 1;
        }
        asked += strlen(asked) + 1;
    }
    return 0;
}

/* Only rules that the sandbox wrote are new, but those below them may take some back. */
static int copy_rules(const struct review *review, const char *folder, size_t length, int to_fd)
{
    char path[PATH_MAX];
    if (text_format(path, sizeof(path), "%.*s" RULES, (int)length, folder) < 0)
        return 0;
    auto_buffer struct buffer rules = { 0 };
    auto_close int fd = view_open_file(&review->view, path);
    if (fd < 0 || read_all(fd, MAX_RULES_BYTES, &rules) < 0)
        return 0;
    auto_close int parent_fd = open_parent_beneath(to_fd, path, 0700);
    int r = parent_fd < 0 ? parent_fd : file_create(parent_fd, RULES, 0600, rules.data, rules.size);
    return r == -EEXIST ? 0 : r;
}

static int ask_sandbox_rules(struct review *review, struct cloche_error *err)
{
    bool changed = false;
    for (size_t i = 0; i < review->count; i++)
        changed |= review->items[i].kind && text_equal(path_last(review->items[i].path), RULES);
    struct git scratch;
    auto_close int dir_fd =
        changed ? open_parent_beneath(review->job->lease.fd, "rules/", 0700) : -1;
    if (!changed || git_make_scratch(review->job, dir_fd, &scratch, err) < 0)
        return changed ? negative(err->code) : 0;
    int r = copy_rules(review, "", 0, dir_fd);
    const char *previous = "";
    for (size_t i = 0; r == 0 && i < review->count; previous = review->items[i++].path) {
        const char *path = review->items[i].path;
        for (const char *slash = path; r == 0 && (slash = strchr(slash, '/'));) {
            size_t length = (size_t)(++slash - path);
            if (strncmp(path, previous, length) != 0)
                r = copy_rules(review, path, length, dir_fd);
        }
    }
    return r < 0 ? error_set(err, r, "copy the sandbox's " RULES) : ask(review, &scratch, err);
}

static int open_old_rules(const struct review *review, mode_t making)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), HOME_SANDBOXES "/%s/" SANDBOX_OLD_RULES "/",
             get_text(review->job->args, "id"));
    return open_parent_beneath(review->job->lease.home_fd, path, making);
}

int ignore_save_rules(const struct review *review, struct cloche_error *err)
{
    for (size_t i = 0; i < review->count; i++) {
        const struct difference *item = &review->items[i];
        if (!item->chosen || item->kind == 'A' || !S_ISREG(item->old_mode) ||
            !text_equal(path_last(item->path), RULES))
            continue;
        auto_buffer struct buffer rules = { 0 };
        auto_close int fd = review_open(review, item, true, O_RDONLY);
        auto_close int top_fd = open_old_rules(review, 0700);
        auto_close int folder_fd =
            top_fd < 0 ? top_fd : open_parent_beneath(top_fd, item->path, 0700);
        int r = fd < 0 || folder_fd < 0 ? LESSER(fd, folder_fd) : read_all(fd, 64 * MIB, &rules);
        if (r == 0)
            r = file_create(folder_fd, RULES, 0600, rules.data, rules.size);
        if (r < 0 && r != -EEXIST)
            return error_set(err, r, "nothing was written: save '%s'", item->path);
    }
    return 0;
}

static int ask_old_rules(struct review *review, struct cloche_error *err)
{
    auto_close int fd = open_old_rules(review, 0);
    struct git scratch;
    if (fd < 0)
        return fd == -ENOENT ? 0 : error_set(err, fd, "open the old " RULES);
    int r = git_make_scratch(review->job, fd, &scratch, err);
    scratch.only_existing = true;
    return r < 0 ? r : ask(review, &scratch, err);
}

static int by_path(const void *path, const void *listed)
{
    return strcmp(path, *(const char *const *)listed);
}

static int keep_tracked(struct review *review, const struct git *git, struct cloche_error *err)
{
    auto_buffer struct buffer names = { 0 };
    int r = git_ask(git, GIT_ARGS("ls-files", "-z"), NULL, &names, 0, err);
    auto_free const char **tracked = r < 0 ? NULL : names_sort(&names);
    if (!tracked)
        return r < 0 ? r : error_oom(err);
    size_t count = 0;
    while (tracked[count])
        count++;
    for (size_t i = 0; i < review->count; i++) {
        struct difference *item = &review->items[i];
        if (item->ignored && bsearch(item->path, tracked, count, sizeof(*tracked), by_path))
            item->ignored = false;
    }
    return 0;
}

int ignore_mark(struct review *review, const struct git *git, struct cloche_error *err)
{
    bool in_repository = *git->git_dir;
    int r = in_repository ? ask(review, git, err) : 0;
    if (r == 0 && in_repository)
        r = ask_old_rules(review, err);
    if (r == 0 && (in_repository || review->git_changed))
        r = ask_sandbox_rules(review, err);
    bool any = false;
    for (size_t i = 0; i < review->count; i++)
        any |= review->items[i].ignored;
    if (r == 0 && any && in_repository)
        r = keep_tracked(review, git, err);
    return r < 0 ? error_advise(err, "to leave nothing out, give --ignored") : 0;
}
