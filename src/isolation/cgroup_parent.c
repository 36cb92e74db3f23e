/* Where in this machine's cgroup hierarchies sandboxes go. Trusts the kernel and the caller. */
#include "isolation/cgroup_parent.h"

#include <limits.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"

/* A v2 cgroup that has children with limits cannot hold processes, so keepers get their own. */
#define KEEPERS "keepers"
#define ROOT_PARENT "/cloche"
#define MAX_TABLE_BYTES (256 * MIB)
enum { SCOPE_TIMEOUT_MS = 5000, MAX_MOUNTS = 32 };

const char *const hierarchy_names[] = { "unified", "memory", "pids", "cpu", "freezer", "cpuacct" };

/* A mounted hierarchy. The strings point into the mount table. */
struct mounted {
    bool unified;
    const char *root;
    const char *point;
    const char *options;
};

struct survey {
    struct buffer mount_table;
    struct mounted mounts[MAX_MOUNTS];
    size_t count;
};

static void survey_clear(struct survey *survey)
{
    buffer_clear(&survey->mount_table);
}

static int survey_mounts(struct survey *survey)
{
    int r = file_read(AT_FDCWD, "/proc/self/mountinfo", MAX_TABLE_BYTES, &survey->mount_table);
    char *rest = r < 0 ? NULL : buffer_text(&survey->mount_table);
    for (char *line = NULL; survey->count < MAX_MOUNTS && (line = strsep(&rest, "\n"));) {
        char *tail = strstr(line, " - cgroup");
        if (!tail)
            continue;
        struct mounted *mount = &survey->mounts[survey->count];
        mount->unified = text_after(tail, " - cgroup2 ") != NULL;
        mount->options = strrchr(tail, ' ') + 1;
        for (int field = 0; field < 4; field++)
            mount->root = strsep(&line, " ");
        mount->point = strsep(&line, " ");
        survey->count += mount->point && text_after(mount->point, "/sys/fs/cgroup");
    }
    return r;
}

/* The last match is the one that no other mount covers. */
static const struct mounted *find_mount(const struct survey *survey, enum hierarchy hierarchy)
{
    for (size_t i = survey->count; i-- > 0;) {
        const struct mounted *mount = &survey->mounts[i];
        if (hierarchy == HIERARCHY_UNIFIED
                ? mount->unified
                : !mount->unified && text_has_word(mount->options, ",", hierarchy_names[hierarchy]))
            return mount;
    }
    return NULL;
}

static int read_own_cgroups(struct buffer *table)
{
    int r = file_read(AT_FDCWD, "/proc/self/cgroup", MIB, table);
    return r == 0 && !buffer_text(table) ? -ENOMEM : r;
}

/* The folder of this process's cgroup, or NULL. */
static char *find_own(const struct buffer *table, const struct mounted *mount,
                      enum hierarchy hierarchy)
{
    auto_free char *copy = strdup((const char *)table->data);
    char *rest = copy;
    for (char *line = NULL; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (!line ||
            (mount->unified ? *controllers != '\0'
                            : !text_has_word(controllers, ",", hierarchy_names[hierarchy])))
            continue;
        const char *below = text_after(line, "/..") ? NULL : path_below(line, mount->root);
        char *path = NULL;
        return below && asprintf(&path, "%s%s%s", mount->point, *below ? "/" : "", below) >= 0
                   ? path
                   : NULL;
    }
    return NULL;
}

int cgroup_delegate(int dir_fd)
{
    char offered[256] = "";
    char enabled[256] = "";
    BEST_EFFORT(file_read_line(dir_fd, "cgroup.controllers", offered, sizeof(offered)));
    BEST_EFFORT(file_read_line(dir_fd, "cgroup.subtree_control", enabled, sizeof(enabled)));
    /* All or none: pids or cpu alone would turn a cgroup that holds processes into a threaded one.
     */
    auto_buffer struct buffer change = { 0 };
    for (enum hierarchy controller = HIERARCHY_MEMORY; controller <= HIERARCHY_CPU; controller++)
        if (text_has_word(offered, " ", hierarchy_names[controller]) &&
            !text_has_word(enabled, " ", hierarchy_names[controller]))
            buffer_add_format(&change, "+%s ", hierarchy_names[controller]);
    return change.size && buffer_text(&change)
               ? file_set(dir_fd, "cgroup.subtree_control", (char *)change.data)
               : 0;
}

static int enter(const char *parent, bool unified)
{
    auto_close int fd = dir_open(AT_FDCWD, parent);
    if (fd < 0 || !unified)
        return fd < 0 ? fd : file_set(fd, "tasks", "0");
    int r = dir_make(fd, KEEPERS, 0755);
    return r < 0 ? r : file_set(fd, KEEPERS "/cgroup.procs", "0");
}

/* Makes name in a hierarchy. On v2 each cgroup on the way passes the controllers down. */
static int make_parent(const struct mounted *mount, const char *name, bool v2, char **out)
{
    auto_free char *path = NULL;
    if (asprintf(&path, "%s%s", mount->point, name) < 0) {
        path = NULL;
        return -ENOMEM;
    }
    int r = dir_make_all(AT_FDCWD, path, 0755);
    for (char *slash = path + strlen(mount->point); v2 && r == 0 && slash;
         slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        auto_close int fd = dir_open(AT_FDCWD, path);
        BEST_EFFORT(cgroup_delegate(fd));
        *slash = '/';
    }
    if (r == 0)
        *out = take_ptr(&path);
    return r;
}

/* A supervisor stops a service by killing its cgroup, so the keeper leaves in every hierarchy. */
static int use_chosen(const struct survey *survey, const char *chosen, struct cgroup_parents *out,
                      struct cloche_error *err)
{
    char name[PATH_MAX];
    if (path_normalize(chosen, name, sizeof(name)) < 0)
        return error_say(err, -EINVAL,
                         "CLOCHE_CGROUP_PARENT is '%s'; give a cgroup's path from the root of its "
                         "hierarchy, such as /cloche",
                         chosen);
    for (size_t i = 0; i < survey->count; i++) {
        const struct mounted *mount = &survey->mounts[i];
        unsigned serves = 0;
        for (enum hierarchy hierarchy = 0; hierarchy < HIERARCHY_COUNT; hierarchy++)
            serves |= find_mount(survey, hierarchy) == mount ? 1U << hierarchy : 0;
        if (!serves && !text_has_word(mount->options, ",", "name=systemd"))
            continue;
        auto_free char *path = NULL;
        int r = make_parent(mount, name, out->v2, &path);
        if (r == 0)
            r = enter(path, mount->unified);
        for (enum hierarchy hierarchy = 0; r == 0 && hierarchy < HIERARCHY_COUNT; hierarchy++)
            if (serves & 1U << hierarchy && !(out->path[hierarchy] = strdup(path)))
                r = -ENOMEM;
        if (r < 0) {
            error_set(err, r, "enter CLOCHE_CGROUP_PARENT, %s%s", mount->point, name);
            return error_advise(err, "name a cgroup that is delegated to you");
        }
    }
    return 0;
}

/* Asks the user's systemd to move this process into a scope whose cgroup it may manage. */
static int use_scope(const struct mounted *mount, const char *id, char **out,
                     struct cloche_error *err)
{
    char unit[64];
    char pid[16];
    snprintf(unit, sizeof(unit), "cloche-%s-%d.scope", id, getpid());
    snprintf(pid, sizeof(pid), "%d", getpid());
    if (!getenv("XDG_RUNTIME_DIR") && !getenv("DBUS_SESSION_BUS_ADDRESS"))
        return error_say(err, -ENOENT, "you have no systemd user session");
    int r = process_run((const char *const[]){ "busctl",
                                               "--user",
                                               "--quiet",
                                               "--timeout=5",
                                               "call",
                                               "org.freedesktop.systemd1",
                                               "/org/freedesktop/systemd1",
                                               "org.freedesktop.systemd1.Manager",
                                               "StartTransientUnit",
                                               "ssa(sv)a(sa(sv))",
                                               unit,
                                               "fail",
                                               "4",
                                               "PIDs",
                                               "au",
                                               "1",
                                               pid,
                                               "Delegate",
                                               "b",
                                               "true",
                                               "TasksMax",
                                               "t",
                                               "18446744073709551615",
                                               "CollectMode",
                                               "s",
                                               "inactive-or-failed",
                                               "0",
                                               NULL },
                        err);
    if (r < 0)
        return r;
    struct backoff backoff = { .deadline = deadline_after(SCOPE_TIMEOUT_MS) };
    do {
        auto_buffer struct buffer table = { 0 };
        auto_free char *own =
            read_own_cgroups(&table) < 0 ? NULL : find_own(&table, mount, HIERARCHY_UNIFIED);
        if (!own || !text_equal(path_last(own), unit))
            continue;
        r = enter(own, true);
        if (r < 0)
            return error_set(err, r, "use the scope %s", unit);
        *out = take_ptr(&own);
        return 0;
    } while (backoff_pause(&backoff));
    return error_say(err, -ETIMEDOUT, "systemd did not start the scope %s", unit);
}

static void use_default(const struct survey *survey, const char *id, struct cgroup_parents *out)
{
    const struct mounted *unified = find_mount(survey, HIERARCHY_UNIFIED);
    char **path = &out->path[HIERARCHY_UNIFIED];
    auto_buffer struct buffer table = { 0 };
    if (out->v2 && geteuid() != 0) {
        BEST_EFFORT(use_scope(unified, id, path, &out->why_not));
    } else if (out->v2) {
        int r = make_parent(unified, ROOT_PARENT, true, path);
        if (r < 0)
            error_set(&out->why_not, r, "make %s" ROOT_PARENT, unified->point);
    } else if (read_own_cgroups(&table) == 0) {
        for (enum hierarchy hierarchy = 0; hierarchy < HIERARCHY_COUNT; hierarchy++) {
            const struct mounted *mount = find_mount(survey, hierarchy);
            out->path[hierarchy] = mount ? find_own(&table, mount, hierarchy) : NULL;
        }
    }
}

int cgroup_parents_find(const char *id, struct cgroup_parents *out, struct cloche_error *err)
{
    AUTO(survey_clear) struct survey survey = { 0 };
    int r = survey_mounts(&survey);
    if (r < 0)
        return error_set(err, r, "read /proc/self/mountinfo");
    out->v2 = find_mount(&survey, HIERARCHY_UNIFIED) && !find_mount(&survey, HIERARCHY_MEMORY) &&
              !find_mount(&survey, HIERARCHY_PIDS) && !find_mount(&survey, HIERARCHY_CPU);
    const char *chosen = getenv("CLOCHE_CGROUP_PARENT");
    if (chosen && *chosen)
        r = use_chosen(&survey, chosen, out, err);
    else
        use_default(&survey, id, out);

    const char *unified = out->path[HIERARCHY_UNIFIED];
    if (r == 0 && out->v2 && unified) {
        auto_close int fd = dir_open(AT_FDCWD, unified);
        BEST_EFFORT(cgroup_delegate(fd));
    }
    if (unified && access(unified, W_OK) == 0) {
        free(take_ptr(&out->path[HIERARCHY_FREEZER]));
        free(take_ptr(&out->path[HIERARCHY_CPUACCT]));
    }
    return r;
}

void cgroup_parents_clear(struct cgroup_parents *parents)
{
    for (size_t i = 0; i < HIERARCHY_COUNT; i++)
        free(take_ptr(&parents->path[i]));
}
