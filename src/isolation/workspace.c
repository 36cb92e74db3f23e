/* The layer that hides what a workspace excludes. Runs in the builder, on its stage. */
#include <sys/stat.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "isolation/plan.h"
#include "layers/changes.h"

struct masking {
    const json_t *globs;
    int mask_fd;
    int shown_fd;
    unsigned reach; /* how deep a glob can match */
    size_t hidden;
    char path[PATH_MAX];
};

static unsigned reach_of(const json_t *globs)
{
    unsigned reach = 0;
    for (size_t i = 0; i < json_array_size(globs); i++) {
        const char *glob = json_string_value(json_array_get(globs, i));
        unsigned slashes = 0;
        for (const char *slash = glob; (slash = strchr(slash, '/')) && *++slash;)
            slashes++;
        unsigned names = slashes + !(*glob == '/' || text_after(glob, "./"));
        reach = slashes == 0 || strstr(glob, "**") ? UINT_MAX : GREATER(reach, names);
    }
    return reach;
}

static int hide(struct masking *self, const char *name)
{
    auto_close int fd = open_parent_beneath(self->mask_fd, self->path, 0755);
    self->hidden++;
    return fd < 0                                                 ? fd
           : mknodat(fd, name, S_IFCHR, 0) < 0 && errno != EEXIST ? negative(-errno)
                                                                  : 0;
}

/* A plain name is hidden where it is expected, in case the host makes the file later. */
static int hide_expected(struct masking *self, size_t length)
{
    int r = 0;
    for (size_t i = 0; r == 0 && i < json_array_size(self->globs); i++) {
        const char *glob = json_string_value(json_array_get(self->globs, i));
        const char *name = path_last(glob);
        if (*name && !text_equal(name, ".") && !strpbrk(glob, "*?[\\") &&
            (length == 0 || name != glob) &&
            text_format(self->path + length, sizeof(self->path) - length, "%s%s", length ? "/" : "",
                        name) == 0 &&
            glob_matches(glob, self->path))
            r = hide(self, name);
    }
    return r;
}

/* The topmost layer that has a folder says what it looks like. */
static void imitate(const struct masking *self)
{
    auto_close int fd = open_beneath(self->shown_fd, self->path, O_PATH);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return;
    BEST_EFFORT(fchownat(self->mask_fd, self->path, status.st_uid, status.st_gid, 0));
    BEST_EFFORT(fchmodat(self->mask_fd, self->path, status.st_mode & 07777, 0));
    utimensat(self->mask_fd, self->path, (struct timespec[]){ status.st_atim, status.st_mtim }, 0);
}

/* Not walk_tree(): the names alone are enough, and reading each file's status would triple the
 * time. */
// NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_WALK_DEPTH
static int mask_folder(struct masking *self, int above_fd, const char *name, unsigned depth)
{
    auto_close int fd = open_beneath(above_fd, name, O_RDONLY | O_DIRECTORY);
    if (fd == -ENOTDIR || fd == -ELOOP || fd == -ENOENT || fd == -EXDEV || fd == -EACCES)
        return 0;
    auto_dir DIR *dir = fd < 0 || depth > MAX_WALK_DEPTH ? NULL : fdopendir(fd);
    if (!dir)
        return fd < 0 ? fd : depth > MAX_WALK_DEPTH ? -ENAMETOOLONG : -ENOMEM;
    take_fd(&fd);
    size_t length = strlen(self->path);
    size_t hidden = self->hidden;
    for (struct dirent *entry = NULL; (entry = dir_next(dir));) {
        int r = text_format(self->path + length, sizeof(self->path) - length, "%s%s",
                            length ? "/" : "", entry->d_name);
        if (r == 0 && globs_match(self->globs, self->path))
            r = hide(self, entry->d_name);
        else if (r == 0 && depth < self->reach &&
                 (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN))
            r = mask_folder(self, dirfd(dir), entry->d_name, depth + 1);
        if (r < 0)
            return r;
    }
    int r = hide_expected(self, length);
    self->path[length] = '\0';
    if (r == 0 && length && self->hidden > hidden)
        imitate(self);
    return r;
}

int workspace_write_mask(const struct plan *plan, const char *shown, const char *mask,
                         struct cloche_error *err)
{
    const json_t *globs = get_member(plan->spec->json, "exclude");
    int r = dir_make(AT_FDCWD, mask, 0755);
    auto_close int mask_fd = r < 0 ? r : dir_open(AT_FDCWD, mask);
    auto_close int shown_fd = dir_open(AT_FDCWD, shown);
    /* Unmapped, so that root can list folders of other owners too. */
    auto_close int source_fd = mount_open_source(plan->spec->workspace);
    struct masking self = { globs, mask_fd, shown_fd, reach_of(globs) };
    r = LESSER(mask_fd, LESSER(shown_fd, source_fd));
    if (r >= 0)
        r = mask_folder(&self, source_fd, "", 1);
    return r < 0 ? error_set(err, r, "hide what is excluded, at '%s'", self.path) : 0;
}
