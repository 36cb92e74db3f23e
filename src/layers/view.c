/* Reading a pile of overlay layers. Trusts only the kernel's marks, which no sandbox can set. */
#include "layers/view.h"

#include <stdio.h>
#include <sys/xattr.h>

#include "base/fd.h"
#include "base/text.h"
#include "files/files.h"

enum { MAX_SYMLINKS = 16 };

int view_add(struct view *view, int dir_fd, const char *path, bool optional,
             struct cloche_error *err)
{
    int fd = view->count < MAX_LAYERS ? dir_open(dir_fd, path) : -E2BIG;
    if (fd >= 0)
        view->fds[view->count++] = fd;
    return fd >= 0 || (optional && fd == -ENOENT) ? 0 : error_set(err, fd, "open '%s'", path);
}

int view_add_layers(struct view *view, int home_fd, const json_t *stack, const char *part,
                    size_t first, size_t last, struct cloche_error *err)
{
    const json_t *layers = get_member(stack, "layers");
    int r = 0;
    for (size_t i = first; r == 0 && i < LESSER(last, json_array_size(layers)); i++) {
        char path[sizeof(HOME_LAYERS) + KEY_SIZE + 32];
        snprintf(path, sizeof(path), HOME_LAYERS "/%s/%s",
                 json_string_value(json_array_get(layers, i)), part);
        r = view_add(view, home_fd, path, !text_equal(part, PART_ROOT), err);
    }
    return r;
}

void view_close(struct view *view)
{
    while (view->count > 0)
        close_fd(&view->fds[--view->count]);
}

bool globs_match(const json_t *globs, const char *path)
{
    for (size_t i = 0; i < json_array_size(globs); i++)
        if (glob_matches(json_string_value(json_array_get(globs, i)), path))
            return true;
    return false;
}

struct mark overlay_mark(const struct view *view, const char *what)
{
    struct mark mark;
    snprintf(mark.name, sizeof(mark.name), "%s.overlay.%s", view->by_root ? "trusted" : "user",
             what);
    return mark;
}

bool overlay_is_mark(const char *attribute)
{
    return text_after(attribute, "trusted.") || text_after(attribute, "user.overlay.");
}

static char *join(const char *folder, const char *name)
{
    char *path = NULL;
    return asprintf(&path, "%s%s%s", folder, *folder ? "/" : "", name) < 0 ? NULL : path;
}

static int add_part(struct folder *folder, int fd, size_t layer)
{
    struct folder_part *parts =
        fd < 0 ? NULL : reallocarray(folder->parts, folder->count + 1, sizeof(*parts));
    if (!parts) {
        int code = fd < 0 ? fd : -ENOMEM;
        close_fd(&fd);
        return code;
    }
    folder->parts = parts;
    parts[folder->count++] = (struct folder_part){ fd, layer };
    return 0;
}

void folder_close(struct folder *folder)
{
    while (folder->count > 0)
        close_fd(&folder->parts[--folder->count].fd);
    free(take_ptr(&folder->parts));
    free(take_ptr(&folder->lower_path));
}

int folder_top(const struct view *view, size_t first, struct folder *out)
{
    *out = (struct folder){ .view = view, .lower_path = strdup(""), .cut_at = SIZE_MAX };
    int r = out->lower_path ? 0 : -ENOMEM;
    for (size_t layer = first; r == 0 && layer < view->count; layer++)
        r = add_part(out, dir_open(view->fds[layer], "."), layer);
    return r;
}

static bool is_hidden(const struct folder *folder, size_t layer, const char *name)
{
    const struct view *view = folder->view;
    if (layer + 1 < view->count || json_array_size(view->hidden) == 0)
        return false;
    auto_free char *path = join(folder->lower_path, name);
    return !path || globs_match(view->hidden, path);
}

int folder_find(const struct folder *folder, const char *name, struct node *out)
{
    *out = (struct node){ .dir_fd = -1 };
    for (size_t i = 0; i < folder->count; i++) {
        const struct folder_part *part = &folder->parts[i];
        struct stat status;
        if (fstatat(part->fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
            if (errno == ENOENT)
                continue;
            return -errno;
        }
        bool whiteout = S_ISCHR(status.st_mode) && status.st_rdev == 0 && !folder->view->verbatim;
        if (!whiteout && !is_hidden(folder, part->layer, name))
            *out = (struct node){ true, part->layer, part->fd, status };
        break;
    }
    return 0;
}

// NOLINTBEGIN(misc-no-recursion): only the topmost layer has redirects, so once

/* Goes down from *folder, which it replaces. */
static int descend(struct folder *folder, const char *name)
{
    auto_folder struct folder above = *folder;
    return folder_enter(&above, name, folder);
}

/* Adds what the layers under the topmost have at an absolute path. */
static int follow_redirect(char *path, struct folder *out)
{
    auto_folder struct folder target = { 0 };
    int r = folder_top(out->view, 1, &target);
    for (char *rest = path + 1; r == 0 && rest;)
        r = descend(&target, strsep(&rest, "/"));
    for (size_t i = 0; r == 0 && i < target.count; i++)
        r = add_part(out, take_fd(&target.parts[i].fd), target.parts[i].layer);
    out->lower_path = take_ptr(&target.lower_path);
    return r;
}

static bool read_mark(const struct view *view, int fd, const char *what, char value[PATH_MAX])
{
    ssize_t length = fgetxattr(fd, overlay_mark(view, what).name, value, PATH_MAX - 1);
    if (length > 0)
        value[length] = '\0';
    return length > 0;
}

int folder_enter(const struct folder *folder, const char *name, struct folder *out)
{
    *out = (struct folder){ .view = folder->view, .cut_at = SIZE_MAX };
    char old_name[PATH_MAX];
    char opaque[PATH_MAX];
    for (size_t i = 0; i < folder->count; i++) {
        size_t layer = folder->parts[i].layer;
        int fd = is_hidden(folder, layer, name)
                     ? -ENOENT
                     : open_beneath(folder->parts[i].fd, name, O_RDONLY | O_DIRECTORY);
        /* An overlay does not show what is mounted below its layers. */
        if (fd == -ENOENT || fd == -EXDEV)
            continue;
        bool folder_here = fd != -ENOTDIR && fd != -ELOOP;
        int r = folder_here ? add_part(out, fd, layer) : 0;
        if (r < 0)
            return r;
        if (folder->view->verbatim || layer + 1 == folder->view->count)
            break;
        if (!folder_here || (read_mark(folder->view, fd, "opaque", opaque) && *opaque == 'y')) {
            out->cut_at = LESSER(out->cut_at, layer);
            break;
        }
        if (layer == 0 && folder->view->by_root &&
            read_mark(folder->view, fd, "redirect", old_name)) {
            out->cut_at = 0;
            if (*old_name == '/')
                return follow_redirect(old_name, out);
            name = old_name;
        }
    }
    out->lower_path = join(folder->lower_path, name);
    return out->lower_path ? 0 : -ENOMEM;
}
// NOLINTEND(misc-no-recursion)

/* Returns the file, or -EAGAIN once it has rewritten path past a symlink or "..". */
static int open_or_rewrite(const struct view *view, char path[PATH_MAX])
{
    auto_folder struct folder folder = { 0 };
    auto_free char *names = strdup(path);
    int r = names ? folder_top(view, 0, &folder) : -ENOMEM;
    int above = 0; /* the length of the path of the folder that holds this one */
    for (char *rest = names; r == 0 && rest;) {
        const char *name = strsep(&rest, "/");
        int here = (int)(name - names);
        if (!*name || text_equal(name, "."))
            continue;
        struct node node = { 0 };
        char target[PATH_MAX] = "";
        r = text_equal(name, "..") ? 0 : folder_find(&folder, name, &node);
        bool link = node.exists && S_ISLNK(node.status.st_mode) &&
                    readlinkat(node.dir_fd, name, target, sizeof(target) - 1) > 0;
        if (link || text_equal(name, "..")) {
            char fresh[PATH_MAX];
            r = text_format(fresh, sizeof(fresh), "%.*s%s%s%s",
                            !link            ? above
                            : *target == '/' ? 0
                                             : here,
                            path, target, rest ? "/" : "", rest ? rest : "");
            memcpy(path, fresh, sizeof(fresh));
            return r < 0 ? r : -EAGAIN;
        }
        if (r < 0 || !node.exists)
            return r < 0 ? r : -ENOENT;
        if (!rest) /* Its type is checked before it is opened: it could be a device of the host's.
                    */
            return S_ISREG(node.status.st_mode) ? open_regular(node.dir_fd, name, &node.status)
                                                : -ENXIO;
        above = here;
        r = descend(&folder, name);
    }
    return r < 0 ? r : -EISDIR;
}

int view_open_file(const struct view *view, const char *path)
{
    char resolved[PATH_MAX];
    int fd = text_format(resolved, sizeof(resolved), "%s", path) < 0 ? -ENAMETOOLONG : -EAGAIN;
    for (int hops = 0; fd == -EAGAIN && hops < MAX_SYMLINKS; hops++)
        fd = open_or_rewrite(view, resolved);
    return fd == -EAGAIN ? -ELOOP : fd;
}
