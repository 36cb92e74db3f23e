/* Which ids on the host stand for a sandbox's users and groups. Trusts the host's /etc. */
#include "isolation/ids.h"

#include <linux/securebits.h>
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "base/accounts.h"
#include "base/clone.h"
#include "base/fd.h"
#include "base/process.h"
#include "base/random.h"
#include "base/sys.h"
#include "base/text.h"

/* Above the ids that useradd and systemd hand out, and below 2^31, which some programs mishandle.
 */
#define FIRST_OWN_ID UINT32_C(0x70000000)
enum { OWN_RANGE_COUNT = 4094 };
/* One byte for each range, locked by the keeper that has it, whatever its CLOCHE_HOME. */
#define LEASE_FILE "/run/cloche-ids.lock"

static bool find_subordinate(const char *path, const char *name, uint32_t *base)
{
    auto_buffer struct buffer file = { 0 };
    accounts_read_take(open(path, O_RDONLY | O_CLOEXEC), &file);
    char number[16];
    snprintf(number, sizeof(number), "%u", getuid());
    struct account_line line;
    for (size_t at = 0; accounts_next_line(&file, &at, &line);) {
        uint64_t first = 0;
        uint64_t count = 0;
        if ((text_equal(line.field[0], name) || text_equal(line.field[0], number)) &&
            text_to_u64(line.field[1], UINT32_MAX - SANDBOX_ID_COUNT, &first) == 0 && first > 0 &&
            text_to_u64(line.field[2], UINT32_MAX, &count) == 0 && count >= SANDBOX_ID_COUNT - 1) {
            *base = (uint32_t)first;
            return true;
        }
    }
    return false;
}

/* The keeper is static, so it cannot ask a directory service. newuidmap does, and checks. */
static void find_own_name(char name[MAX_ACCOUNT_NAME])
{
    AUTO(accounts_clear) struct accounts accounts = { 0 };
    accounts_load(&accounts);
    accounts_name_of(&accounts.passwd, getuid(), name);
    const char *login = getenv("LOGNAME");
    if (login && !name[strspn(name, "0123456789")])
        snprintf(name, MAX_ACCOUNT_NAME, "%s", login);
}

static enum id_mode ids_mode(struct id_pair *base)
{
    if (geteuid() == 0)
        return IDS_OWN_RANGE;
    if (text_equal(getenv("CLOCHE_IDS"), "single"))
        return IDS_SINGLE;
    char name[MAX_ACCOUNT_NAME];
    find_own_name(name);
    return find_subordinate("/etc/subuid", name, &base->uid) &&
                   find_subordinate("/etc/subgid", name, &base->gid)
               ? IDS_SUBORDINATE
               : IDS_SINGLE;
}

static int lease_range(struct ids *ids, struct cloche_error *err)
{
    ids->lease_fd = open(LEASE_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (ids->lease_fd < 0)
        return error_errno(err, "open " LEASE_FILE);
    /* From a random start, so that a range is seldom used again while its last user is dying. */
    uint32_t start = random_below(OWN_RANGE_COUNT);
    for (uint32_t i = 0; i < OWN_RANGE_COUNT; i++) {
        uint32_t range = (start + i) % OWN_RANGE_COUNT;
        struct flock lock = { .l_type = F_WRLCK, .l_start = range, .l_len = 1 };
        if (fcntl(ids->lease_fd, F_OFD_SETLK, &lock) == 0) {
            ids->base.uid = ids->base.gid = FIRST_OWN_ID + range * SANDBOX_ID_COUNT;
            return 0;
        }
    }
    return error_say(err, -EAGAIN, "all %d id ranges of this machine are in use; stop a sandbox",
                     OWN_RANGE_COUNT);
}

int ids_choose(struct id_pair user, bool has_binds, struct ids *out, struct cloche_error *err)
{
    *out = (struct ids){ .lease_fd = -1 };
    out->mode = ids_mode(&out->base);
    if (out->mode == IDS_OWN_RANGE)
        return lease_range(out, err);
    if (out->mode == IDS_SINGLE || has_binds)
        out->caller = user;
    return 0;
}

static int advise_on_container(struct cloche_error *err)
{
    return error_advise(
        err, "if this is root in an unprivileged container, run Cloche as an ordinary user there");
}

int ids_act_as_owner(const struct ids *ids, bool on, struct cloche_error *err)
{
    if (ids->mode != IDS_OWN_RANGE)
        return 0;
    if ((on && prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP, 0, 0, 0) < 0) ||
        syscall(SYS_setresuid, -1, on ? ids->base.uid : 0, -1) < 0 ||
        (!on && prctl(PR_SET_SECUREBITS, 0, 0, 0, 0) < 0)) {
        error_errno(err, "use the ids from %u", ids->base.uid);
        return advise_on_container(err);
    }
    return 0;
}

static int write_proc(pid_t pid, const char *name, const char *text)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
    return file_set(AT_FDCWD, path, text);
}

static int write_maps(pid_t pid, struct id_pair inside, struct id_pair outside, uint32_t count)
{
    char map[64];
    snprintf(map, sizeof(map), "%u %u %u\n", inside.uid, outside.uid, count);
    int r = write_proc(pid, "uid_map", map);
    snprintf(map, sizeof(map), "%u %u %u\n", inside.gid, outside.gid, count);
    return r < 0 ? r : write_proc(pid, "gid_map", map);
}

/* Id n is base + n - 1 and root is the caller, unless root and `caller` have traded places. */
static int run_map_helper(const char *helper, pid_t pid, uint32_t own, uint32_t base,
                          uint32_t caller, struct cloche_error *err)
{
    const uint32_t ranges[][3] = {
        { caller, own, 1 },
        { 0, base + caller - 1, caller > 0 ? 1 : 0 },
        { 1, base, caller > 0 ? caller - 1 : 0 },
        { caller + 1, base + caller, SANDBOX_ID_COUNT - 1 - caller },
    };
    char numbers[1 + 3 * ARRAY_SIZE(ranges)][12];
    const char *argv[2 + ARRAY_SIZE(numbers)] = { helper, numbers[0] };
    snprintf(numbers[0], sizeof(numbers[0]), "%d", pid);
    size_t count = 1;
    for (size_t i = 0; i < ARRAY_SIZE(ranges); i++) {
        for (size_t j = 0; ranges[i][2] > 0 && j < 3; j++, count++) {
            snprintf(numbers[count], sizeof(numbers[count]), "%u", ranges[i][j]);
            argv[count + 1] = numbers[count];
        }
    }
    int r = process_run(argv, err);
    if (r == -ENOENT || r == -EACCES)
        return error_say(err, -EOPNOTSUPP,
                         "you have subordinate ids, but %s is missing; install the uidmap package, "
                         "or set CLOCHE_IDS=single to run with one id",
                         helper);
    if (r < 0)
        return error_advise(err, "check /etc/subuid and /etc/subgid, or set CLOCHE_IDS=single to "
                                 "run with one id");
    return 0;
}

int ids_write_maps(const struct ids *ids, pid_t pid, struct cloche_error *err)
{
    struct id_pair own = { geteuid(), getegid() };
    if (ids->mode == IDS_SUBORDINATE) {
        int r = run_map_helper("newuidmap", pid, own.uid, ids->base.uid, ids->caller.uid, err);
        return r < 0
                   ? r
                   : run_map_helper("newgidmap", pid, own.gid, ids->base.gid, ids->caller.gid, err);
    }
    if (ids->mode == IDS_SINGLE) {
        int r = write_proc(pid, "setgroups", "deny");
        if (r == 0)
            r = write_maps(pid, ids->caller, own, 1);
        return r < 0 ? error_set(err, r, "map your id into a user namespace") : 0;
    }
    int r = write_maps(pid, (struct id_pair){ 0, 0 }, ids->base, SANDBOX_ID_COUNT);
    if (r == 0)
        return 0;
    error_set(err, r, "map ids from %u into a user namespace", ids->base.uid);
    return advise_on_container(err);
}

struct id_pair ids_of_root(const struct ids *ids)
{
    return ids->mode == IDS_SINGLE ? ids->caller : (struct id_pair){ 0, 0 };
}

struct id_pair ids_for_builder(const struct ids *ids, struct id_pair inside)
{
    if (ids->mode != IDS_OWN_RANGE)
        return inside;
    return (struct id_pair){ ids->base.uid + inside.uid, ids->base.gid + inside.gid };
}

static void wait_to_be_killed(void *parent)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) == 0 && getppid() == *(pid_t *)parent)
        pause();
    _exit(0);
}

int ids_open_bind_map(struct id_pair owner, struct id_pair shown_as, struct cloche_error *err)
{
    pid_t parent = getpid();
    auto_free struct child_stack *stack = malloc(sizeof(*stack));
    pid_t pid = stack ? clone_child(CLONE_NEWUSER, -1, stack, wait_to_be_killed, &parent) : -1;
    if (pid < 0)
        return error_errno(err, "make a user namespace");
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/ns/user", pid);
    int r = write_maps(pid, owner, shown_as, 1);
    if (r == 0)
        r = or_errno(open(path, O_RDONLY | O_CLOEXEC));
    kill(pid, SIGKILL);
    sys_reap(pid);
    return r < 0 ? error_set(err, r, "map owner %u:%u", owner.uid, owner.gid) : r;
}
