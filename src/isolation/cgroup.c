/* A sandbox's cgroups. Trusts the kernel. */
#include "isolation/cgroup.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "model/home.h"

#define NAME_PREFIX "cloche-"
enum { CPU_PERIOD_US = 100000, EMPTY_TIMEOUT_MS = 2000, DESTROY_TIMEOUT_MS = 30000 };

void cgroup_init(struct cgroup *cgroup)
{
    *cgroup = (struct cgroup){ .init_fd = -1, .memory_events_fd = -1, .pids_events_fd = -1 };
    for (size_t i = 0; i < HIERARCHY_COUNT; i++)
        cgroup->fd[i] = cgroup->join_fds[i] = -1;
}

static int make_child(int parent_fd, const char *name)
{
    int r = dir_make(parent_fd, name, 0755);
    return r < 0 ? r : dir_open(parent_fd, name);
}

static void make_in(struct cgroup *cgroup, enum hierarchy hierarchy)
{
    const char *parent = cgroup->parents.path[hierarchy];
    char path[MAX_PATH_BYTES + 1];
    int r = parent ? text_format(path, sizeof(path), "%s/%s", parent, cgroup->name) : 0;
    if (parent && r == 0)
        r = cgroup->fd[hierarchy] = make_child(AT_FDCWD, path);
    if (r >= 0)
        return;
    cgroup->fd[hierarchy] = -1;
    if (cgroup->v2 || (hierarchy != HIERARCHY_UNIFIED && hierarchy <= HIERARCHY_CPU))
        error_set(&cgroup->parents.why_not, r, "cannot make a cgroup in %s", parent);
}

int cgroup_locate(struct cgroup *cgroup, const char *id, struct cloche_error *err)
{
    snprintf(cgroup->name, sizeof(cgroup->name), NAME_PREFIX "%s", id);
    int r = cgroup_parents_find(id, &cgroup->parents, err);
    cgroup->v2 = cgroup->parents.v2;
    cgroup->by_root = geteuid() == 0;
    return r;
}

int cgroup_begin(struct cgroup *cgroup, int folder_fd, struct cloche_error *err)
{
    auto_buffer struct buffer list = { 0 };
    for (size_t i = 0; i < HIERARCHY_COUNT; i++)
        if (cgroup->parents.path[i])
            buffer_add_format(&list, "%s/%s\n", cgroup->parents.path[i], cgroup->name);
    int r =
        list.failed ? -ENOMEM : file_create(folder_fd, SANDBOX_CGROUPS, 0600, list.data, list.size);
    if (r < 0)
        return error_set(err, r, "record the sandbox's cgroups");
    make_in(cgroup, HIERARCHY_UNIFIED);
    return 0;
}

static int add_join(struct cgroup *cgroup, int dir_fd, const char *file)
{
    int fd = openat(dir_fd, file, O_WRONLY | O_CLOEXEC);
    if (fd >= 0)
        cgroup->join_fds[cgroup->join_count++] = fd;
    return fd < 0 ? -errno : 0;
}

static int make_v1(struct cgroup *cgroup)
{
    int r = 0;
    for (enum hierarchy hierarchy = HIERARCHY_MEMORY; r == 0 && hierarchy < HIERARCHY_COUNT;
         hierarchy++) {
        make_in(cgroup, hierarchy);
        /* Not cgroup.procs, which takes a machine-wide lock. */
        if (cgroup->fd[hierarchy] >= 0)
            r = add_join(cgroup, cgroup->fd[hierarchy], "tasks");
    }
    if (r == 0 && cgroup->fd[HIERARCHY_UNIFIED] >= 0)
        r = cgroup->init_fd = dir_open(cgroup->fd[HIERARCHY_UNIFIED], ".");
    return r;
}

static int make_v2(struct cgroup *cgroup, struct id_pair init)
{
    int top_fd = cgroup->fd[HIERARCHY_UNIFIED];
    if (top_fd < 0)
        return 0;
    /* A process that has just been reaped may still be counted there. */
    struct backoff backoff = { .deadline = deadline_after(EMPTY_TIMEOUT_MS) };
    int delegated = 0;
    while ((delegated = cgroup_delegate(top_fd)) == -EBUSY && backoff_pause(&backoff))
        continue;
    if (delegated < 0)
        return delegated;
    cgroup->init_fd = make_child(top_fd, "init");
    auto_close int work_fd = cgroup->init_fd < 0 ? cgroup->init_fd : make_child(top_fd, "work");
    char controllers[256];
    int r = work_fd < 0
                ? work_fd
                : file_read_line(work_fd, "cgroup.controllers", controllers, sizeof(controllers));
    for (enum hierarchy controller = HIERARCHY_MEMORY; r >= 0 && controller <= HIERARCHY_CPU;
         controller++)
        if (text_has_word(controllers, " ", hierarchy_names[controller]))
            r = cgroup->fd[controller] = dir_open(work_fd, ".");
    /* To start a child in work, init must be allowed to write both of these. */
    if (r >= 0 && cgroup->by_root &&
        (fchownat(top_fd, "cgroup.procs", init.uid, init.gid, 0) < 0 ||
         fchownat(work_fd, "cgroup.procs", init.uid, init.gid, 0) < 0))
        r = -errno;
    return r < 0 ? r : add_join(cgroup, work_fd, "cgroup.procs");
}

static int set_number(int dir_fd, const char *file, uint64_t number)
{
    char text[24];
    snprintf(text, sizeof(text), "%" PRIu64, number);
    return file_set(dir_fd, file, text);
}

static int limit_memory(struct cgroup *cgroup, int fd, const struct spec *spec)
{
    uint64_t bytes = spec_memory_bytes(spec);
    int r = set_number(fd, cgroup->v2 ? "memory.max" : "memory.limit_in_bytes", bytes);
    if (r < 0)
        return r;
    r = cgroup->v2 ? set_number(fd, "memory.swap.max", 0)
                   : set_number(fd, "memory.memsw.limit_in_bytes", bytes);
    if (r == -ENOENT) /* a kernel that does not account for swap */
        r = cgroup->v2 ? 0 : set_number(fd, "memory.swappiness", 0);
    /* v1 counts TCP buffers apart, and only where they have a limit. */
    if (r == 0 && !cgroup->v2 &&
        (r = set_number(fd, "memory.kmem.tcp.limit_in_bytes", bytes)) == -ENOENT)
        r = 0;
    cgroup->memory_limit_bytes = bytes;
    cgroup->memory_events_fd =
        openat(fd, cgroup->v2 ? "memory.events" : "memory.oom_control", O_RDONLY | O_CLOEXEC);
    return r;
}

static int limit_pids(struct cgroup *cgroup, int fd, const struct spec *spec)
{
    cgroup->pids_limit = spec_pids(spec);
    cgroup->pids_events_fd = openat(fd, "pids.events", O_RDONLY | O_CLOEXEC);
    return set_number(fd, "pids.max", cgroup->pids_limit);
}

/* Having a cgroup at all is what makes the share fair. A new one has the default period. */
static int limit_cpu(struct cgroup *cgroup, int fd, const struct spec *spec)
{
    uint64_t quota_us = spec->millicpus * CPU_PERIOD_US / 1000;
    return spec->millicpus ? set_number(fd, cgroup->v2 ? "cpu.max" : "cpu.cfs_quota_us", quota_us)
                           : 0;
}

static int explain_missing(const struct cgroup *cgroup, const char *what, struct cloche_error *err)
{
    const struct cloche_error *why = &cgroup->parents.why_not;
    const char *remedy =
        cgroup->by_root ? "mount the controller writable, or set CLOCHE_CGROUP_PARENT to a cgroup "
                          "that has it and holds no process"
        : cgroup->v2    ? "log in through systemd with Delegate=cpu memory pids for user@.service, "
                          "or set CLOCHE_CGROUP_PARENT to a cgroup that is delegated to you"
                     : "have root delegate a cgroup to you and start Cloche in it, or run as root";
    return error_say(err, -EOPNOTSUPP, "%s: there is no delegated cgroup for it (%s); %s", what,
                     why->code ? why->message : "the controller is not available", remedy);
}

int cgroup_limit(struct cgroup *cgroup, const struct spec *spec, struct id_pair init,
                 json_t *warnings, struct cloche_error *err)
{
    int r = cgroup->v2 ? make_v2(cgroup, init) : make_v1(cgroup);
    if (r < 0)
        return error_set(err, r, "make the sandbox's cgroups");
    const struct {
        enum hierarchy controller;
        const char *field;
        const char *refusal;
        uint64_t asked;
        int (*apply)(struct cgroup *cgroup, int fd, const struct spec *spec);
    } limits[] = {
        { HIERARCHY_MEMORY, "memory_bytes", "cannot limit memory", spec->memory_bytes,
          limit_memory },
        { HIERARCHY_PIDS, "pids", "cannot limit processes", spec->pids, limit_pids },
        { HIERARCHY_CPU, "cpus", "cannot limit CPU time", spec->millicpus, limit_cpu },
    };
    for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
        int fd = cgroup->fd[limits[i].controller];
        if (fd < 0 && !limits[i].asked)
            continue;
        r = fd < 0 ? explain_missing(cgroup, limits[i].refusal, err)
                   : limits[i].apply(cgroup, fd, spec);
        if (r < 0 && fd >= 0)
            error_set(err, r, "%s", limits[i].refusal);
        if (r < 0)
            return negative(error_blame(err, limits[i].field));
    }
    if (cgroup->memory_limit_bytes && cgroup->pids_limit)
        return 0;
    struct cloche_error warning;
    explain_missing(cgroup,
                    cgroup->memory_limit_bytes ? "running without the default process limit"
                                               : "running without the default memory limit",
                    &warning);
    return add_item(warnings, json_string(warning.message)) < 0 ? error_oom(err) : 0;
}

int cgroup_work_path(const struct cgroup *cgroup, char *out, size_t size)
{
    return text_format(out, size, "%s/%s/work", cgroup->parents.path[HIERARCHY_UNIFIED],
                       cgroup->name);
}

struct limit_counts cgroup_counts(const struct cgroup *cgroup)
{
    struct limit_counts counts = { 0 };
    BEST_EFFORT(fd_read_number(cgroup->memory_events_fd, "oom_kill", &counts.memory_kills));
    BEST_EFFORT(fd_read_number(cgroup->pids_events_fd, "max", &counts.refused_forks));
    return counts;
}

uint64_t cgroup_memory_peak(const struct cgroup *cgroup)
{
    uint64_t peak = 0;
    BEST_EFFORT(file_read_number(cgroup->fd[HIERARCHY_MEMORY],
                                 cgroup->v2 ? "memory.peak" : "memory.max_usage_in_bytes", NULL,
                                 &peak));
    return peak;
}

void cgroup_close(struct cgroup *cgroup)
{
    for (size_t i = 0; i < HIERARCHY_COUNT; i++) {
        close_fd(&cgroup->fd[i]);
        close_fd(&cgroup->join_fds[i]);
    }
    close_fd(&cgroup->init_fd);
    close_fd(&cgroup->memory_events_fd);
    close_fd(&cgroup->pids_events_fd);
    cgroup_parents_clear(&cgroup->parents);
}

static int remove_one(const char *path)
{
    /* A line that was cut short by a crash names somebody else's cgroup. */
    const char *id = text_after(path_last(path), NAME_PREFIX);
    if (!id || strlen(id) != SANDBOX_ID_LENGTH || access(path, F_OK) < 0 || rmdir(path) == 0)
        return 0;
    auto_close int fd = dir_open(AT_FDCWD, path);
    if (fd < 0)
        return fd == -ENOENT ? 0 : fd;
    /* A task that v1 has frozen does not die until it is thawed. */
    BEST_EFFORT(file_set(fd, "freezer.state", "THAWED"));
    BEST_EFFORT(file_set(fd, "cgroup.kill", "1"));
    unlinkat(fd, "init", AT_REMOVEDIR);
    unlinkat(fd, "work", AT_REMOVEDIR);
    return rmdir(path) == 0 || errno == ENOENT ? 0 : -errno;
}

static int remove_all(struct buffer *list, struct cloche_error *err)
{
    auto_free char *copy = strdup((char *)list->data);
    int failure = copy ? 0 : error_oom(err);
    char *rest = copy;
    for (char *path = NULL; (path = strsep(&rest, "\n"));) {
        int r = remove_one(path);
        if (r < 0)
            failure = error_set(err, r, "remove the cgroup %s", path);
    }
    return failure;
}

int cgroup_destroy(int folder_fd, struct cloche_error *err)
{
    auto_buffer struct buffer list = { 0 };
    int r = file_read(folder_fd, SANDBOX_CGROUPS, MIB, &list);
    if (r == -ENOENT)
        return 0;
    if (r < 0 || !buffer_text(&list))
        return error_set(err, r < 0 ? r : -ENOMEM, "read the list of the sandbox's cgroups");
    struct backoff backoff = { .deadline = deadline_after(DESTROY_TIMEOUT_MS) };
    do
        r = remove_all(&list, err);
    while (r == -EBUSY && backoff_pause(&backoff));
    if (r == 0)
        unlinkat(folder_fd, SANDBOX_CGROUPS, 0);
    return r;
}
