/* What the manager does for virtual machines: preparing their kernel, and reusing their memory. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/fd.h"
#include "base/text.h"
#include "manager/storage.h"

#define KERNEL_PATH HOME_VM "/" VM_KERNEL

/* A guest is built by these, and they cannot change under its processes. */
static const char *const built_in[] = { "cpus",     "memory_bytes",  "pids",           "shm_bytes",
                                        "security", "nested_userns", "hide_processes", NULL };

/* Also leaves the template of the usual machine. */
static int try_kernel(const struct call *call, json_t *warnings, struct cloche_error *err)
{
    auto_json json_t *spec = json_pack("{s:s,s:s,s:b,s:{s:s}}", "image", "host", "provider", "vm",
                                       "ephemeral", true, "network", "mode", "none");
    auto_record struct record trial = { 0 };
    int r = manager_create(call, &(struct creation){ spec, .warnings = warnings }, &trial, err);
    return r < 0 ? r : manager_stop(call, &trial, &(struct order){ .reason = "finished" }, err);
}

/* Swaps the lease's kernel with the home's, either of which may be missing. */
static int swap_kernels(const struct lease *lease)
{
    int home_fd = lease->home_fd;
    if (renameat2(lease->fd, VM_KERNEL, home_fd, KERNEL_PATH, RENAME_EXCHANGE) == 0 ||
        (errno == ENOENT && (renameat(lease->fd, VM_KERNEL, home_fd, KERNEL_PATH) == 0 ||
                             renameat(home_fd, KERNEL_PATH, lease->fd, VM_KERNEL) == 0)))
        return path_sync(home_fd, HOME_VM);
    return negative(-errno);
}

MANAGER_TASK(task_vm_setup)
{
    auto_work struct work work = NO_WORK;
    auto_json json_t *facts = NULL;
    auto_json json_t *warnings = json_array();
    const char *field = NULL;
    json_t *path = NULL;
    json_object_foreach((json_t *)args, field, path)
        if (!json_is_null(path) &&
            grants_check_folder(call, json_string_value(path), FOLDER_STEADY, field, err) < 0)
            return negative(err->code);
    struct call own = call_of_our_own(call);
    if (work_open(call, &work, err) < 0 ||
        work_run(&work, (struct errand){ IMAGE_PROGRAM, "kernel", json_copy((json_t *)args) },
                 &facts, err) < 0)
        return negative(err->code);
    int r = dir_make(call->manager->home_fd, HOME_VM, 0700);
    auto_close int lock_fd = r < 0 ? r : dir_lock(call->manager->home_fd, HOME_VM, LOCK_EX);
    r = lock_fd < 0 ? lock_fd : swap_kernels(&work.lease);
    if (r < 0)
        return error_set(err, r, "put the kernel in CLOCHE_HOME");
    if (try_kernel(&own, warnings, err) < 0) {
        BEST_EFFORT(swap_kernels(&work.lease));
        return error_wrap(err, err->code, "Linux %s was not set up", get_text(facts, "release"));
    }
    if (json_object_set(facts, "warnings", warnings) < 0)
        return error_oom(err);
    *out = take_ptr(&facts);
    return 0;
}

/* What the guest knows of each, by its target. Where it comes from is the host's business. */
static json_t *mounts_in_guest(const json_t *spec)
{
    json_t *all = json_object();
    const json_t *mounts = get_member(spec, "mounts");
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        auto_pool struct pool pool = { 0 };
        json_t *mount = json_copy(json_array_get(mounts, i));
        const char *target = pool_text(&pool, get_member(mount, "target"));
        json_object_del(mount, "source");
        json_object_del(mount, "subpath");
        if (!get_flag(mount, "read_only"))
            json_object_del(mount, "read_only");
        json_object_set_new_nocheck(all, target ? target : "", mount);
    }
    return all;
}

static void list_shared(const json_t *spec, struct buffer *out)
{
    const json_t *mounts = get_member(spec, "mounts");
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        const json_t *mount = json_array_get(mounts, i);
        const char *target = get_text(mount, "target");
        if (!text_equal(get_text(mount, "type"), "tmpfs"))
            buffer_add_format(out, "%s%s", out->size ? ", " : "", target ? target : "a folder");
    }
}

int memory_describe(json_t *memory, const json_t *spec, json_t *warnings)
{
    auto_buffer struct buffer shared = { 0 };
    list_shared(spec, &shared);
    if (shared.size && buffer_text(&shared))
        add_item(warnings, json_sprintf("the files in %s are shared, and not saved: restored "
                                        "processes find them as they are by then",
                                        buffer_text(&shared)));
    json_t *saved = member_or_new(memory, "spec", json_object);
    return copy_members(saved, spec, built_in) |
           copy_members(saved, spec, (const char *const[]){ "mounts", "main", NULL });
}

static int refuse_change(const char *field, const char *advice, struct cloche_error *err)
{
    return error_invalid(err, field,
                         "%s: the snapshot's memory was saved with another; %s, or start from its "
                         "disk alone with --disk-only",
                         field, advice);
}

int memory_inherit(json_t *spec, const json_t *image, bool is_new, json_t *warnings,
                   struct cloche_error *err)
{
    const json_t *saved = get_member(get_member(image, "memory"), "spec");
    if (!saved || get_flag(spec, "disk_only"))
        return 0;
    if (!text_equal(get_text(spec, "provider"), "vm")) {
        add_item(warnings, json_string("only the snapshot's disk is used: its running processes "
                                       "need the vm provider"));
        return 0;
    }
    for (const char *const *field = built_in; *field; field++) {
        json_t *own = get_member(spec, *field);
        json_t *its = get_member(saved, *field);
        if (!own && its && is_new && json_object_set(spec, *field, its) < 0)
            return error_oom(err);
        if (own ? !json_equal(own, its) : its && !is_new)
            return refuse_change(*field, is_new ? "leave it out" : "create a sandbox from it", err);
    }
    /* No folder of the host is ever shown unasked. */
    auto_buffer struct buffer shared = { 0 };
    list_shared(saved, &shared);
    if (is_new && !shared.size && !get_member(spec, "mounts") &&
        copy_members(spec, saved, (const char *const[]){ "mounts", NULL }) < 0)
        return error_oom(err);
    auto_json json_t *own = mounts_in_guest(spec);
    auto_json json_t *its = mounts_in_guest(saved);
    if (json_equal(own, its))
        return 0;
    return error_invalid(err, "mounts",
                         "the snapshot's memory was saved with other mounts%s%s; give the same as "
                         "'cloche snapshot inspect' shows, or start from its disk alone with "
                         "--disk-only",
                         shared.size ? ", at " : "",
                         buffer_text(&shared) ? (char *)shared.data : "");
}
