/* From what an upper layer touches to what a person would call changed. */
#include <stdio.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "disk/disk.h"

enum { MAX_DIFFERENCES = 2000000, CHUNK_BYTES = 64 << 10 };

struct lister {
    struct changes walk;
    struct review *review;
    struct owners owners;
    bool workspace;
    unsigned git_depth;  /* of the repository that the walk is in, plus one; or 0 */
    bool *git_changed;   /* its flag in the review */
    unsigned link_depth; /* the same for what was a symlink */
    size_t folder_item[MAX_WALK_DEPTH + 2]; /* by depth: the added or deleted folder, plus one */
};

static bool same_contents(const struct change *change)
{
    struct stat status;
    auto_close int old_fd = open_regular(change->before.dir_fd, change->name, &status);
    auto_close int new_fd = open_regular(change->after.dir_fd, change->name, &status);
    auto_free uint8_t *chunks = malloc(2 * CHUNK_BYTES);
    while (old_fd >= 0 && new_fd >= 0 && chunks) {
        ssize_t got = read_some(old_fd, chunks, CHUNK_BYTES);
        if (got < 0 || read_some(new_fd, chunks + CHUNK_BYTES, CHUNK_BYTES) != got ||
            memcmp(chunks, chunks + CHUNK_BYTES, (size_t)got) != 0)
            break;
        if (got == 0)
            return true;
    }
    return false;
}

static bool are_alike(const struct lister *self, const struct change *change)
{
    const struct stat *old = &change->before.status;
    const struct stat *new = &change->after.status;
    /* Of a workspace, only what an apply would write counts. */
    mode_t compared = self->workspace ? S_IFMT | 0777 : ~(mode_t)0;
    struct id_pair ids = owners_of(&self->owners, self->walk.view, &change->after);
    bool owned_alike = self->workspace || self->owners.traded.uid || self->owners.traded.gid ||
                       (ids.uid == old->st_uid && ids.gid == old->st_gid);
    if ((old->st_mode ^ new->st_mode) & compared || old->st_size != new->st_size || !owned_alike)
        return false;
    if (S_ISREG(new->st_mode))
        return same_contents(change);
    char targets[2][PATH_MAX];
    ssize_t length = readlinkat(change->before.dir_fd, change->name, targets[0], PATH_MAX);
    return length >= 0 &&
           readlinkat(change->after.dir_fd, change->name, targets[1], PATH_MAX) == length &&
           memcmp(targets[0], targets[1], (size_t)length) == 0;
}

static int grow(struct review *review, struct cloche_error *err)
{
    if (review->count < review->capacity)
        return 0;
    if (review->count >= MAX_DIFFERENCES)
        return error_say(err, -E2BIG, "there are more than %d changes; remove some in the sandbox",
                         MAX_DIFFERENCES);
    size_t capacity = LESSER(GREATER(2 * review->capacity, 64), MAX_DIFFERENCES);
    struct difference *items = reallocarray(review->items, capacity, sizeof(*items));
    if (!items)
        return error_oom(err);
    review->items = items;
    review->capacity = capacity;
    return 0;
}

static char *source_of(const struct change *change)
{
    if (change->after.layer == 0 || !change->lower_folder || !*change->lower_folder)
        return strdup(change->after.layer == 0 ? change->path : change->name);
    char *path = NULL;
    return asprintf(&path, "%s/%s", change->lower_folder, change->name) < 0 ? NULL : path;
}

static int add(struct lister *self, const struct change *change, char kind,
               struct cloche_error *err)
{
    struct review *review = self->review;
    if (self->git_depth) {
        *self->git_changed |= kind != 0;
        return 0;
    }
    int r = grow(review, err);
    if (r < 0)
        return r;
    const struct stat *status = kind == 'D' ? &change->before.status : &change->after.status;
    struct difference *item = &review->items[review->count++];
    *item = (struct difference){
        .path = strdup(change->path),
        .source = source_of(change),
        .kind = kind,
        .folder = S_ISDIR(status->st_mode),
        .borrowed = kind != 'D' && change->after.layer >= self->walk.top_layers,
        .copied_up = kind == 'A' && self->workspace && !S_ISDIR(status->st_mode) &&
                     change_was_copied_up(&review->view, change),
        .under_link = self->link_depth > 0,
        .layer = change->after.layer,
        .old_layer = change->before.layer,
        .mode = change->after.status.st_mode,
        .old_mode = change->before.status.st_mode,
        .stamp =
            ((uint64_t)status->st_mtim.tv_sec * 1000000000 + (uint64_t)status->st_mtim.tv_nsec) ^
            (uint64_t)status->st_size << 40,
    };
    if (item->folder && kind)
        self->folder_item[self->walk.depth + 1] = review->count;
    return item->path && item->source ? 0 : error_oom(err);
}

/* Sockets, pipes and devices are no part of a review. */
static bool counts(const struct node *node)
{
    mode_t mode = node->status.st_mode;
    return node->exists && (S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode));
}

/* Mount points, and what Cloche itself makes. */
static bool is_ours(const struct lister *self, const char *path)
{
    const struct job *job = self->review->job;
    const json_t *skipped = get_member(job->args, "skipped");
    for (size_t i = 0; i < json_array_size(skipped); i++) {
        const char *whole = json_string_value(json_array_get(skipped, i));
        const char *rest = whole ? text_after(whole, self->review->prefix) : NULL;
        if (text_equal(rest, path))
            return true;
    }
    return false;
}

/* In any spelling that a file system which ignores case would take for it. */
static void notice_git(struct lister *self, const struct change *change)
{
    struct review *review = self->review;
    if (self->git_depth || !self->workspace ||
        (strcasecmp(change->name, ".git") != 0 && !text_equal(change->path, review->git_folder)))
        return;
    self->git_depth = self->walk.depth + 1;
    self->git_changed =
        text_equal(change->path, ".git") ? &review->git_changed : &review->nested_git_changed;
}

static bool either_has(const struct folder *before, const struct folder *after, const char *name)
{
    struct node old;
    struct node new;
    return folder_find(before, name, &old) < 0 || folder_find(after, name, &new) < 0 ||
           old.exists || new.exists;
}

/* git takes such a folder for a repository under any name, and obeys its config. Both sides count,
 * or the parts could be applied one by one. */
static void notice_bare_git(struct changes *walk, const struct folder *before,
                            const struct folder *after)
{
    struct lister *self = CONTAINER_OF(walk, struct lister, walk);
    if (self->git_depth || !self->workspace || !either_has(before, after, "HEAD") ||
        !(either_has(before, after, "commondir") ||
          (either_has(before, after, "objects") && either_has(before, after, "refs"))))
        return;
    self->git_depth = walk->depth ? walk->depth : UINT_MAX;
    self->git_changed = &self->review->nested_git_changed;
}

static int classify(struct lister *self, const struct change *change, struct cloche_error *err)
{
    bool had = counts(&change->before);
    bool has = counts(&change->after);
    bool folders = node_is_folder(&change->before) + node_is_folder(&change->after) > 0;
    bool borrowed = has && change->after.layer >= self->walk.top_layers;
    if (had && has &&
        (!folders || node_is_folder(&change->before) == node_is_folder(&change->after))) {
        bool alike = folders || are_alike(self, change);
        return alike && !borrowed ? 0 : add(self, change, alike ? 0 : 'M', err);
    }
    int r = had ? add(self, change, 'D', err) : 0;
    if (had && S_ISLNK(change->before.status.st_mode) && folders)
        self->link_depth = self->walk.depth + 1;
    return r == 0 && has ? add(self, change, 'A', err) : r;
}

static int leave(struct changes *walk, const struct change *change, struct cloche_error *err)
{
    (void)change;
    (void)err;
    struct lister *self = CONTAINER_OF(walk, struct lister, walk);
    if (self->git_depth == walk->depth + 1)
        self->git_depth = 0;
    if (self->link_depth == walk->depth + 1)
        self->link_depth = 0;
    return 0;
}

static bool has_seen_enough(const struct lister *self)
{
    const struct review *review = self->review;
    return (self->git_depth && *self->git_changed) ||
           (review->first_only && (review->git_changed || review->nested_git_changed ||
                                   (review->count > 0 && review->items[review->count - 1].kind &&
                                    !review->items[review->count - 1].folder)));
}

static int visit(struct changes *walk, const struct change *change, struct cloche_error *err)
{
    struct lister *self = CONTAINER_OF(walk, struct lister, walk);
    size_t parent = self->folder_item[walk->depth];
    if (parent)
        self->review->items[parent - 1].implied = true;
    self->folder_item[walk->depth + 1] = 0;
    notice_git(self, change);
    /* Any `git status` rewrites the index. */
    bool skipped = has_seen_enough(self) || is_ours(self, change->path) ||
                   (self->workspace && text_equal(change->path, ".git/index"));
    int r = skipped ? 0 : classify(self, change, err);
    /* Cloche's own layer, which is not in the view, has these. */
    size_t item = self->folder_item[walk->depth + 1];
    if (item && text_equal(self->review->prefix, "/") &&
        text_has_word("dev etc proc root sys tmp workspace", " ", change->path))
        self->review->items[item - 1].implied = true;
    if (r < 0 || (!skipped && (node_is_folder(&change->before) || node_is_folder(&change->after))))
        return r;
    return leave(walk, change, err) < 0 ? -EIO : WALK_SKIP;
}

int review_part(struct review *review, const char *part, struct cloche_error *err)
{
    struct job *job = review->job;
    struct lister self = { { visit, leave, notice_bare_git, &review->view },
                           review,
                           loan_owners(job, part),
                           text_equal(part, PART_WORKSPACE) };
    /* A workspace is compared with the host, however many snapshots lie between. */
    int r = loan_view(job, part, self.workspace ? SIZE_MAX : 0, &review->view,
                      &self.walk.top_layers, err);
    return r < 0 || review->view.count == 0 ? r : changes_walk(&self.walk, err);
}

void review_clear(struct review *review)
{
    for (size_t i = 0; i < review->count; i++) {
        free(review->items[i].path);
        free(review->items[i].source);
    }
    free(review->items);
    view_close(&review->view);
}

int review_open(const struct review *review, const struct difference *item, bool old, int flags)
{
    auto_close int fd = open_beneath(review->view.fds[old ? item->old_layer : item->layer],
                                     old ? item->path : item->source, O_PATH | O_NOFOLLOW);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return fd < 0 ? fd : negative(-errno);
    if ((status.st_mode ^ (old ? item->old_mode : item->mode)) & S_IFMT)
        return -ESTALE;
    return S_ISREG(status.st_mode) ? or_errno(open(fd_path(fd, "").text, flags | O_CLOEXEC))
                                   : take_fd(&fd);
}
