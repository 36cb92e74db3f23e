/* The native sandbox, from nothing to a running init and back. The image is hostile. */
#include "isolation/isolation.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/clone.h"
#include "base/fd.h"
#include "base/tree.h"
#include "isolation/plan.h"
#include "isolation/profile.h"
#include "model/home.h"
#include "model/policy.h"
#include "wire/guest.h"

enum { BOOT_TIMEOUT_MS = 60000 };

void isolation_init(struct isolation *isolation)
{
    *isolation = (struct isolation){ .init_fd = -1,
                                     .control.fd = -1,
                                     .ids.lease_fd = -1,
                                     .mounts_fd = -1,
                                     .host_layer_fd = -1,
                                     .disk = NO_DISK };
    wiring_init(&isolation->wiring);
    cgroup_init(&isolation->cgroup);
    namespaces_init(&isolation->namespaces);
}

static int find_base(struct isolation *isolation, const struct isolation_request *request,
                     struct plan *plan, struct pool *pool, struct cloche_error *err)
{
    plan->base = image_rootfs(plan->image, pool);
    if (plan->host) {
        char path[MAX_PATH_BYTES + 1];
        int fd = host_layer_open(request->home, request->folder_fd, path, sizeof(path), err);
        if (fd < 0)
            return fd;
        isolation->host_layer_fd = fd;
        plan->base = pool_take(pool, strdup(path));
    }
    return pool->failed ? error_oom(err) : 0;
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
    if (r == 0)
        r = disk_open(&isolation->disk, request->folder_fd, request->rollbacks,
                      request->spec->disk_bytes, request->spec->ephemeral, err);
    if (r == 0)
        r = namespaces_finish(&isolation->namespaces, err);
    if (r == 0)
        r = by_root ? binds_prepare_maps(plan, err)
                    : join_user_namespace(&isolation->namespaces, err);
    if (r == 0 && !request->dormant)
        wiring_begin(&isolation->wiring, isolation->namespaces.fd[NS_NET],
                     !network_is_closed(get_member(request->spec->json, "network")));
    if (r == 0 && request->rollbacks > 0)
        disk_remove_older(&isolation->disk, request->folder_fd);
    if (r == 0)
        r = layers_prepare(plan, err);
    if (r == 0)
        r = binds_prepare_volumes(plan, err);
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
        /* A guest applies the profile itself, and its files are served with these. */
        .capabilities = spec->restricted && !plan->machine ? 0 : DEFAULT_CAPABILITIES & ~withheld,
        .own_capabilities = INIT_CAPABILITIES,
        .no_new_privileges = spec->restricted,
        .single_id = isolation->ids.mode == IDS_SINGLE,
        .add_accounts = plan->host,
        .has_cgroup = isolation->cgroup.v2 && isolation->cgroup.join_count > 0,
        .join_count = (uint32_t)isolation->cgroup.join_count,
        .user = spec->user,
        /* A sandbox that starts again may have removed it. */
        .workdir = spec->workdir || spec->ephemeral ? spec->workdir : DEFAULT_WORKDIR,
        .add_user = spec->add_user && !plan->lenient,
        .sudo = spec->sudo && !plan->lenient,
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
    if (guest_await_answer(&isolation->control, "the sandbox's init did not start", cancel_fd,
                           deadline_after(BOOT_TIMEOUT_MS), err) < 0)
        return negative(err->code);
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
        .image = request->image,
        .authority = request->authority,
        .layer_count = json_array_size(get_member(request->image, "layers")),
        .disk = &isolation->disk,
        .fleeting = request->fleeting,
        .used_before = !request->first,
        .lenient = request->dormant,
        .machine = request->machine,
        .kvm = request->kvm,
        .workspace_map_fd = -1,
        .ids = &isolation->ids,
        .namespaces = &isolation->namespaces,
        .cgroup = &isolation->cgroup,
    };
    for (size_t i = 0; i < MAX_MOUNTS; i++)
        plan.bind_map_fds[i] = -1;
    /* The host image's layer is built in the sandbox's folder, so that must come first. */
    plan.host = image_is_host(request->image);
    int r = plan.host ? request->make_folder(request, err) : 0;
    if (r == 0)
        r = find_base(isolation, request, &plan, &pool, err);
    if (r == 0)
        r = layers_inspect(&plan, err);
    isolation->user = plan.user;
    if (r == 0)
        r = ids_choose(plan.user, request->spec->shows_host_files, &isolation->ids, err);
    if (r == 0)
        r = namespaces_begin(&isolation->namespaces, &isolation->ids, request->hostname, err);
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
    close_fd(&plan.workspace_map_fd);
    buffer_clear(&plan.image_authorities);
    close_fd(&isolation->disk.builder_fd);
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
    wiring_close(&isolation->wiring);
    namespaces_close(&isolation->namespaces);
    cgroup_close(&isolation->cgroup);
    close_fd(&isolation->mounts_fd);
    disk_close(&isolation->disk);
    close_fd(&isolation->host_layer_fd);
    close_fd(&isolation->ids.lease_fd);
    isolation_init(isolation);
}

int isolation_gain_rights(enum id_mode *mode, struct cloche_error *err)
{
    *mode = IDS_OWN_RANGE;
    if (geteuid() == 0)
        return 0;
    struct ids ids;
    AUTO(namespaces_close) struct namespaces namespaces;
    namespaces_init(&namespaces);
    int r = ids_choose((struct id_pair){ 0, 0 }, false, &ids, err);
    *mode = ids.mode;
    if (r == 0)
        r = namespaces_begin(&namespaces, &ids, NULL, err);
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
    unlinkat(folder_fd, SANDBOX_MEMORY, 0);
    int r = cgroup_destroy(folder_fd, err);
    if (r < 0 || !with_folder)
        return r;
    r = tree_remove(sandboxes_fd, id);
    if ((r == -EACCES || r == -EPERM) && geteuid() != 0) {
        r = isolation_gain_rights(&(enum id_mode){ 0 }, err);
        if (r < 0)
            return error_wrap(err, r, "remove the files of sandbox %s", id);
        r = tree_remove(sandboxes_fd, id);
    }
    return r < 0 ? error_set(err, r, "remove the files of sandbox %s", id) : 0;
}
