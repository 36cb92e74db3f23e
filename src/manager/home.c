/* Opening CLOCHE_HOME. Trusts a home that only the caller can write. */
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/text.h"
#include "manager/member.h"

#define SYSTEM_HOME "/var/lib/cloche"

static int choose_home(const char *chosen, char path[PATH_MAX])
{
    if (!chosen || !*chosen)
        chosen = getenv("CLOCHE_HOME");
    if ((chosen && *chosen) || geteuid() == 0)
        return text_format(path, PATH_MAX, "%s", chosen && *chosen ? chosen : SYSTEM_HOME);
    const char *data = getenv("XDG_DATA_HOME");
    if (data && *data == '/')
        return text_format(path, PATH_MAX, "%s/cloche", data);
    const char *home = getenv("HOME");
    return home && *home == '/' ? text_format(path, PATH_MAX, "%s/.local/share/cloche", home)
                                : -ENOENT;
}

static bool is_ours_to_close(int home_fd)
{
    auto_dir DIR *dir = dir_list(home_fd, ".");
    return (dir && !dir_next(dir)) || faccessat(home_fd, HOME_LOCKS, F_OK, 0) == 0;
}

/* Sandboxes' files keep their owners and set-id bits at rest, so nobody else may reach them. */
static int make_private(int home_fd, const char *path, struct cloche_error *err)
{
    struct stat status;
    if (fstat(home_fd, &status) < 0)
        return error_errno(err, "read CLOCHE_HOME, %s", path);
    if (status.st_uid != geteuid())
        return error_say(err, -EACCES,
                         "CLOCHE_HOME, %s, belongs to user %u; set it to a folder of your own",
                         path, status.st_uid);
    if ((status.st_mode & 07777) == 0700 ||
        (is_ours_to_close(home_fd) && fchmod(home_fd, 0700) == 0))
        return 0;
    return error_say(err, -EACCES,
                     "CLOCHE_HOME, %s, has mode %04o and holds other files; set it to a new "
                     "folder, or chmod it to 700",
                     path, status.st_mode & 07777);
}

static int open_home(struct manager *manager, const char *chosen, struct cloche_error *err)
{
    char path[PATH_MAX];
    int r = choose_home(chosen, path);
    if (r < 0)
        return error_say(err, -EINVAL, "cannot tell where to keep state; set CLOCHE_HOME");
    r = dir_make_all(AT_FDCWD, path, 0700);
    if (r == 0)
        r = manager->home_fd = dir_open(AT_FDCWD, path);
    if (r >= 0 && !(manager->site.home = realpath(path, NULL)))
        r = -errno;
    if (r < 0) {
        error_set(err, r, "cannot keep state in %s", path);
        return error_advise(err, "set CLOCHE_HOME to a folder of your own");
    }
    r = make_private(manager->home_fd, path, err);
    if (r < 0)
        return r;
    r = locks_open(manager);
    if (r >= 0)
        r = dir_make(manager->home_fd, HOME_SANDBOXES, 0700);
    if (r == 0)
        r = manager->site.sandboxes_fd = dir_open(manager->home_fd, HOME_SANDBOXES);
    return r < 0 ? error_set(err, r, "cannot keep state in %s", path) : 0;
}

int store_ensure(struct manager *manager, struct cloche_error *err)
{
    if (manager->store)
        return manager->fleet ? fleet_check_member(manager, err) : 0;
    char path[PATH_MAX] = ":memory:";
    if (manager->site.home && fleet_check_absent(manager, err) < 0)
        return negative(err->code);
    int r = manager->site.home
                ? text_format(path, sizeof(path), "%s/" HOME_STORE, manager->site.home)
                : 0;
    return r < 0 ? error_set(err, r, "open the store")
                 : store_open_sqlite(path, &manager->store, err);
}

static int open_memory(struct manager *manager, struct cloche_error *err)
{
    manager->site.ledgers = &manager->ledgers;
    manager->ledgers.by_id = json_object();
    manager->locks_fd = memfd_create(HOME_LOCKS, MFD_CLOEXEC);
    return manager->locks_fd < 0 || !manager->ledgers.by_id
               ? error_errno(err, "keep state in memory")
               : 0;
}

static int open_place(const struct manager_options *options, struct manager **out,
                      struct cloche_error *err)
{
    struct manager *manager = *out = calloc(1, sizeof(*manager));
    if (!manager)
        return error_oom(err);
    manager->home_fd = manager->locks_fd = manager->site.sandboxes_fd = -1;
    manager->site.brief = options->brief;
    manager->site.mock_callback = options->mock_callback;
    pthread_mutex_init(&manager->store_mutex, NULL);
    pthread_mutex_init(&manager->ledgers.mutex, NULL);
    pthread_mutex_init(&manager->bell.mutex, NULL);
    return options->in_memory ? open_memory(manager, err) : open_home(manager, options->home, err);
}

int manager_open_bare(struct manager **out, struct cloche_error *err)
{
    return open_place(&(struct manager_options){ 0 }, out, err);
}

int manager_open(const struct manager_options *options, struct manager **out,
                 struct cloche_error *err)
{
    AUTO(manager_close_at) struct manager *manager = NULL;
    int r = open_place(options, &manager, err);
    if (r == 0 && !options->in_memory && !options->store)
        r = fleet_open(manager, err);
    if (r == 0 && options->store)
        r = store_open_custom(options->store, &manager->store, err);
    if (r == 0 && !options->brief)
        r = store_ensure(manager, err);
    if (r == 0)
        *out = take_ptr(&manager);
    return r;
}

void manager_close(struct manager *manager)
{
    if (!manager)
        return;
    bell_close(&manager->bell);
    admission_free(manager->admission);
    if (manager->store)
        manager->store->methods->close(manager->store);
    close_fd(&manager->site.sandboxes_fd);
    close_fd(&manager->locks_fd);
    close_fd(&manager->home_fd);
    pthread_mutex_destroy(&manager->store_mutex);
    pthread_mutex_destroy(&manager->ledgers.mutex);
    json_decref(manager->ledgers.by_id);
    free(manager->fleet);
    free(manager->site.home);
    free(manager);
}

const char *manager_home(const struct manager *manager)
{
    return manager->site.home;
}

int manager_home_fd(const struct manager *manager)
{
    return manager->home_fd;
}

int manager_require_home(const struct manager *manager, const char *what, struct cloche_error *err)
{
    return manager->site.home
               ? 0
               : error_say(err, -EOPNOTSUPP, "%s needs a disk, and this client is in memory", what);
}
