/* The sandbox's copy-on-write root. Runs in the builder; the layers are hostile.
 *
 * All parts are gathered on a small tmpfs, the stage. That gives them short names, which keep the
 * mount options within their one page and the host's paths out of the sandbox's mount table. */
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/text.h"
#include "base/tree.h"
#include "isolation/plan.h"
#include "model/address.h"
#include "model/home.h"
#include "wire/machine.h"

/* The topmost lower layer: mount points, and what differs from one sandbox to the next. */
#define SETUP "setup"
#define NEW_ROOT "root"
#define BASE "base"
#define SHOWN_WORKSPACE "workspace"
#define MASK "mask"

static int map_of(const struct plan *plan)
{
    return plan->ids->mode == IDS_OWN_RANGE ? plan->namespaces->fd[NS_USER] : -1;
}

static int explain_clone(const struct plan *plan, int code, const char *path,
                         struct cloche_error *err)
{
    error_set(err, code, "mount %s", path);
    if (code != -EINVAL)
        return code;
    return error_advise(err, map_of(plan) >= 0
                                 ? "its file system must support id-mapped mounts, as ext4, XFS "
                                   "and Btrfs do; move it, or run as an ordinary user"
                                 : "an ordinary user cannot use a folder that has mounts below it");
}

static int place(int tree_fd, const char *name)
{
    int r = dir_make(AT_FDCWD, name, 0755);
    return r < 0 ? r : mount_attach(tree_fd, name);
}

static int place_layer(const struct plan *plan, const char *path, const char *name, int map_fd,
                       struct cloche_error *err)
{
    auto_close int tree = mount_clone(path, false, MOUNT_ATTR_RDONLY, map_fd);
    int r = tree < 0 ? tree : place(tree, name);
    return r < 0 ? explain_clone(plan, r, path, err) : 0;
}

/* Layer N of the image is the link N. */
static int place_layers(const struct plan *plan, struct cloche_error *err)
{
    char path[PATH_MAX];
    int r = text_format(path, sizeof(path), "%s/" HOME_LAYERS, plan->home);
    r = r < 0 ? error_set(err, r, "find the image")
              : place_layer(plan, path, HOME_LAYERS, map_of(plan), err);
    for (size_t i = 0; r == 0 && i < plan->layer_count; i++) {
        char name[24];
        snprintf(name, sizeof(name), "%zu", i);
        snprintf(path, sizeof(path), HOME_LAYERS "/%s/%s",
                 json_string_value(json_array_get(get_member(plan->image, "layers"), i)),
                 plan->variant);
        if (symlink(path, name) < 0)
            r = error_errno(err, "prepare the sandbox's root");
    }
    return r;
}

/* Adds part of each layer that has it to a list of lower layers, with a colon after each. */
static void list_layers(const struct plan *plan, const char *part, struct buffer *lower)
{
    for (size_t i = 0; i < plan->layer_count; i++) {
        char path[48];
        snprintf(path, sizeof(path), "%zu/%s", i, part);
        if (text_equal(part, PART_ROOT) || faccessat(AT_FDCWD, path, F_OK, AT_EACCESS) == 0)
            buffer_add_format(lower, "%s:", path);
    }
}

static int write_scripts(const struct spec *spec)
{
    json_t *scripts = get_member(spec->json, "scripts");
    int r = scripts ? dir_make(AT_FDCWD, SETUP GUEST_FOLDER "/bin", 0755) : 0;
    const char *name = NULL;
    json_t *script = NULL;
    json_object_foreach(scripts, name, script) {
        char path[256];
        auto_buffer struct buffer text = { 0 };
        if (r == 0)
            r = text_format(path, sizeof(path), SETUP GUEST_FOLDER "/bin/%s", name);
        if (r == 0)
            r = bytes_from_json(script, &text);
        /* Without a #! line it is a shell script, as it would be to a shell. */
        bool runnable =
            text.size >= 2 && (!memcmp(text.data, "#!", 2) || !memcmp(text.data, "\177E", 2));
        auto_buffer struct buffer whole = { 0 };
        buffer_add_text(&whole, runnable ? "" : "#!/bin/sh\n");
        buffer_add(&whole, text.data, text.size);
        if (r == 0)
            r = whole.failed ? -ENOMEM : file_create(AT_FDCWD, path, 0755, whole.data, whole.size);
    }
    return r;
}

/* The usual bundle is covered too, for programs that read no variable or have lost them to sudo. */
static int write_authorities(const struct plan *plan)
{
    const struct buffer *own = plan->authority;
    auto_buffer struct buffer all = { 0 };
    buffer_add(&all, own->data, own->size);
    buffer_add(&all, plan->image_authorities.data, plan->image_authorities.size);
    int r = all.failed ? -ENOMEM
                       : file_create(AT_FDCWD, SETUP GUEST_AUTHORITY, 0644, own->data, own->size);
    if (r == 0)
        r = file_create(AT_FDCWD, SETUP GUEST_BUNDLE, 0644, all.data, all.size);
    if (r < 0 || !plan->has_usual_bundle)
        return r;
    r = dir_make_all(AT_FDCWD, SETUP "/etc/ssl/certs", 0755);
    return r < 0 ? r : file_create(AT_FDCWD, SETUP USUAL_BUNDLE, 0644, all.data, all.size);
}

static int write_setup(const struct plan *plan)
{
    static const char *const folders[] = {
        SETUP,        SETUP "/dev", SETUP "/proc",      SETUP "/sys",
        SETUP "/etc", SETUP "/tmp", SETUP GUEST_FOLDER, SETUP GUEST_FOLDER "/contexts"
    };
    int r = 0;
    for (size_t i = 0; r == 0 && i < ARRAY_SIZE(folders); i++)
        r = dir_make(AT_FDCWD, folders[i], 0755);
    if (r == 0)
        r = or_errno(chmod(SETUP "/tmp", 01777) | chmod(SETUP GUEST_FOLDER "/contexts", 01777));
    if (r == 0)
        r = write_scripts(plan->spec);
    char text[256];
    snprintf(text, sizeof(text), "%s\n", plan->hostname);
    if (r == 0)
        r = file_create(AT_FDCWD, SETUP "/etc/hostname", 0644, text, strlen(text));
    snprintf(text, sizeof(text),
             "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n127.0.1.1\t%s\n",
             plan->hostname);
    if (r == 0)
        r = file_create(AT_FDCWD, SETUP "/etc/hosts", 0644, text, strlen(text));
    const char *resolver = plan->machine ? "nameserver " MACHINE_RESOLVER "\n"
                                         : "nameserver " GUEST_RESOLVER_TEXT "\n";
    if (r == 0)
        r = file_create(AT_FDCWD, SETUP "/etc/resolv.conf", 0644, resolver, strlen(resolver));
    if (r == 0 && plan->authority->size > 0)
        r = write_authorities(plan);
    if (r == 0 && !plan->has_root_home)
        r = dir_make(AT_FDCWD, SETUP "/root", 0700);
    if (r < 0 || plan->has_workspace)
        return r;
    struct id_pair owner = ids_for_builder(plan->ids, plan->user);
    r = dir_make(AT_FDCWD, SETUP DEFAULT_WORKDIR, 0755);
    return r < 0 ? r : or_errno(chown(SETUP DEFAULT_WORKDIR, owner.uid, owner.gid));
}

/* The upper layer is disk/NAME. Each of the lower ones ends with a colon. */
static int mount_overlay(const struct plan *plan, const char *name, struct buffer *lower,
                         const char *target, struct cloche_error *err)
{
    auto_close int checked = mount_open_source(target);
    if (checked < 0 || !buffer_text(lower))
        return checked < 0 ? error_set(err, checked, "mount /%s", name) : error_oom(err);
    char upper[32];
    char work[40];
    char volatile_mark[64];
    char options[4096];
    snprintf(upper, sizeof(upper), SANDBOX_DISK "/%s", name);
    snprintf(work, sizeof(work), "%s.work", upper);
    snprintf(volatile_mark, sizeof(volatile_mark), "%s/work/incompat", work);
    /* The defaults of the last three vary by machine, and each ties an upper layer to lower ones
     * that never change. */
    int r = text_format(options, sizeof(options),
                        "lowerdir=%.*s,upperdir=%s,workdir=%s,%s%s,index=off,metacopy=off,xino=off",
                        (int)lower->size - 1, (char *)lower->data, upper, work,
                        map_of(plan) >= 0 ? "redirect_dir=on" : "userxattr",
                        plan->fleeting ? ",volatile" : "");
    /* A run that changed its workspace is kept after all. */
    if (r == 0 && plan->used_before)
        r = tree_remove(AT_FDCWD, volatile_mark);
    if (r == 0)
        r = dir_make(AT_FDCWD, upper, 0755);
    if (r == 0)
        r = dir_make(AT_FDCWD, work, 0700);
    if (r == 0)
        r = or_errno(mount("overlay", target, "overlay", MS_NODEV, options));
    /* An overlay that cannot use its upper layer comes up read-only, with no error. */
    if (r == 0 && faccessat(AT_FDCWD, target, W_OK, AT_EACCESS) < 0 && errno == EROFS)
        r = -EROFS;
    if (r == 0)
        return 0;
    error_set(err, r, "mount the sandbox's copy-on-write disk");
    if (r == -ENODEV)
        return error_advise(err, "have root run: modprobe overlay");
    if (r == -EINVAL || r == -EROFS)
        return error_advise(err,
                            "set CLOCHE_HOME (now %s) to a folder with free space on a local file "
                            "system such as ext4, XFS or Btrfs",
                            plan->home);
    return r;
}

static int mount_host_folder(const struct plan *plan, const char *name, struct cloche_error *err)
{
    char path[16];
    char target[32];
    snprintf(path, sizeof(path), "/%s", name);
    snprintf(target, sizeof(target), NEW_ROOT "/%s", name);
    struct stat status;
    if (lstat(path, &status) < 0 || !S_ISDIR(status.st_mode))
        return 0;
    /* Without an id map its files have no owner inside, and could not be copied up. */
    if (map_of(plan) >= 0) {
        auto_buffer struct buffer lower = { 0 };
        list_layers(plan, name, &lower);
        buffer_add_format(&lower, "%s:", name);
        int r = place_layer(plan, path, name, map_of(plan), err);
        if (r == 0)
            return mount_overlay(plan, name, &lower, target, err);
        if (r != -EINVAL)
            return r;
    }
    auto_buffer struct buffer unusable = { 0 };
    list_layers(plan, name, &unusable);
    if (unusable.size > 0)
        return error_say(err, -EOPNOTSUPP, "the snapshot changes %s, which is read-only here",
                         path);
    const uint64_t attributes = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
    auto_close int tree = mount_clone(path, true, attributes, -1);
    int r = mount_attach(tree, target);
    return r < 0 ? error_set(err, r, "mount %s", path) : 0;
}

static int mount_workspace(const struct plan *plan, struct cloche_error *err)
{
    auto_buffer struct buffer lower = { 0 };
    bool masked = json_array_size(get_member(plan->spec->json, "exclude")) > 0;
    list_layers(plan, PART_WORKSPACE, &lower);
    buffer_add_text(&lower, masked ? MASK ":" SHOWN_WORKSPACE ":" : SHOWN_WORKSPACE ":");
    if (place_layer(plan, plan->spec->workspace, SHOWN_WORKSPACE, plan->workspace_map_fd, err) <
            0 ||
        (masked && workspace_write_mask(plan, SHOWN_WORKSPACE, MASK, err) < 0))
        return negative(error_blame(err, "workspace"));
    const char *upper = SANDBOX_DISK "/" PART_WORKSPACE;
    struct id_pair owner = ids_for_builder(plan->ids, plan->user);
    if (mkdir(upper, 0755) == 0 && chown(upper, owner.uid, owner.gid) < 0)
        return error_errno(err, "prepare the workspace");
    return mount_overlay(plan, PART_WORKSPACE, &lower, NEW_ROOT DEFAULT_WORKDIR, err);
}

static int clone_disk(const struct plan *plan)
{
    if (plan->disk->builder_fd < 0)
        return mount_clone(plan->disk->name, false, 0, map_of(plan));
    int r = mount_change(plan->disk->builder_fd, false, 0, map_of(plan));
    return r < 0 ? r : or_errno(fcntl(plan->disk->builder_fd, F_DUPFD_CLOEXEC, 0));
}

static int enter_stage(const struct plan *plan, struct cloche_error *err)
{
    auto_close int disk = clone_disk(plan);
    if (disk < 0) {
        explain_clone(plan, disk, plan->home, err);
        return error_wrap(err, disk, "CLOCHE_HOME");
    }
    auto_close int stage = mount_new("tmpfs", 0, (const char *const[]){ "mode", "755", NULL });
    int r = mount_attach(stage, plan->disk->name);
    if (r == 0)
        r = or_errno(fchdir(stage));
    if (r == 0)
        r = place(disk, SANDBOX_DISK);
    if (r == 0)
        r = dir_make(AT_FDCWD, NEW_ROOT, 0755);
    if (r == 0)
        r = write_setup(plan);
    return r < 0 ? error_set(err, r, "prepare the sandbox's root") : 0;
}

int root_assemble(const struct plan *plan, struct cloche_error *err)
{
    int r = enter_stage(plan, err);
    auto_buffer struct buffer lower = { 0 };
    buffer_add_text(&lower, SETUP ":");
    list_layers(plan, PART_ROOT, &lower);
    buffer_add_text(&lower, plan->base ? BASE ":" : "");
    if (r == 0 && plan->layer_count > 0)
        r = place_layers(plan, err);
    if (r == 0 && plan->base)
        r = place_layer(plan, plan->base, BASE, map_of(plan), err);
    if (r == 0)
        r = mount_overlay(plan, PART_ROOT, &lower, NEW_ROOT, err);
    if (r == 0 && plan->spec->workspace)
        r = mount_workspace(plan, err);
    for (size_t i = 0; r == 0 && plan->host && host_folders[i]; i++)
        r = mount_host_folder(plan, host_folders[i], err);
    return r == 0 && chdir(NEW_ROOT) < 0 ? error_errno(err, "enter the sandbox's root") : r;
}
