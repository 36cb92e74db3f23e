/* The native sandbox, from nothing to a running init and back. The image is hostile. */
#include "isolation/isolation.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/accounts.h"
#include "base/clock.h"
#include "base/clone.h"
#include "base/fd.h"
#include "base/tree.h"
#include "image/image.h"
#include "isolation/plan.h"
#include "isolation/profile.h"
#include "model/home.h"
#include "wire/guest.h"

enum { BOOT_TIMEOUT_MS = 60000 };

void isolation_init(struct isolation *isolation)
{
    *isolation = (struct isolation){
        .init_fd = -1, .control.fd = -1, .ids.lease_fd = -1, .mounts_fd = -1, .host_layer_fd = -1
    };
    cgroup_init(&isolation->cgroup);
    namespaces_init(&isolation->namespaces);
}

static int find_layers(struct isolation *isolation, const struct isolation_request *request,
                       struct plan *plan, struct pool *pool, struct cloche_error *err)
{
    const json_t *layers = get_member(request->image, "layers");
    if (json_array_size(layers) >= MAX_LAYERS)
        return error_say(err, -E2BIG, "the image has more than %d layers", MAX_LAYERS - 1);
    for (size_t i = 0; i < json_array_size(layers); i++)
        plan->layers[plan->layer_count++] = pool_text(pool, json_array_get(layers, i));
    if (plan->host) {
        char path[MAX_PATH_BYTES + 1];
        int fd = host_layer_open(request->home, request->folder_fd, path, sizeof(path), err);
        if (fd < 0)
            return fd;
        isolation->host_layer_fd = fd;
        plan->layers[plan->layer_count++] = pool_take(pool, strdup(path));
    }
    return pool->failed ? error_oom(err) : 0;
}

/* An O_PATH descriptor for path in the topmost layer that has it, or -1. */
static int find_in_layers(const struct plan *plan, const char *path, int flags)
{
    for (size_t i = 0; i < plan->layer_count; i++) {
        auto_close int layer_fd = mount_open_source(plan->layers[i]);
        int fd = sys_openat2(layer_fd, path, O_PATH | O_CLOEXEC | flags,
                             RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS | RESOLVE_NO_XDEV);
        if (fd >= 0)
            return fd;
    }
    return -1;
}

/* Its type is checked before it is opened: it could be a device of the host's. */
static void read_from_layers(const struct plan *plan, const char *path, struct buffer *out)
{
    auto_close int fd = find_in_layers(plan, path, 0);
    struct stat status;
    char link[32];
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    if (fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode))
        accounts_read_take(open(link, O_RDONLY | O_CLOEXEC), out);
}

static int inspect_image(struct plan *plan, struct cloche_error *err)
{
    auto_close int workspace = find_in_layers(plan, DEFAULT_WORKDIR, O_NOFOLLOW);
    plan->has_workspace = workspace >= 0;
    auto_close int root_home = find_in_layers(plan, "/root", O_NOFOLLOW);
    plan->has_root_home = root_home >= 0;
    if (!*plan->spec->user)
        return 0;
    AUTO(accounts_clear) struct accounts accounts = { 0 };
    read_from_layers(plan, "/etc/passwd", &accounts.passwd);
    read_from_layers(plan, "/etc/group", &accounts.group);
    struct account account;
    int r = accounts_find(&accounts, plan->spec->user, &account, err);
    if (r == 0)
        plan->user = (struct id_pair){ account.uid, account.gid };
    return r;
}

/* An ordinary user gains there the right to make mounts, and to remove the sandbox's files. */
static int join_user_namespace(const struct namespaces *namespaces, struct cloche_error *err)
{
    if (setns(namespaces->fd[NS_USER], CLONE_NEWUSER) == 0)
        return 0;
    error_errno(err, "join the sandbox's user namespace");
    return negative(namespaces_advise(err));
}

/* On v1 the cgroups with the limits are the roots of the cgroup namespace. On v2 its root is their
 * parent, which must be empty again before they can have controllers. */
static int enclose(struct isolation *isolation, const struct isolation_request *request,
                   struct plan *plan, json_t *warnings, struct cloche_error *err)
{
    struct cgroup *cgroup = &isolation->cgroup;
    struct id_pair init = ids_for_builder(&isolation->ids, isolation->ids.caller);
    bool by_root = isolation->ids.mode == IDS_OWN_RANGE;
    int r = cgroup_begin(cgroup, request->folder_fd, err);
    if (r == 0 && !cgroup->v2)
        r = cgroup_limit(cgroup, request->spec, init, warnings, err);
    if (r == 0 && (r = dir_make(request->folder_fd, SANDBOX_DISK, 0755)) < 0)
        error_set(err, r, "make the sandbox's disk in %s", request->home);
    if (r == 0)
        r = namespaces_finish(&isolation->namespaces, err);
    if (r == 0)
        r = by_root ? binds_prepare_maps(plan, err)
                    : join_user_namespace(&isolation->namespaces, err);
    if (r == 0)
        r = namespaces_root_at(&isolation->namespaces, cgroup, err);
    if (r == 0 && cgroup->v2)
        r = cgroup_limit(cgroup, request->spec, init, warnings, err);
    return r;
}

static int send_setup(struct isolation *isolation, const struct plan *plan)
{
    const struct spec *spec = plan->spec;
    /* Through a bind, a file capability would hold on the host. */
    uint64_t withheld = spec->has_writable_bind ? CAPABILITY(CAP_SETFCAP) : 0;
    struct guest_setup setup = {
        .capabilities = spec->restricted ? 0 : DEFAULT_CAPABILITIES & ~withheld,
        .own_capabilities = INIT_CAPABILITIES,
        .no_new_privileges = spec->restricted,
        .single_id = isolation->ids.mode == IDS_SINGLE,
        .add_accounts = plan->host,
        .has_cgroup = isolation->cgroup.v2 && isolation->cgroup.join_count > 0,
        .join_count = (uint32_t)isolation->cgroup.join_count,
        .user = spec->user,
        /* A sandbox that starts again may have removed it. */
        .workdir = spec->workdir || spec->ephemeral ? spec->workdir : DEFAULT_WORKDIR,
    };
    auto_buffer struct buffer payload = { 0 };
    guest_setup_encode(&setup, &payload);
    return channel_send_buffer(&isolation->control, GUEST_SETUP, &payload);
}

static int spawn_builder(struct isolation *isolation, struct plan *plan, struct cloche_error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "make init's socket");
    isolation->control = channel_take(pair[0], GUEST_MAX_REPORT_BYTES);
    auto_close int init_end = plan->control_fd = pair[1];
    int r = send_setup(isolation, plan);
    if (r < 0)
        return error_set(err, r, "set up init");
    auto_free struct child_stack *stack = malloc(sizeof(*stack));
    if (!stack)
        return error_oom(err);
    pid_t pid = clone_child(CLONE_NEWNS | CLONE_NEWPID | CLONE_VFORK, isolation->cgroup.init_fd,
                            stack, builder_run, plan);
    if (pid < 0) {
        error_errno(err, "make the mount and pid namespaces");
        return negative(namespaces_advise(err));
    }
    isolation->init_pid = pid;
    isolation->init_fd = sys_pidfd_open(pid);
    return isolation->init_fd < 0 ? error_errno(err, "hold init") : 0;
}

int isolation_await_init(struct isolation *isolation, int cancel_fd, struct cloche_error *err)
{
    struct frame frame;
    struct guest_report report = { 0 };
    enum guest_phase phase = PHASE_BOOTING;
    int r = channel_wait_receive(&isolation->control, &frame, cancel_fd,
                                 deadline_after(BOOT_TIMEOUT_MS));
    if (r == 0)
        r = guest_report_decode(&frame, &phase, &report);
    if (r < 0)
        return error_set(err, r, "the sandbox's init did not start");
    if (report.type == GUEST_FAILED) {
        *err = report.error;
        return negative(err->code);
    }
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/ns/mnt", isolation->init_pid);
    isolation->mounts_fd = open(path, O_RDONLY | O_CLOEXEC);
    return 0;
}

int isolation_start(struct isolation *isolation, struct isolation_request *request,
                    json_t *warnings, struct cloche_error *err)
{
    auto_pool struct pool pool = { 0 };
    struct plan plan = {
        .spec = request->spec,
        .home = request->home,
        .init_path = request->init_path,
        .hostname = request->hostname,
        .ids = &isolation->ids,
        .namespaces = &isolation->namespaces,
        .cgroup = &isolation->cgroup,
    };
    for (size_t i = 0; i < MAX_MOUNTS; i++)
        plan.bind_map_fds[i] = -1;
    /* The host image's layer is built in the sandbox's folder, so that must come first. */
    plan.host = get_flag(request->image, "host");
    int r = plan.host ? request->make_folder(request, err) : 0;
    if (r == 0)
        r = find_layers(isolation, request, &plan, &pool, err);
    if (r == 0)
        r = inspect_image(&plan, err);
    if (r == 0)
        r = ids_choose(plan.user, request->spec->mount_count > 0, &isolation->ids, err);
    if (r == 0)
        r = namespaces_begin(&isolation->namespaces, &isolation->ids, request->hostname,
                             request->spec->nested_userns, err);
    if (r == 0)
        r = cgroup_locate(&isolation->cgroup, request->id, err);
    if (r == 0 && !plan.host)
        r = request->make_folder(request, err);
    if (r == 0)
        r = enclose(isolation, request, &plan, warnings, err);
    if (r == 0)
        r = spawn_builder(isolation, &plan, err);
    for (size_t i = 0; i < MAX_MOUNTS; i++)
        close_fd(&plan.bind_map_fds[i]);
    return r;
}

void isolation_kill(struct isolation *isolation)
{
    /* It is an unreaped child, so its pid cannot be anybody else's. */
    if (isolation->init_pid > 0)
        kill(isolation->init_pid, SIGKILL);
    if (isolation->cgroup.fd[HIERARCHY_FREEZER] >= 0)
        BEST_EFFORT(file_set(isolation->cgroup.fd[HIERARCHY_FREEZER], "freezer.state", "THAWED"));
}

void isolation_close(struct isolation *isolation)
{
    isolation_kill(isolation);
    if (isolation->init_pid > 0)
        sys_reap(isolation->init_pid);
    close_fd(&isolation->init_fd);
    channel_close(&isolation->control);
    namespaces_close(&isolation->namespaces);
    cgroup_close(&isolation->cgroup);
    close_fd(&isolation->mounts_fd);
    close_fd(&isolation->host_layer_fd);
    close_fd(&isolation->ids.lease_fd);
    isolation_init(isolation);
}

/* For files that belong to subordinate ids, or that their owner may not read. */
static int gain_rights_over_files(struct cloche_error *err)
{
    struct ids ids;
    AUTO(namespaces_close) struct namespaces namespaces;
    namespaces_init(&namespaces);
    int r = ids_choose((struct id_pair){ 0, 0 }, false, &ids, err);
    if (r == 0)
        r = namespaces_begin(&namespaces, &ids, NULL, false, err);
    if (r == 0)
        r = namespaces_finish(&namespaces, err);
    return r < 0 ? r : join_user_namespace(&namespaces, err);
}

int isolation_destroy(int sandboxes_fd, const char *id, bool with_folder, struct cloche_error *err)
{
    auto_close int folder_fd = dir_open(sandboxes_fd, id);
    if (folder_fd < 0)
        return folder_fd == -ENOENT ? 0 : error_set(err, folder_fd, "open sandbox %s", id);
    unlinkat(folder_fd, SANDBOX_SOCKET, 0);
    int r = cgroup_destroy(folder_fd, err);
    if (r < 0 || !with_folder)
        return r;
    r = tree_remove(sandboxes_fd, id);
    if ((r == -EACCES || r == -EPERM) && geteuid() != 0) {
        r = gain_rights_over_files(err);
        if (r < 0)
            return error_wrap(err, r, "remove the files of sandbox %s", id);
        r = tree_remove(sandboxes_fd, id);
    }
    return r < 0 ? error_set(err, r, "remove the files of sandbox %s", id) : 0;
}
